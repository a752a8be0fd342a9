import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import anthropic
import pytest

from tailrace.simulator import Reply, Simulator
from tests.support.frames import HELLO, STOP, close_block, end, open_block, start, text
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.budgets import A_DOLLAR, callers, metric
from tests.support.gateway.process import QUESTION, VERSION, Gateway
from tests.support.gateway.resumable import RESUMABLE, cancel
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand

STALLING = Reply(body=HELLO, fault="stall@3")
# The gateway believes that it is Sunday, 31 January 2027, until a signal moves it past midnight.
AT_MONTHS_END = """
import signal, time_machine
from tailrace.cli import main
clock = time_machine.travel(1801436400).start()
signal.signal(signal.SIGUSR1, lambda *_: clock.shift(3600))
main()
"""


def all_at_once(seat, upstream, count, **fields):
    """The upstream answers none until each has been let in or refused."""
    with ThreadPoolExecutor(count) as pool:
        asked = [pool.submit(seat.ask, **fields) for _ in range(count)]
        wait_until(lambda: upstream.stalled + sum(one.done() for one in asked) == count)
        upstream.release()
    return [one.result() for one in asked]


@pytest.fixture(scope="module")
def held_back(tmp_path_factory):
    reply = Reply(body=start() + end(output_tokens=1000) + STOP, fault="wait")
    with Simulator(reply) as upstream, Gateway(tmp_path_factory.mktemp("burst"), upstream.url) as gateway:
        # Or else each thread would make one.
        assert gateway.key
        yield Admin(gateway), upstream


def test_of_60_at_once_as_many_get_in_as_the_budget_covers(held_back):
    admin, upstream = held_back
    # One costs 0.010024.
    seat = admin.seat(budget_usd="0.051", budget_rule="loose")
    answers = all_at_once(seat, upstream, 60, max_tokens=1000)
    assert sorted(answer.status for answer in answers) == [200] * 5 + [402] * 55
    assert seat.usage("spent_usd", "held_usd", "running") == ("0.05012", "0", 0)
    assert (seat.usage("totals")[0]["requests"], seat.usage("totals")[0]["refused"]) == (60, 55)


def test_20_claude_code_calls_at_once_all_fit_in_25_dollars(held_back):
    admin, upstream = held_back
    like_claude_code = {"model": "claude-opus-5-6", "max_tokens": 128_000, "system": "You are an agent. " * 2800}
    answers = all_at_once(admin.seat(budget_usd="$25", budget_rule="loose"), upstream, 20, **like_claude_code)
    assert [answer.status for answer in answers] == [200] * 20


def test_the_refusal_says_what_is_spent_and_held_and_when_it_resets(admin, upstream):
    seat = admin.seat(budget_usd="1", period="day", budget_rule="loose")
    upstream.queue(costing("0.95"), STALLING)
    seat.ask()
    tomorrow = f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%d}"
    with seat.open() as running:
        running.read_until(b"Hello")
        # 12 x 2 + 4,096 x 10
        wait_until(lambda: seat.usage("held_usd", "remaining_usd") == ("0.040984", "0.009016"))
        refused = seat.ask()
    assert (refused.status, refused.headers["x-should-retry"], len(upstream.received)) == (402, "false", 2)
    assert json.loads(refused.body)["error"] == {
        "type": "billing_error",
        "message": "This seat's budget of $1.00 a day does not cover this request, which would hold $0.041: "
        f"$0.95 is spent, and $0.041 is held by running requests. It resets at {tomorrow} 00:00 UTC.",
        "details": {"error_code": "seat_budget", "budget_usd": "1", "spent_usd": "0.95", "held_usd": "0.040984"}
        | {"resets_at": f"{tomorrow}T00:00:00Z"},
    }
    assert (refused.record["outcome"], refused.record["cost_usd"], refused.record["attempts"]) == ("failed", "0", [])


def test_a_lone_request_may_have_the_last_cent_and_then_the_sdk_is_refused_once(admin, gateway, upstream):
    seat = admin.seat(budget_usd="1")
    upstream.queue(costing("0.99"), costing("0.01"))
    assert [seat.ask().status, seat.ask().status] == [200, 200]
    client = anthropic.Anthropic(base_url=gateway.url, api_key=seat.key)
    with pytest.raises(anthropic.APIStatusError, match=r"a month is used up: \$1.00 is spent"):
        client.messages.create(**QUESTION)
    assert seat.usage("totals")[0]["refused"] == 1
    assert client.messages.count_tokens(model=QUESTION["model"], messages=QUESTION["messages"]).input_tokens > 0
    seat.change(budget_usd="none")
    assert seat.ask().status == 200


