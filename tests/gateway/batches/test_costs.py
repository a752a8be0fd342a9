"""A batch holds budget until it ends, and is then metered once."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import pytest

from tailrace.simulator import Reply
from tests.gateway.batches.support import Caller, backdate, cost_at, cost_of, entries, params
from tests.support.clouds import SIGNED, at, cloud_gateway
from tests.support.gateway.admin import Admin
from tests.support.gateway.console import Visitor
from tests.support.gateway.telemetry import scrape
from tests.support.sockets import free_port

LONG = params(max_tokens=100_000)
"""It holds a little over 50 cents."""


def test_records_reports_metrics_and_the_console_agree(gateway, simulator, caller):
    admin, seat = gateway.admin, caller.seat.name
    simulator.hold_batches()
    batch = caller.send(params(), params(model="cheap"), params("[words:9]"), params("[fault:http=500]"), params())
    (running,) = caller.records()
    assert (running["outcome"], running["cost_usd"], running["batch"]["id"]) == ("running", "0", batch.id)
    simulator.end_batch(batch.id, finished=4)
    results = list(caller.batches.results(batch.id))
    list(caller.batches.results(batch.id))
    cost, records = cost_of(results), {record["model"]: record for record in caller.records()}
    own, sonnet = records["claude-haiku-4-5"], records["claude-sonnet-5"]
    counts = {"requests": 5, "succeeded": 3, "errored": 1, "canceled": 0, "expired": 1}
    assert own["batch"] == {"id": batch.id, **counts, "answers": 3 - sonnet["batch"]["answers"]}
    assert (own["id"], sonnet["batch"]["id"], sonnet["batch"]["requests"]) == (running["id"], batch.id, None)
    assert (own["outcome"], own["estimated"], caller.dollars()) == ("complete", False, (cost, 0))
    by_model = {row["model"]: Decimal(row["cost_usd"]) for row in admin.all("usage", seat=seat, by="model")}
    assert by_model == {model: Decimal(record["cost_usd"]) for model, record in records.items()}
    assert (by_model["claude-haiku-4-5"], sum(by_model.values())) == (cost_of(results[3:4]), cost)
    assert scrape(gateway).total("tailrace_seat_spend_usd_total", seat=seat) == pytest.approx(float(cost))
    assert len(admin.all("requests", id=batch.id)) == 2
    rows = csv.DictReader(io.StringIO(gateway.run("requests", "--seat", seat, "--format", "csv")))
    assert [row["batch_id"] for row in rows] == [batch.id] * 2
    with Visitor(gateway.url) as visitor:
        visitor.sign_in(admin.headers["authorization"].split()[1])
        page, part = visitor.says(f"requests/{own['id']}"), visitor.says(f"requests/{sonnet['id']}")
    for words in (
        "3 succeeded, 1 failed, 0 cancelled and 1 expired",
        batch.id,
        f"${own['cost_usd']}",
        "batch \u00d7 0.5",
    ):
        assert words in page
    assert "one model's part of a batch" in part


def test_a_batch_holds_budget_against_batches_and_messages_until_it_ends(gateway, simulator):
    caller = Caller(gateway.admin, budget_usd="0.52")
    simulator.hold_batches()
    batch = caller.send(LONG)
    spent, held = caller.dollars()
    assert (spent, round(held, 3), caller.seat.usage("running")) == (0, Decimal("0.5"), (0,))
    assert Decimal(gateway.admin.get(f"seats/{caller.seat.name}")["held_usd"]) == held
    listed = {seat["name"]: seat["held_by_batches_usd"] for seat in gateway.command("seats", "list")}
    assert Decimal(listed[caller.seat.name]) == held
    with Visitor(gateway.url) as visitor:
        visitor.sign_in(gateway.admin.headers["authorization"].split()[1])
        assert "$0.00 of $0.52 this month; batches hold $0.50" in visitor.says(f"seats?q={caller.seat.name}")
    with pytest.raises(anthropic.APIStatusError, match="held by running requests and batches") as refused:
        caller.send(LONG)
    assert (refused.value.status_code, caller.seat.ask().status, len(simulator.received)) == (402, 402, 1)
    simulator.end_batch(batch.id)
    caller.batches.retrieve(batch.id)
    assert caller.dollars() == (cost_at(simulator, batch), 0)
    assert caller.seat.ask().status == 200


def test_a_seat_with_no_budget_left_is_refused_whatever_its_body(gateway):
    assert Caller(gateway.admin, budget_usd="0").post("not read").status_code == 402


def test_batches_that_are_sent_together_cannot_share_a_dollar(gateway, simulator):
    caller = Caller(gateway.admin, budget_usd="1.1")
    body = json.dumps({"requests": [{"custom_id": "a", "params": LONG}]})
    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(lambda _: caller.post(body).status_code, range(6))) == [200] * 2 + [402] * 4


def test_a_batch_is_metered_before_it_is_deleted_and_cannot_be_deleted_sooner(simulator, caller):
    simulator.hold_batches()
    batch = caller.send(params(), params())
    caller.batches.cancel(batch.id)
    with pytest.raises(anthropic.BadRequestError, match="has not ended"):
        caller.batches.delete(batch.id)
    assert "DELETE" not in [received.method for received in simulator.received]
    simulator.end_batch(batch.id, finished=1)
    cost = cost_at(simulator, batch)
    caller.batches.delete(batch.id)
    assert (caller.dollars(), caller.outcomes(), cost > 0) == ((cost, 0), ["cancelled"], True)


def test_a_batch_that_expires_untouched_is_free(simulator, caller):
    batch = caller.send()
    simulator.end_batch(batch.id, finished=0)
    caller.batches.retrieve(batch.id)
    assert (caller.dollars(), caller.records()[0]["batch"]["expired"]) == ((0, 0), 1)


@pytest.mark.parametrize("fault", ["reset@1", "close@1", "close@1.5", "http=500"])
def test_results_that_are_cut_settle_nothing_and_reach_no_caller(gateway, simulator, caller, fault):
    batch = caller.send(params(), params())
    simulator.queue(Reply(), Reply(fault=fault))
    with pytest.raises(anthropic.InternalServerError):
        caller.client.get(f"/v1/messages/batches/{batch.id}/results", cast_to=bytes)
    assert caller.outcomes() == ["running"]
    assert caller.dollars()[0] == 0 < cost_of(caller.batches.results(batch.id)) == caller.dollars()[0]


def test_an_answer_without_usage_is_estimated(simulator, caller):
    batch = caller.send()
    line = {"custom_id": "r0", "result": {"type": "succeeded", "message": {"model": "claude-sonnet-5"}}}
    simulator.queue(Reply(), Reply(body=json.dumps(line).encode()))
    caller.batches.retrieve(batch.id)
    (record,) = caller.records()
    assert (record["estimated"], record["usage"]["output_tokens"]) == (True, 100)
    assert Decimal(record["cost_usd"]) == Decimal(record["usage"]["input_tokens"] + 500) / 10**6


def test_results_that_stay_gone_for_a_day_are_charged_at_the_estimate(gateway, simulator, caller):
    batch = caller.send(LONG)
    simulator.queue(*[Reply(), Reply(status=404)] * 2)
    caller.batches.retrieve(batch.id)
    assert caller.outcomes() == ["running"]
    backdate(gateway, batch, hours=25)
    caller.batches.retrieve(batch.id)
    (record,) = caller.records()
    assert (record["outcome"], record["estimated"], record["usage"]["output_tokens"]) == ("interrupted", True, 4096)
    assert (caller.dollars()[1], record["estimated_cost_usd"]) == (0, record["cost_usd"])


@pytest.mark.parametrize(("fault", "status", "is_charged"), [("http=529", 529, False), ("close", 502, True)])
def test_a_failed_call_is_charged_only_if_the_upstream_may_have_the_batch(simulator, caller, fault, status, is_charged):
    simulator.queue(Reply(fault=fault))
    with pytest.raises(anthropic.APIStatusError) as failure:
        caller.send()
    (record,) = caller.records()
    assert (failure.value.status_code, record["status"], record["outcome"]) == (status, status, "failed")
    assert (record["estimated"], record["cost_usd"] != "0") == (is_charged, is_charged)
    assert caller.dollars() == (Decimal(record["cost_usd"]), 0)


def test_a_batch_that_was_signed_for_aws_but_never_sent_is_free(tmp_path):
    with cloud_gateway(tmp_path, at(f"http://127.0.0.1:{free_port()}", "aws", SIGNED)) as gateway:
        caller = Caller(Admin(gateway))
        with pytest.raises(anthropic.APIStatusError, match="cannot be reached"):
            caller.send()
        assert (caller.outcomes(), caller.dollars()) == (["failed"], (0, 0))


@pytest.mark.parametrize(
    ("headers", "second", "expected"),
    [({"tailrace-end-user": "acme"}, "ann", "acme"), ({}, "ann", "ann"), ({}, "bob", None)],
)
def test_each_record_of_a_batch_keeps_its_end_user_and_tags(caller, headers, second, expected):
    asked = entries(params(metadata={"user_id": "ann"}), params(model="cheap", metadata={"user_id": second}))
    batch = caller.batches.create(requests=asked, extra_headers=headers | {"tailrace-tags": "job=nightly"})
    list(caller.batches.results(batch.id))
    assert [(one["end_user"], one["tags"]) for one in caller.records()] == [(expected, {"job": "nightly"})] * 2
