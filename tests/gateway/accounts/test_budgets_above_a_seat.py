"""A team's budget and models, and the overall budget."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import ANY

import pytest

from tests.gateway.batches.support import Caller, entries, params
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.budgets import (
    A_DOLLAR,
    budget_of,
    callers,
    code_in,
    cost_of,
    cut_after,
    new_team,
    overall_budget,
)
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.webhook import Hook
from tests.support.programs import wait_until
from tests.support.sockets import serving_in_thread


@pytest.fixture(scope="module")
def hook():
    with serving_in_thread(Hook) as server:
        server.status, server.taken, server.never_started = 204, [], []
        yield server


@pytest.fixture(scope="module")
def admin(tmp_path_factory, shared_simulator, hook):
    (home := tmp_path_factory.mktemp("teams")).joinpath("tailrace.toml").write_text(
        '[model_fallbacks]\n"claude-sonnet-5" = ["claude-opus-5", "claude-haiku-4-5"]'
    )
    settings = {"budget_wait": 0.05, "retry_delay": 0.001, "max_attempts": 2, "budget_webhook": hook.url}
    with Gateway(home, shared_simulator.url, recovery="off", **settings) as gateway:
        assert gateway.key
        yield Admin(gateway)


def spend(upstream, seat, dollars):
    upstream.queue(costing(dollars))
    assert seat.ask().status == 200


def wait_for_overall_budget(admin, period):
    """The gateway goes by another test's overall budget for over a second after it last read that."""
    seat = admin.seat()
    wait_until(lambda: (budget := budget_of(seat, "overall")) and budget["period"] == period)


def error_in(answer):
    return json.loads(answer.body)["error"]


def tomorrow():
    return f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%d}"


def test_a_teams_seats_share_its_budget_and_only_keys_are_told_the_figures(admin, upstream):
    team = new_team(admin, budget_usd="1", period="day")
    ana, ben = admin.seat(team=team), admin.seat(team=team, budget_usd="50")
    spend(upstream, ana, "1")
    refused = ben.ask()
    assert (refused.status, refused.record["status"], refused.record["team"]) == (402, 402, team)
    assert error_in(refused) == {
        "type": "billing_error",
        "message": f"Team {team}'s budget of $1.00 a day is used up: $1.00 is spent, and $0.00 is held by running "
        f"requests. It resets at {tomorrow()} 00:00 UTC.",
        "details": {"error_code": "team_budget", "budget_usd": "1", "spent_usd": "1", "held_usd": "0"}
        | {"resets_at": f"{tomorrow()}T00:00:00Z"},
    }
    terms = {"scope": "start", "models": [QUESTION["model"]], "max_tokens": 5000}
    token = admin.gateway.http.post("/tailrace/v1/tokens", headers={"x-api-key": ben.key}, json=terms).json()["token"]
    assert error_in(ben.ask(headers={"x-api-key": token})) == {
        "type": "billing_error",
        "message": f"This application's budget does not cover the request. It resets at {tomorrow()} 00:00 UTC.",
        "details": {"error_code": "team_budget"},
    }
    unread = ben.ask(system="x" * 100_000)
    assert (code_in(unread.body), unread.record["requested_model"]) == ("team_budget", None)
    assert admin.seat().ask().status == 200


def test_usage_lists_each_budget_and_no_seat_learns_the_overall_figures(admin, upstream):
    team = new_team(admin, budget_usd="8", period="day", budget_rule="loose")
    with overall_budget(admin, "2", period="day"):
        wait_for_overall_budget(admin, "day")
        seat = admin.seat(team=team, budget_usd="4", period="day")
        spend(upstream, admin.seat(team=team), "1")
        spend(upstream, seat, "1")
        idle = {"period": "day", "resets_at": f"{tomorrow()}T00:00:00Z", "held_usd": "0", "running": 0, "waiting": 0}
        hidden = dict.fromkeys(["name", "budget_usd", "spent_usd", "remaining_usd", "held_usd", "running", "waiting"])
        assert seat.usage("budgets")[0] == [
            {"level": "seat", "name": seat.name, "budget_rule": "strict", "percent_spent": 25, **idle}
            | {"budget_usd": "4", "spent_usd": "1", "remaining_usd": "3"},
            {"level": "team", "name": team, "budget_rule": "loose", "percent_spent": 25, **idle}
            | {"budget_usd": "8", "spent_usd": "2", "remaining_usd": "6"},
            {"level": "overall", "budget_rule": "strict", "percent_spent": 100, **idle, **hidden},
        ]
        assert error_in(seat.ask()) == {
            "type": "billing_error",
            "message": f"The whole gateway's budget does not cover the request. It resets at {tomorrow()} 00:00 UTC.",
            "details": {"error_code": "overall_budget"},
        }
    wait_until(lambda: not budget_of(seat, "overall"))
    assert (seat.ask().status, admin.seat().usage("budgets")) == (200, ([],))


def test_a_request_that_one_budget_refuses_takes_nothing_from_the_others(admin, upstream):
    team = new_team(admin, budget_usd="1.5")
    busy, seat = admin.seat(team=team), admin.seat(team=team, budget_usd="10", rpm=1, concurrency=1)
    with callers(upstream) as pool:
        first = pool.running(busy, **A_DOLLAR)
        refused = seat.ask(**A_DOLLAR)
        assert (refused.status, code_in(refused.body)) == (429, "team_budget_held")
        assert seat.usage("held_usd", "running") == ("0", 0)
        upstream.release()
        assert (first.result().status, seat.ask(**A_DOLLAR).status) == (200, 200)


