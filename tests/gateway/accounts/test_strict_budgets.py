"""The strict rule: what a request holds, how it waits, and how far spending can pass the budget."""

import json
import socket
import sys
from contextlib import contextmanager, nullcontext
from decimal import Decimal

import anthropic
import pytest

from tailrace.simulator import Reply
from tests.conftest import shared_gateway
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.budgets import (
    A_DOLLAR,
    budget_of,
    burst,
    callers,
    cost_of,
    cut_after,
    metric,
    new_team,
    overall_budget,
    release_until,
    waiting_on,
)
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.resumable import RESUMABLE
from tests.support.programs import wait_until

patient = shared_gateway(budget_wait=100, retry_delay=0.001)
hasty = shared_gateway(budget_wait=0.05, retry_delay=0.001)


@pytest.fixture(scope="module")
def admin(patient):
    return Admin(patient)


@pytest.fixture
def pool(upstream):
    with callers(upstream) as pool:
        yield pool


@pytest.mark.parametrize("level", ["end_user", "seat", "team", "overall"])
def test_300_at_once_pass_the_last_dollars_by_less_than_one_request(admin, patient, upstream, level):
    with overall_budget(admin, "10.5") if level == "overall" else nullcontext():
        limits = {
            "end_user": {"end_user_budget_usd": "10.5"},
            "seat": {"budget_usd": "10.5"},
            "team": {"team": new_team(admin, budget_usd="10.5")},
        }.get(level, {})
        seats = [admin.seat(**limits) for _ in range(3 if level in ("team", "overall") else 1)]
        at_once, answers = burst(admin, [patient], upstream, seats, headers={"tailrace-end-user": "ana"})
    assert (at_once, answers) == (10, {(200, None): 11, (402, f"{level}_budget"): 289})
    assert (cost_of(admin, seats), len(upstream.received)) == (11, 11)


def test_the_same_burst_passes_a_loose_budget_many_times_over(admin, patient, upstream):
    seats = [admin.seat(team=new_team(admin, budget_usd="2.5", budget_rule="loose"))]
    assert burst(admin, [patient], upstream, seats) == (60, {(200, None): 60, (402, "team_budget"): 240})
    assert cost_of(admin, seats) == 60


@pytest.mark.parametrize(("budget", "at_once"), [("25", 8), ("10", 3), ("5", 1), ("1000", 12)])
def test_claude_codes_subagents_take_turns_and_all_finish(admin, upstream, pool, budget, at_once):
    prompt = {"system": "x" * 100_000, "cache_control": {"type": "ephemeral"}}
    seat = admin.seat(budget_usd=budget)
    upstream.queue(*[costing("0.01", "wait")] * 12)
    answers = [pool.submit(seat.ask, model="claude-opus-5-6", max_tokens=128_000, **prompt) for _ in range(12)]
    wait_until(lambda: upstream.stalled + waiting_on(admin) == 12)
    budget = budget_of(seat, "seat")
    assert (upstream.stalled, budget["running"], budget["waiting"]) == (at_once, at_once, 12 - at_once)
    release_until(upstream, lambda: all(answer.done() for answer in answers))
    assert [answer.result().record["outcome"] for answer in answers] == ["complete"] * 12


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 400_000}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "A" * 100}}
LINKED = {"type": "document", "source": {"type": "url", "url": "https://example.com/report.pdf"}}
PHOTO = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": "/9j/A+AA" * 50_000}}
SHARING = {"name": "share", "input_schema": {"type": "object", "properties": {"file_id": {"const": "application/pdf"}}}}


def about(*blocks):
    return {"messages": [{"role": "user", "content": blocks}]}


def after_a_tool_call(arguments, *results):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_1", "name": "read", "input": arguments}]}
    answered = about({"type": "tool_result", "tool_use_id": "toolu_1", "content": results})
    return {"messages": [*QUESTION["messages"], call, *answered["messages"]]}


