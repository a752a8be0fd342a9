"""Whenever a store fails, what the caller got, the record, the metrics, the log, the span and the console agree."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tailrace.simulator import Reply, Simulator
from tests.support.clouds import at, cloud_gateway
from tests.support.frames import HELLO, HELLO_CUT, error
from tests.support.gateway.admin import Admin
from tests.support.gateway.console import text_of
from tests.support.gateway.process import Gateway, database_locked, events_in
from tests.support.gateway.resumable import cancel, finished, numbered, read, started
from tests.support.gateway.telemetry import attributes, collecting, log_of, scrape, wait_for_spans
from tests.support.outside.servers import Valkey
from tests.support.programs import frozen, wait_until

LOST = "The gateway has lost this stream: Valkey no longer has it."
STALLING = Reply(body=HELLO, fault="stall@3")
THREAD = {"type": "create"}


@pytest.fixture
def valkey():
    """These tests kill the server, so they do not share the session's."""
    with Valkey() as server:
        yield server


@contextmanager
def killed(valkey):
    valkey.process.kill()
    valkey.process.wait()
    try:
        yield
    finally:
        valkey.start()


@pytest.fixture
def instrumented(tmp_path):
    @contextmanager
    def start(reply, **settings):
        with Simulator(reply) as upstream, collecting() as collector:
            settings |= {"log_format": "json", "otlp_endpoint": collector.url}
            with Gateway(tmp_path, upstream.url, variables={"OTEL_BSP_SCHEDULE_DELAY": "20"}, **settings) as gateway:
                gateway.admin, gateway.collector, gateway.upstream = Admin(gateway), collector, upstream
                assert gateway.admin.headers
                yield gateway

    return start


def finish_upstream(gateway):
    gateway.upstream.release()
    assert gateway.upstream.received[0].finished.wait(20)


def check_all_say(gateway, request_id, outcome, message=None):
    """The gateway must have had no other request."""
    record = gateway.record(request_id)
    assert (record["outcome"], record["error"] and record["error"]["message"]) == (outcome, message)
    wait_until(lambda: gateway.records() == [record])
    (span,) = (one for one in wait_for_spans(gateway.collector, record) if "tailrace.outcome" in attributes(one))
    assert (attributes(span)["tailrace.outcome"], span.status.code == Status.STATUS_CODE_ERROR) == (
        outcome,
        bool(message),
    )
    counted = scrape(gateway)
    assert (counted.total("tailrace_requests_total"), counted.values_of("outcome")) == (1, {outcome})
    assert [line["outcome"] for line in log_of(gateway) if line["message"] == "request settled"] == [outcome]
    page = text_of(gateway.http.get(f"/console/requests/{request_id}", headers=gateway.admin.headers))
    assert (outcome in page.lower(), (message or "") in page) == (True, True)
    totals = gateway.admin.get("usage")["totals"]
    assert (totals["requests"], totals["cost_usd"]) == (1, record["cost_usd"])


@pytest.mark.parametrize(
    ("mode", "reply"),
    [("safe", STALLING), ("atomic", STALLING), ("off", Reply(body=HELLO_CUT + error(), fault="stall@3"))],
)
def test_a_stream_that_valkey_forgets_while_its_upstream_ends_is_interrupted(instrumented, valkey, mode, reply):
    with instrumented(reply, redis_url=valkey.url) as gateway, started(gateway, mode=mode) as live:
        wait_until(lambda: gateway.upstream.stalled)
        with killed(valkey):
            finish_upstream(gateway)
            wait_until(lambda: "cannot store the events" in gateway.log)
            valkey.forget()
        assert live.finish().error == ("api_error", LOST)
        check_all_say(gateway, live.id, "interrupted", LOST)


def test_a_stream_runs_until_valkey_is_back_with_its_data_and_is_then_complete(instrumented, valkey):
    with (
        instrumented(Reply(body=HELLO, fault="stall@3,stall@4"), redis_url=valkey.url) as gateway,
        started(gateway) as live,
    ):
        live.read_until(b"Hello, ")
        with killed(valkey):
            gateway.upstream.release()
            wait_until(lambda: "cannot store the events" in gateway.log)
            finish_upstream(gateway)
            wait_until(lambda: gateway.record(live.id)["attempts"][0]["ending"])
            assert gateway.record(live.id)["outcome"] == "running"
        assert live.finish().body == numbered(HELLO)
        check_all_say(gateway, live.id, "complete")


