"""One record for every request, however it ends."""

import json
import secrets
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from unittest.mock import ANY

import httpx2
import pytest

from tailrace.simulator import Reply
from tests.support.frames import HELLO, STOP, end, open_block, start, text
from tests.support.gateway.process import Gateway, database_locked
from tests.support.gateway.resumable import started
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand

STALLING = Reply(body=start() + open_block() + text("x" * 300) + STOP, fault="stall@3")


def stored_outcomes(gateway):
    with closing(sqlite3.connect(gateway.database)) as database:
        return dict(database.execute("SELECT id, outcome FROM requests"))


def test_the_record_of_a_complete_request(gateway, upstream):
    upstream.queue(Reply(body=HELLO, headers={"request-id": "req_1"}))
    key, before = gateway.new_key("web-app"), datetime.now(UTC)
    answer = gateway.ask(model="claude-sonnet-latest", headers={"x-api-key": key["key"]})
    usage = {"input_tokens": 12, "output_tokens": 5, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    exact = {"model": "claude-sonnet-5", "estimated": False, "fallback_rate": False}
    assert answer.record == {
        "batch": None,
        "cache_miss": None,
        "team": None,
        "team_id": None,
        "end_user": None,
        "tags": {},
        "id": answer.headers["tailrace-request-id"],
        "created_at": ANY,
        "seat": "web-app",
        "key_id": key["id"],
        "session_id": None,
        "requested_model": "claude-sonnet-latest",
        "model": "claude-sonnet-5",
        "stream": True,
        "recovery": "off",
        "resumable": False,
        "outcome": "complete",
        "status": 200,
        "stop_reason": "end_turn",
        "error": None,
        "repairs": [],
        "approximate": False,
        "usage": usage,
        "estimated": False,
        "cost_usd": "0.000074",
        "estimated_cost_usd": "0",
        "recovery_cost_usd": "0",
        "first_token_ms": ANY,
        "duration_ms": ANY,
        "attempts": [
            {
                "upstream": "anthropic",
                "model": "claude-sonnet-latest",
                "request_id": "req_1",
                "message_id": "msg_1",
                "method": "first",
                "error": None,
                "status": 200,
                "ending": "complete",
                "usage": usage,
                "estimated": False,
                "reported_usage": {"input_tokens": 12, "output_tokens": 5},
                "timing": ANY,
                "dropped_betas": [],
                "dropped_fields": [],
                "voids_thinking": False,
                "rewinds_to": None,
                "retry_after": None,
                "withheld_error": None,
                "give_up_reason": None,
                "continuation_refused": False,
                "cost_usd": "0.000074",
                "cost_lines": [
                    {"item": "input", "count": 12, "rate": "2", "usd": "0.000024"} | exact,
                    {"item": "output", "count": 5, "rate": "10", "usd": "0.00005"} | exact,
                ],
            }
        ],
    }
    assert before <= datetime.fromisoformat(answer.record["created_at"]) <= datetime.now(UTC)
    assert 0 <= answer.record["first_token_ms"] <= answer.record["duration_ms"]
    assert gateway.records()[0] == answer.record


def test_counts_are_totals_and_every_iteration_is_billed(gateway, upstream):
    iterations = [
        {"type": "compaction", "input_tokens": 150_000, "output_tokens": 900},
        {"type": "message", "input_tokens": 20_000, "output_tokens": 5, "cache_read_input_tokens": 5000},
    ]
    first = {"input_tokens": 150_000, "output_tokens": 1, "cache_read_input_tokens": 5000}
    last = end(input_tokens=20_000, output_tokens=5, cache_read_input_tokens=5000, iterations=iterations)
    upstream.queue(Reply(body=start(usage=first) + last + STOP))
    assert list(gateway.ask().record["usage"].values()) == [170_000, 905, 0, 5000]


def test_odd_names_stay_text_in_the_record(gateway):
    model = "x'); DROP TABLE requests;--\x1b[2J\x00" + "y" * 5000
    record = gateway.ask(model=model).record
    assert record["requested_model"] == ("x'); DROP TABLE requests;--\\x1b[2J\\x00" + "y" * 167 + "…")


def test_another_seats_record_is_a_404_while_it_runs_and_after(gateway, upstream):
    stranger = {"x-api-key": gateway.new_key("stranger")["key"]}
    upstream.queue(Reply(fault="stall@3"))
    with gateway.open() as live:
        assert gateway.record(live.id)["outcome"] == "running"
        path = f"/tailrace/v1/requests/{live.id}"
        refusals = [gateway.http.get(path, headers=stranger)]
        upstream.release()
        live.finish()
    refusals += [gateway.http.get(path, headers=stranger), gateway.http.get(path + "0", headers=gateway.headers)]
    assert {(refusal.status_code, refusal.json()["error"]["message"]) for refusal in refusals} == {
        (404, "This seat has no request with that id.")
    }


def test_the_row_is_stored_before_the_first_byte_and_settled_before_the_last_event(gateway, upstream):
    for _ in range(20):
        with gateway.open() as live:
            assert live.id in stored_outcomes(gateway)
            live.read_until(b"message_stop")
            assert stored_outcomes(gateway)[live.id] == "complete"


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_resumable_streams_row_is_stored_before_its_headers(gateway, upstream, repeatable):
    for _ in range(10):
        upstream.queue(Reply(fault="wait"))
        with started(gateway, {"idempotency-key": secrets.token_hex() if repeatable else None}) as live:
            stored = live.id in stored_outcomes(gateway)
            upstream.release()
            live.finish()
        assert stored


def test_requests_at_once_get_a_row_each(gateway):
    before = len(gateway.key and stored_outcomes(gateway))
    with ThreadPoolExecutor(20) as pool:
        records = [answer.record for answer in pool.map(lambda n: gateway.ask(stream=n % 2 == 0), range(100))]
    stored = stored_outcomes(gateway)
    assert (len(stored) - before, {stored[record["id"]] for record in records}) == (100, {"complete"})


def test_after_kill_9_a_running_request_is_interrupted_with_its_last_estimate(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url) as gateway:
        complete = gateway.ask().record
        upstream.queue(STALLING)
        with gateway.open() as live:
            wait_until(lambda: gateway.records()[0]["usage"]["output_tokens"] == 101)
            gateway.process.kill()
            with pytest.raises(httpx2.TransportError):
                live.finish()
    with gateway:
        record = gateway.record(live.id)
        assert (record["outcome"], record["attempts"][0]["ending"]) == ("interrupted", "interrupted")
        assert (record["usage"]["input_tokens"], record["usage"]["output_tokens"], record["estimated"]) == (
            12,
            101,
            True,
        )
        assert gateway.records() == [record, complete]


def test_only_a_dead_gateways_requests_are_interrupted_and_no_restart_is_needed(tmp_path, upstream):
    (tmp_path / "second").mkdir()
    with Gateway(tmp_path, upstream.url) as first:
        upstream.queue(STALLING, STALLING)
        with (
            first.open() as on_first,
            Gateway(tmp_path / "second", upstream.url, data_dir=first.database.parent) as second,
        ):
            with httpx2.stream(
                "POST", f"{second.url}/v1/messages", headers=first.headers, content=upstream.received[0].body
            ):
                assert [record["outcome"] for record in first.records()] == ["running", "running"]
                second.process.kill()
                second.process.wait()
            # While the first gateway tries the dead one's lock, a command takes the dead one for alive.
            wait_until(lambda: first.records()[0]["outcome"] != "running")
            assert [(record["outcome"], record["id"] == on_first.id) for record in first.records()] == [
                ("interrupted", False),
                ("running", True),
            ]
            first.process.kill()
            first.process.wait()
            assert [record["outcome"] for record in first.records()] == ["interrupted"] * 2


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_gateway_that_is_stopped_ends_its_streams_in_an_error_and_settles_them(tmp_path, upstream, stop):
    with Gateway(tmp_path, upstream.url, drain_timeout=0.1) as gateway:
        upstream.queue(STALLING)
        with gateway.open() as live:
            gateway.process.send_signal(stop)
            assert live.read_until(b"shutting down").count(b"event: error") == 1
        assert gateway.process.wait(20) == 0
        assert stored_outcomes(gateway) == {live.id: "interrupted"}


def test_a_stop_after_the_stop_reason_still_gives_the_whole_message(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url, drain_timeout=0.1) as gateway:
        upstream.queue(Reply(body=HELLO, fault="stall@6"))
        with gateway.open() as live:
            live.read_until(b"end_turn")
            gateway.process.terminate()
            assert live.read_until(b"message_stop")
        assert (gateway.process.wait(20), stored_outcomes(gateway)) == (0, {live.id: "complete"})


def test_an_upload_that_a_stop_cuts_off_is_written_before_the_exit(tmp_path, upstream):
    with (
        Gateway(tmp_path, upstream.url, drain_timeout=0.1) as gateway,
        post_by_hand(gateway.url, gateway.headers | {"content-length": 9}),
    ):
        wait_until(lambda: stored_outcomes(gateway))
        gateway.process.terminate()
        assert (gateway.process.wait(20), list(stored_outcomes(gateway).values())) == (0, ["interrupted"])


def test_records_that_cannot_be_written_by_the_exit_are_in_the_log(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with Gateway(tmp_path, upstream.url) as gateway, gateway.open() as live, database_locked(gateway):
        upstream.release()
        record = live.finish().record
        gateway.process.terminate()
        assert gateway.process.wait(30) == 1
    assert json.loads(gateway.log.split("not in the ledger: ")[1].splitlines()[0]) == record


def test_a_message_that_is_not_streamed_and_reports_no_usage_is_estimated_by_its_size(gateway, upstream):
    document = json.dumps({"type": "message", "stop_reason": "end_turn", "content": [{"type": "text", "text": ""}]})
    upstream.queue(Reply(body=document.ljust(3000).encode()))
    record = gateway.ask(stream=False).record
    assert (record["usage"]["output_tokens"], record["estimated"]) == (1000, True)