@pytest.mark.parametrize(
    ("budget", "fields", "status"),
    [
        ("0", {"max_tokens": 1}, 402),
        ("0.05", {}, 200),
        ("0.01", {"max_tokens": 0}, 200),
        ("0.05", {"system": "x" * 40_000, "cache_control": {"type": "ephemeral"}}, 200),
        ("0.05", {"system": "x" * 40_000}, 402),
        ("0.05", {"speed": "fast"}, 402),
        ("0.05", {"model": "unheard-of"}, 402),
        ("0.05", {"fallbacks": [{"model": "claude-opus-5"}]}, 402),
        ("0.05", {"fallbacks": "default"}, 402),
        ("0.05", {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5"}]}, 402),
    ],
)
def test_a_hold_covers_the_input_and_every_model_named(admin, budget, fields, status):
    assert admin.seat(budget_usd=budget).ask(**fields).status == status


def test_a_hold_grows_with_its_stream_which_is_never_cut_for_it(admin, upstream):
    seat = admin.seat(budget_usd="0.2", budget_rule="loose")
    body = start() + open_block() + text("x" * 75_000) + close_block() + end(output_tokens=26_000) + STOP
    upstream.queue(Reply(body=body, fault="stall@2,stall@3"))
    with seat.open(max_tokens=64_000) as live:
        wait_until(lambda: seat.usage("held_usd") == ("0.040994",))
        upstream.release()
        # 12 x 2 + (1 + 25,000 + 4,096) x 10
        wait_until(lambda: seat.usage("held_usd") == ("0.290994",))
        assert seat.ask(max_tokens=1).status == 402
        upstream.release()
        assert live.finish().body == body
    assert seat.usage("spent_usd", "held_usd", "remaining_usd") == ("0.260024", "0", "0")


def test_a_hold_shrinks_once_the_input_turns_out_to_be_cached(admin, upstream):
    seat = admin.seat(budget_usd="1", budget_rule="loose")
    cached = start(usage={"input_tokens": 0, "cache_read_input_tokens": 100_000, "output_tokens": 0})
    upstream.queue(Reply(body=cached + end() + STOP, fault="wait,stall@1"))
    with ThreadPoolExecutor() as pool:
        pool.submit(seat.ask, system="x" * 400_000, max_tokens=1000)
        wait_until(lambda: Decimal(*seat.usage("held_usd")) > Decimal("0.21"))
        upstream.release()
        wait_until(lambda: seat.usage("held_usd") == ("0.03",))
        upstream.release()


@pytest.mark.parametrize("resumable", [{}, RESUMABLE])
@pytest.mark.parametrize("fault", ["", "http=400", "http=529", "hangup", "reset@3", "close@3", "error@3"])
def test_the_slot_and_the_hold_are_free_by_the_time_an_answer_has_ended(admin, upstream, fault, resumable):
    seat = admin.seat(budget_usd="1", concurrency=1)
    upstream.queue(Reply(body=HELLO, fault=fault))
    records = [seat.ask(headers=resumable).record, seat.ask().record]
    assert records[1]["outcome"] == "complete"
    spent, *taken = seat.usage("spent_usd", "held_usd", "running")
    assert (Decimal(spent), taken) == (sum(Decimal(record["cost_usd"]) for record in records), ["0", 0])


def test_leaving_frees_the_slot_at_once_and_saves_nothing(admin, gateway, upstream):
    seat = admin.seat(budget_usd="1", concurrency=1)
    upstream.queue(*[STALLING] * 31)
    for _ in range(30):
        with seat.open() as live:
            live.read_until(b"Hello")
    with seat.open(headers=RESUMABLE) as live:
        live.read_until(b"Hello")
    assert seat.usage("running") == (1,)
    cancel(gateway, live.id, seat.key)
    # 31 x (12 x 2 + 4 x 10)
    assert seat.usage("spent_usd", "held_usd", "running") == ("0.001984", "0", 0)


def test_a_further_attempt_is_admitted_again(admin, upstream):
    expensive_cut = Reply(body=start(usage={"input_tokens": 100_000, "output_tokens": 0}), fault="close@1")
    upstream.queue(expensive_cut, expensive_cut)
    answer = admin.seat(budget_usd="0.3", concurrency=1, rpm=1).ask(mode="safe")
    assert (answer.status, answer.error[0], answer.headers["x-should-retry"]) == (402, "billing_error", "false")
    assert (len(upstream.received), answer.record["cost_usd"], answer.record["outcome"]) == (2, "0.4", "failed")


def test_a_browser_is_not_told_the_figures(admin, gateway):
    seat = admin.seat(budget_usd="0")
    terms = {"scope": "start", "models": [QUESTION["model"]], "max_tokens": 5000}
    token = gateway.http.post("/tailrace/v1/tokens", headers={"x-api-key": seat.key}, json=terms).json()["token"]
    refused = seat.ask(headers={"x-api-key": token})
    assert (refused.status, b"$" in refused.body, b"usd" in refused.body) == (402, False, False)
    assert gateway.http.get("/tailrace/v1/usage", headers={"x-api-key": token}).status_code == 403


def test_a_budget_counts_what_was_spent_and_begun_before_it_was_set(admin, upstream):
    seat = admin.seat()
    upstream.queue(costing("0.5"), STALLING)
    seat.ask()
    with seat.open():
        seat.change(budget_usd="0.55", budget_rule="loose")
        assert seat.ask().status == 402


def test_spending_is_known_to_a_new_gateway_and_resets_at_midnight(tmp_path, upstream):
    (tmp_path / "second").mkdir()
    command = [sys.executable, "-c", AT_MONTHS_END]
    with Gateway(tmp_path, upstream.url, command=command, budget_wait=10_000) as first, callers(upstream) as pool:
        admin = Admin(first)
        seats = [admin.seat(budget_usd="1", period=period) for period in ("day", "week", "month")]
        for seat in seats:
            upstream.queue(costing("1"))
            assert [seat.ask().status, seat.ask().status] == [200, 402]
        assert {seat.usage("resets_at") for seat in seats} == {("2027-02-01T00:00:00Z",)}
        second = Gateway(tmp_path / "second", upstream.url, command=command, data_dir=first.database.parent)
        with second:
            assert (
                second.http.post("/v1/messages", headers={"x-api-key": seats[0].key}, json=QUESTION).status_code == 402
            )
        busy = admin.seat(budget_usd="1.5")
        pool.running(busy, costing("1", "wait"), stream=False, **A_DOLLAR)
        waiting = [pool.in_line(admin, busy, **A_DOLLAR) for _ in range(3)]
        body = json.dumps(QUESTION | A_DOLLAR).encode()
        with post_by_hand(first.url, {"x-api-key": busy.key, **VERSION, "content-length": len(body)}) as uploading:
            wait_until(lambda: metric(admin, first, "seat_capacity_used", cap="connections", seat=busy.name) == 5)
            first.process.send_signal(signal.SIGUSR1)
            wait_until(lambda: busy.usage("resets_at") == ("2027-03-01T00:00:00Z",))
            uploading.sendall(body)
            assert uploading.recv(12) == b"HTTP/1.1 429"
        upstream.release()
        # They would count for the month that has ended, and so against no budget that is still checked.
        assert [answer.result().status for answer in waiting] == [429] * 3
        wait_until(lambda: seats[0].usage("spent_usd") == ("0",))
        assert [seat.ask().status for seat in seats] == [200] * 3
        assert [seat.usage("resets_at")[0][:10] for seat in seats] == ["2027-02-02", "2027-02-08", "2027-03-01"]


def test_what_a_killed_gateways_request_had_used_counts_on_the_other(tmp_path, upstream):
    (tmp_path / "second").mkdir()
    with Gateway(tmp_path, upstream.url) as first:
        seat = Admin(first).seat(budget_usd="1")
        upstream.queue(
            Reply(
                body=start(usage={"input_tokens": 10**6, "output_tokens": 0}) + open_block() + text("Hi"),
                fault="stall@3",
            )
        )
        with Gateway(tmp_path / "second", upstream.url, data_dir=first.database.parent) as second:
            headers = {"x-api-key": seat.key, "anthropic-version": "2023-06-01"}
            with second.http.stream("POST", "/v1/messages", headers=headers, json=QUESTION | {"stream": True}):
                wait_until(lambda: seat.usage("totals")[0]["cost_usd"] == "2.00001")
                second.process.kill()
                wait_until(lambda: seat.usage("spent_usd") == ("2.00001",))
        assert seat.ask().status == 402