def with_escapes(fields):
    """The body as PHP writes its slashes, and .NET its plus signs."""
    body = json.dumps(QUESTION | A_DOLLAR | {"stream": True} | fields)
    return {"content": body.replace("/", r"\/").replace("+", r"\u002B")}


@pytest.mark.parametrize(
    ("fields", "dollars"),
    [
        ({}, "1.00"),
        ({"system": "x" * 100_000}, "1.20"),
        ({"system": "x" * 100_000, "cache_control": {"type": "ephemeral"}}, "1.25"),
        ({"system": "x" * 100_000, "cache_control": {"type": "ephemeral", "ttl": "1h"}}, "1.40"),
        ({"system": "x" * 1_500_000}, "3.00"),
        ({"speed": "fast"}, "2.00"),
        ({"inference_geo": "us"}, "1.10"),
        ({"fallbacks": [{"model": "claude-opus-5"}]}, "3.50"),
        ({"tools": [{"name": "look", "input_schema": {"type": "object", "properties": {"url": {}}}}]}, "1.01"),
        ({"max_tokens": 1, "fallbacks": [{"model": "claude-opus-5", "max_tokens": 100_000, "speed": "fast"}]}, "7.00"),
        (about(IMAGE), "1.01"),
        (about({"type": "document", "source": {"type": "text", "data": "A" * 100_000}}), "1.20"),
        (about(PDF), "3.00"),
        (about(LINKED), "3.00"),
        (after_a_tool_call({}, PDF), "3.00"),
        (with_escapes(about(PDF)), "3.00"),
        (with_escapes(about(PHOTO, PHOTO)), "1.02"),
        (about(*[{"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}] * 3), "1.03"),
        (about(IMAGE, {"type": "redacted_thinking", "data": "A" * 100}), "1.01"),
        ({"tools": [SHARING]}, "1.01"),
        (after_a_tool_call(LINKED), "1.00"),
        ({"max_tokens": 10**30}, "10.00"),
    ],
)
def test_a_request_holds_its_worst_case_until_its_input_is_reported(admin, upstream, pool, fields, dollars):
    seat = admin.seat(budget_usd="100")
    answer = pool.running(seat, **A_DOLLAR | fields)
    assert round(Decimal(*seat.usage("held_usd")), 2) == Decimal(dollars)
    upstream.release()
    assert (answer.result().status, seat.usage("held_usd")) == (200, ("0",))


def test_a_photo_fits_a_small_budget_however_its_json_is_escaped(admin, upstream):
    upstream.queue(costing("0.01"))
    assert admin.seat(budget_usd="0.1").ask(**with_escapes(about(PHOTO))).status == 200


def test_a_waiting_request_gets_in_as_soon_as_a_hold_shrinks(admin, upstream, pool):
    seat = admin.seat(budget_usd="2.1")
    first = pool.running(seat, costing("0.01", "wait,stall@1"), system="x" * 100_000, **A_DOLLAR)
    second = pool.in_line(admin, seat, **A_DOLLAR)
    upstream.release()
    assert (second.result().status, first.done()) == (200, False)
    upstream.release()


def test_requests_get_in_in_order_but_one_that_can_only_run_alone_holds_up_nobody(admin, upstream, pool):
    seat = admin.seat(budget_usd="1.6")
    answers = [pool.running(seat, system="first", **A_DOLLAR)]
    answers.append(pool.in_line(admin, seat, system="too large", max_tokens=200_000))
    assert seat.ask(system="passes it").status == 200
    answers.append(pool.in_line(admin, seat, system="second", **A_DOLLAR))
    answers.append(pool.in_line(admin, seat, system="small, but later", max_tokens=59_000))
    answers.append(pool.in_line(admin, seat, system="last", **A_DOLLAR))
    upstream.release()
    assert [answer.result().status for answer in answers] == [200] * 5
    order = [json.loads(received.body)["system"] for received in upstream.received]
    assert order == ["first", "passes it", "second", "small, but later", "last", "too large"]


def test_a_seat_that_waits_for_its_own_budget_does_not_hold_up_its_team(admin, upstream, pool):
    team = new_team(admin, budget_usd="100")
    tight, other = admin.seat(team=team, budget_usd="1.5"), admin.seat(team=team)
    pool.running(tight, **A_DOLLAR)
    waiting = pool.in_line(admin, tight, **A_DOLLAR)
    assert (other.ask(**A_DOLLAR).status, budget_of(other, "team")["running"]) == (200, 1)
    upstream.release()
    assert waiting.result().status == 200


@pytest.mark.parametrize(
    ("change", "status"), [({"budget_usd": "5"}, 200), ({"budget_rule": "loose"}, 200), ({"suspended": True}, 403)]
)
def test_a_change_of_limits_reaches_a_waiting_request(admin, upstream, pool, change, status):
    seat = admin.seat(budget_usd="1.5")
    pool.running(seat, **A_DOLLAR)
    waiting = pool.in_line(admin, seat, **A_DOLLAR)
    admin.call("PATCH", f"seats/{seat.name}", change)
    assert waiting.result().status == status
    upstream.release()


@contextmanager
def sent_on_a_socket(gateway, headers):
    body = json.dumps(QUESTION | A_DOLLAR | {"stream": True})
    lines = [f"{name}: {value}" for name, value in (headers | {"host": "x", "content-length": len(body)}).items()]
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as connection:
        connection.sendall("\r\n".join(["POST /v1/messages HTTP/1.1", *lines, "", body]).encode())
        yield


@pytest.mark.parametrize("headers", [{}, RESUMABLE, RESUMABLE | {"idempotency-key": "once"}])
def test_a_caller_that_leaves_gives_up_its_place_and_costs_nothing(admin, patient, upstream, pool, headers):
    seat = admin.seat(budget_usd="1.5")
    first = pool.running(seat, **A_DOLLAR)
    with sent_on_a_socket(patient, patient.headers | {"x-api-key": seat.key} | headers):
        wait_until(lambda: waiting_on(admin) == 1)
        behind = pool.in_line(admin, seat)
    assert (behind.result().status, first.done(), waiting_on(admin)) == (200, False, 0)
    (left,) = wait_until(lambda: admin.all("requests", seat=seat.name, outcome="abandoned"))
    assert (left["cost_usd"], left["attempts"], len(upstream.received)) == ("0", [], 2)
    upstream.release()


def test_after_the_wait_the_caller_the_record_and_the_metrics_have_the_same_429(hasty, upstream, pool):
    admin = Admin(hasty)
    seat = admin.seat(budget_usd="1.5", period="day", rpm=2)
    first = pool.running(seat, **A_DOLLAR)
    failed = metric(admin, hasty, "requests_total", outcome="failed")
    refused = seat.ask(**A_DOLLAR)
    assert (refused.status, refused.headers["retry-after"], refused.headers["x-should-retry"]) == (429, "5", "true")
    error = json.loads(refused.body)["error"]
    assert error == {
        "type": "rate_limit_error",
        "message": "This seat's budget of $1.50 a day has no room for this request until others end, since it could "
        "cost $1.00: $0.00 is spent, and $1.00 is held by running requests. Try again in 5 s.",
        "details": {"error_code": "seat_budget_held", "budget_usd": "1.5", "spent_usd": "0", "held_usd": "1.00023"},
    }
    record = refused.record
    assert (record["status"], record["error"]["message"], record["attempts"]) == (429, error["message"], [])
    assert metric(admin, hasty, "requests_total", outcome="failed") == failed + 1
    upstream.release()
    assert first.result().status == 200
    # The refused request did not count for the rate.
    with anthropic.Anthropic(base_url=hasty.url, api_key=seat.key, max_retries=0) as client:
        assert client.messages.create(**QUESTION).stop_reason == "end_turn"


@pytest.mark.parametrize("resumable", [{}, RESUMABLE])
def test_answers_that_break_together_finish_in_turn_ahead_of_a_new_request(admin, upstream, pool, resumable):
    seat, asking = admin.seat(budget_usd="3.1"), {"mode": "safe", "headers": resumable, **A_DOLLAR}
    answers = [pool.running(seat, cut_after(0.5), system="old", **asking) for _ in range(3)]
    new = pool.in_line(admin, seat, system="new", **A_DOLLAR)
    upstream.queue(*[costing("0.3")] * 4)
    upstream.release()
    assert [answer.result().record["outcome"] for answer in answers] == ["recovered"] * 3
    assert (new.result().status, json.loads(upstream.received[-1].body)["system"]) == (200, "new")
    assert seat.usage("spent_usd", "held_usd", "running") == ("2.7", "0", 0)


def test_further_attempts_stay_within_the_bound_too(admin, upstream, pool):
    seat = admin.seat(budget_usd="5.1")
    answers = [pool.running(seat, cut_after(0.9), mode="safe", **A_DOLLAR) for _ in range(5)]
    upstream.queue(*[costing("1")] * 5)
    upstream.release()
    assert sorted(answer.result().status for answer in answers) == [200, 402, 402, 402, 402]
    assert seat.usage("spent_usd", "held_usd", "running") == ("5.5", "0", 0)


def test_a_retry_that_needs_no_more_than_it_holds_does_not_wait(hasty, upstream, pool):
    seat = Admin(hasty).seat(budget_usd="2.1")
    pool.running(seat, **A_DOLLAR)
    upstream.queue(Reply(fault="http=529"))
    assert seat.ask(mode="safe", **A_DOLLAR).record["outcome"] == "recovered"
    upstream.release()


def test_a_further_attempt_that_finds_no_room_in_time_ends_with_the_429(hasty, upstream, pool):
    seat = Admin(hasty).seat(budget_usd="2.1")
    pool.running(seat, **A_DOLLAR)
    upstream.queue(cut_after(0.5, "close@1"))
    answer = seat.ask(mode="safe", **A_DOLLAR)
    assert (answer.status, answer.record["status"], answer.record["cost_usd"]) == (429, 429, "0.5")
    assert seat.usage("spent_usd", "running") == ("0.5", 1)
    upstream.release()


def test_a_further_attempt_stops_waiting_when_its_stream_is_cancelled(admin, patient, upstream, pool):
    seat = admin.seat(budget_usd="2.1")
    pool.running(seat, **A_DOLLAR)
    upstream.queue(cut_after(0.5, "close@1"))
    with seat.open(mode="safe", headers=RESUMABLE, **A_DOLLAR) as live:
        wait_until(lambda: waiting_on(admin) == 1)
        patient.http.post(f"/tailrace/v1/streams/{live.id}/cancel", headers={"x-api-key": seat.key})
        live.finish()
    assert (seat.get(f"requests/{live.id}")["outcome"], waiting_on(admin)) == ("cancelled", 0)
    assert seat.usage("spent_usd", "running") == ("0.5", 1)
    upstream.release()


def test_past_the_longest_line_a_request_is_refused_at_once(tmp_path, upstream, pool):
    shorter_line = "from tailrace.gateway.accounts.limits import admission; admission.MOST_WAITING = 2"
    command = [sys.executable, "-c", f"{shorter_line}; from tailrace.cli import main; main()"]
    with Gateway(tmp_path, upstream.url, command=command, budget_wait=100) as gateway:
        admin = Admin(gateway)
        seat = admin.seat(budget_usd="1.5")
        answers = [pool.running(seat, **A_DOLLAR), *(pool.in_line(admin, seat, **A_DOLLAR) for _ in range(2))]
        assert seat.ask(**A_DOLLAR).status == 429
        upstream.release()
        assert [answer.result().status for answer in answers] == [200] * 3