def test_a_running_request_and_its_retry_stay_with_the_team_that_the_seat_has_left(admin, upstream):
    old, new = new_team(admin, budget_usd="5"), new_team(admin, budget_usd="0")
    seat, colleague = admin.seat(team=old), admin.seat(team=old)
    with callers(upstream) as pool:
        answer = pool.running(seat, cut_after(0.5), mode="safe", **A_DOLLAR)
        admin.call("PATCH", f"seats/{seat.name}", {"team": new})
        wait_until(lambda: budget_of(seat, "team")["name"] == new)
        assert (budget_of(colleague, "team")["running"], budget_of(seat, "team")["running"]) == (1, 0)
        upstream.queue(costing("0.25"))
        upstream.release()
        assert (answer.result().record["outcome"], answer.result().record["team"]) == ("recovered", old)
    assert [budget_of(one, "team")["spent_usd"] for one in (colleague, seat)] == ["0.75", "0"]
    assert (budget_of(colleague, "team")["held_usd"], code_in(seat.ask().body)) == ("0", "team_budget")


def test_a_further_attempt_is_refused_once_the_teams_budget_is_gone(admin, upstream):
    upstream.queue(cut_after(1, "close@1"))
    answer = admin.seat(team=new_team(admin, budget_usd="1")).ask(mode="safe")
    assert (answer.status, code_in(answer.body), len(upstream.received)) == (402, "team_budget", 1)


def test_a_model_must_be_in_the_seats_list_and_in_its_teams(admin, upstream):
    team = new_team(admin, models="claude-sonnet-5,claude-haiku-4-5")
    seat, caller = admin.seat(team=team, models="claude-sonnet-5,claude-opus-5"), Caller(admin, team=team)
    assert seat.ask().status == 200
    assert [error_in(seat.ask(model=model))["message"] for model in ("claude-opus-5", "claude-haiku-4-5")] == [
        "This seat's team may not use claude-opus-5. It may use claude-sonnet-5, claude-haiku-4-5.",
        "This seat may not use claude-haiku-4-5. It may use claude-sonnet-5, claude-opus-5.",
    ]
    assert caller.seat.ask(fallbacks=[{"model": "claude-opus-5"}]).status == 403
    assert caller.post(json.dumps({"requests": entries(params(model="claude-opus-5"))})).status_code == 403
    upstream.queue(costing("0.01", "http=529"))
    assert [one["model"] for one in caller.seat.ask(mode="safe").record["attempts"]][-1] == "claude-haiku-4-5"


def test_a_batch_holds_its_teams_budget_and_is_charged_to_it(admin, upstream):
    team, long = new_team(admin, budget_usd="0.52"), params(max_tokens=100_000)
    sender, other = Caller(admin, team=team), Caller(admin, team=team)
    upstream.hold_batches()
    batch = sender.send(long)
    refused = other.post(json.dumps({"requests": entries(long)}))
    assert [code_in(refused.content), code_in(other.seat.ask().body)] == ["team_budget"] * 2
    assert other.seat.ask(max_tokens=100).status == 200
    upstream.end_batch(batch.id)
    sender.batches.retrieve(batch.id)
    budget = budget_of(other.seat, "team")
    assert (budget["held_usd"], Decimal(budget["spent_usd"])) == ("0", cost_of(admin, [sender.seat, other.seat]))
    assert other.seat.ask().status == 200


def test_a_batch_that_only_running_requests_keep_out_may_try_again(admin, upstream):
    caller, body = Caller(admin, budget_usd="1.2"), json.dumps({"requests": entries(params(max_tokens=100_000))})
    with callers(upstream) as pool:
        first = pool.running(caller.seat, **A_DOLLAR)
        refused = caller.post(body)
        assert (refused.status_code, code_in(refused.content)) == (429, "seat_budget_held")
        upstream.release()
        assert (first.result().status, caller.post(body).status_code) == (200, 200)


def test_alerts_cover_a_team_and_the_overall_budget(admin, upstream, hook):
    def alerts(**fields):
        return [alert for alert in hook.taken if fields.items() <= alert.items()]

    team = new_team(admin, budget_usd="100")
    with overall_budget(admin, "100", period="week"):
        wait_for_overall_budget(admin, "week")
        spend(upstream, admin.seat(team=team), "80")
        wait_until(lambda: alerts(team=team))
        spend(upstream, admin.seat(team=team), "20")
        wait_until(lambda: alerts(level="overall", period="week", percent=100))
    first, second = alerts(team=team)
    assert first == {"id": ANY, "type": "budget_threshold", "level": "team", "seat": None, "team": team} | {
        "percent": 80, "budget_usd": "100", "spent_usd": "80", "period": "month", "resets_at": ANY, "text": ANY,
    }  # fmt: skip
    assert second["text"].startswith(f"Team {team} has reached 100% of its budget of $100.00 a month: $100.00 is")
    overall = alerts(level="overall", period="week")
    assert [(one["percent"], one["seat"], one["team"]) for one in overall] == [(80, None, None), (100, None, None)]
    assert overall[0]["text"].startswith("The whole gateway has reached 80% of its budget of $")