@pytest.mark.parametrize("store", ["Valkey", "its database"])
def test_an_ending_that_cannot_be_stored_in_time_is_an_error_for_later_readers_too(instrumented, request, store):
    valkey = request.getfixturevalue("valkey") if store == "Valkey" else None
    message, where = f"The gateway cannot use {store}, so it gives no answers.", {}
    if valkey:
        where["redis_url"] = valkey.url
    reply = Reply(body=HELLO, fault="stall@6")
    # It must run out while the write of the ending is still waiting for the database's lock.
    with instrumented(reply, lease_timeout=3, **where) as gateway, started(gateway) as live:
        live.read_until(b"id: 6\n")
        with killed(valkey) if valkey else database_locked(gateway):
            finish_upstream(gateway)
            assert live.finish().error == ("api_error", message)
        rest = wait_until(lambda: (got := read(gateway, live.id, 6)).status_code == 200 and got.content)
        assert [event["error"]["message"] for event in events_in(rest)] == [message]
        assert cancel(gateway, live.id).json()["outcome"] == "interrupted"
        check_all_say(gateway, live.id, "interrupted", message)


def test_a_plain_answer_that_ends_under_a_lock_is_complete(instrumented):
    with instrumented(STALLING) as gateway, gateway.open() as live:
        with database_locked(gateway):
            finish_upstream(gateway)
            wait_until(lambda: gateway.record(live.id)["outcome"] == "complete")
        assert live.finish().body == HELLO
        check_all_say(gateway, live.id, "complete")


def test_a_threads_refusal_stands_though_its_ending_cannot_be_stored(instrumented, valkey):
    refusal = Reply(fault="wait,http=529")
    with instrumented(refusal, redis_url=valkey.url, lease_timeout=0.3) as gateway, ThreadPoolExecutor() as pool:
        asking = pool.submit(finished, gateway, thread=THREAD, mode="off")
        wait_until(lambda: gateway.upstream.received)
        with killed(valkey):
            gateway.upstream.release()
            answer = asking.result()
        assert (answer.status, answer.record["status"]) == (529, 529)
        check_all_say(gateway, answer.record["id"], "failed", answer.error[1])


def test_a_caller_that_waits_for_a_threads_headers_is_a_reader(instrumented):
    with instrumented(Reply(body=HELLO, fault="wait=3.5"), unread_timeout=2) as gateway:
        answer = finished(gateway, thread=THREAD)
        assert (answer.body, answer.record["outcome"]) == (numbered(HELLO), "complete")


def open_spare_connections(gateway, valkey):
    """A frozen Valkey gets a call only on a connection that is open already, and a background job may take one."""

    def has_spares():
        client.client_pause(200)
        assert {*pool.map(lambda number: read(gateway, f"trq_{number:030}").status_code, range(8))} == {404}
        return sum(one["cmd"] == "evalsha" for one in client.client_list()) >= 7

    assert gateway.key
    with valkey.client() as client, ThreadPoolExecutor(8) as pool:
        wait_until(has_spares)


def test_a_refused_request_counts_once_though_valkey_opens_its_stream_later(instrumented, valkey):
    with instrumented(STALLING, redis_url=f"{valkey.url}?socket_timeout=4") as gateway:
        open_spare_connections(gateway, valkey)
        with frozen(valkey.process):
            answer = finished(gateway)
        request_id, message = answer.record["id"], answer.error[1]
        stored = wait_until(lambda: (got := read(gateway, request_id)).status_code == 200 and got.content)
        assert [event["error"]["message"] for event in events_in(stored)] == [message]
        assert (answer.status, gateway.record(request_id)["status"], gateway.upstream.received) == (503, 503, [])
        check_all_say(gateway, request_id, "failed", message)


def test_a_dead_nodes_stream_that_cannot_be_continued_has_its_error_everywhere(instrumented, tmp_path, upstream):
    message = "The gateway stopped before this answer was finished."
    upstream.queue(STALLING)
    with cloud_gateway(tmp_path, at(upstream.url, "anthropic", name="only-here")) as first:
        Admin(first).seat("web-app", upstreams=["only-here"])
        with started(first) as live:
            live.read_until(b"Hello, ")
            first.process.kill()
    with instrumented(STALLING) as gateway:
        assert events_in(read(gateway, live.id).content)[-1]["error"]["message"] == message
        assert gateway.record(live.id)["status"] == 200
        check_all_say(gateway, live.id, "interrupted", message)
