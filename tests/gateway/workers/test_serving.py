"""Two workers on SQLite and Valkey. The tests share them, since each worker is a new interpreter."""

import select
import signal
import socket
import sys
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from yarl import URL

from tailrace.simulator import Reply
from tests.gateway.cluster.support import TEXT, check, reading
from tests.gateway.workers.support import Workers
from tests.support.frames import HELLO
from tests.support.gateway.console import Visitor
from tests.support.gateway.telemetry import scrape
from tests.support.programs import wait_until

STALLING = Reply(body=HELLO, fault="stall@3")
SETTINGS = "# Nothing yet.\n"
# The supervisor leaves out a worker that is slow to answer, as any may be on a busy machine.
WITH_LONGER_WAITS = """
from tailrace.cli import main
from tailrace.gateway.server.workers import supervisor

supervisor._SECONDS_FOR_STATUS, supervisor._SECONDS_FOR_METRICS = 3, 20
main()
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, shared_simulator, valkey):
    ((home := tmp_path_factory.mktemp("workers")) / "tailrace.toml").write_text(SETTINGS)
    # No test may need a lease to run out.
    settings = {"lease_timeout": 600, "log_format": "json", "command": [sys.executable, "-c", WITH_LONGER_WAITS]}
    with Workers(home, shared_simulator.url, valkey, **settings) as gateway:
        yield gateway


def answered_by(gateway, answers):
    def found():
        workers = {line["request_id"]: line["worker"] for line in gateway.lines("request settled")}
        return [workers[one.record["id"]] for one in answers if one.record["id"] in workers]

    wait_until(lambda: len(found()) == len(answers))
    return found()


def ask_each(gateway, **options):
    """The second is sent straight after the first, with no look at its record between."""
    with gateway.open(**options) as first, gateway.open(**options) as second:
        answers = [first.finish(), second.finish()]
    assert sorted(answered_by(gateway, answers)) == [1, 2]
    return answers


def test_connections_are_spread_and_one_scrape_counts_them_all(gateway, upstream):
    before = scrape(gateway)
    upstream.queue(*[STALLING] * 6)
    with ExitStack() as stack:
        streams = [stack.enter_context(gateway.open()) for _ in range(6)]
        assert [scrape(gateway).total("tailrace_open_streams") for _ in range(2)] == [6, 6]
        wait_until(lambda: upstream.stalled == 6)
        upstream.release()
        answers = [live.finish() for live in streams]
    assert Counter(answered_by(gateway, answers)) == {1: 3, 2: 3}
    after = scrape(gateway)
    for name in ("tailrace_requests_total", "tailrace_request_duration_seconds_count"):
        assert after.total(name) - before.total(name) == 6
    assert [after.total(f"tailrace_{name}") for name in ("workers", "database_up", "draining")] == [2, 1, 0]
    assert (after.total("python_info"), 0 < after.total("tailrace_seat_share") <= 1) == (1, True)
    assert after.values_of("node") == {*{number: node for number, _, node in gateway.started()}.values()}
    assert len({(one.name, *one.labels.items()) for one in after.samples}) == len(after.samples)
    assert len(gateway.lines("is listening on")) == 1


def test_a_seats_limit_holds_across_the_workers(gateway, upstream):
    seat = gateway.admin.seat(concurrency=1)
    upstream.queue(STALLING)
    with seat.open() as running:
        with seat.open() as second, seat.open() as third:
            assert [second.finish().status, third.finish().status] == [429, 429]
        upstream.release()
        assert running.finish().status == 200


def test_every_worker_shows_the_newest_rate_limit_that_any_has_seen(gateway, upstream):
    reset = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    for remaining in (10, 40):
        figures = {"limit": "50", "remaining": str(remaining), "reset": reset}
        upstream.queue(Reply(headers={f"anthropic-ratelimit-requests-{name}": one for name, one in figures.items()}))
    ask_each(gateway)
    assert [scrape(gateway).total("tailrace_upstream_rate_limit_remaining") for _ in range(2)] == [40, 40]
    with Visitor(gateway.url) as one, Visitor(gateway.url) as other:
        for visitor in (one, other):
            visitor.sign_in(gateway.admin.headers["authorization"].split()[1])
            assert "has 40 of 50 requests" in visitor.says("now")


def test_a_reload_reaches_every_worker_or_none_and_is_reported_once(gateway, upstream):
    def models():
        ask_each(gateway, model="fast")
        return {request.json()["model"] for request in upstream.received[-2:]}

    file = gateway.home / "tailrace.toml"
    file.write_text('workers = 3\n[model_aliases]\nfast = "claude-haiku-4-5"')
    report = gateway.admin.call("POST", "reload")
    assert (report["changed"], models()) == (["model_aliases"], {"claude-haiku-4-5"})
    assert report["warnings"] == ["workers in the settings file has no effect, because --workers is set."]

    file.write_text('[model_aliases]\nfast = "claude-sonnet-5"')
    gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(gateway.lines("were reloaded")) == 2)
    assert models() == {"claude-sonnet-5"}

    file.write_text("max_attempts = 0")
    refusal = gateway.admin.send("POST", "reload")
    assert (refusal.status_code, "nothing was changed" in refusal.text) == (400, True)
    # A replacement takes the settings that are in force, and not what the file now says.
    with gateway.replacing(1, signal.SIGTERM):
        pass
    assert models() == {"claude-sonnet-5"}
    file.write_text(SETTINGS)

    metrics = scrape(gateway)
    assert [metrics.total("tailrace_reloads_total", result=one) for one in ("applied", "failed")] == [2, 1]
    assert metrics.total("tailrace_last_reload_failed") == 1
    reloads = [one["actor"] for one in gateway.admin.all("audit") if one["action"].startswith("settings.")]
    assert (len(reloads), reloads[1]) == (3, "SIGHUP")


def test_a_killed_worker_loses_no_stream_no_waiting_connection_and_no_count(gateway, upstream):
    ask_each(gateway)
    before = scrape(gateway)
    upstream.queue(*[Reply(text=TEXT, fault="stall@8")] * 4, *[Reply(text=TEXT)] * 2)
    # Connections that come together are not always shared equally.
    with reading(gateway.url, gateway.key, 4, in_turn=True) as readers, ExitStack() as stack:
        wait_until(lambda: upstream.stalled == 4 and all(len(reader.frames) > 2 for reader in readers))
        gateway.freeze(2)
        # One of these is passed to the worker that cannot take it.
        address = URL(gateway.url)
        waiting = [stack.enter_context(socket.create_connection((address.host, address.port), 30)) for _ in range(2)]
        for caller in waiting:
            caller.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        # Until the other worker has taken its own, the supervisor cannot tell which of them is slow.
        assert len(select.select(waiting, [], [], 30)[0]) == 1
        assert [gateway.http.get("/readyz").status_code for _ in range(2)] == [200, 200]
        with gateway.replacing(2):
            assert [caller.recv(12) for caller in waiting] == [b"HTTP/1.0 200"] * 2
            wait_until(lambda: sum(reader.ended for reader in readers) == 2)
            upstream.release()
    assert Counter(one["outcome"] for one in check(readers, gateway.admin)) == {"complete": 2, "recovered": 2}
    after = scrape(gateway)
    for one in before.samples:
        if one.name.endswith(("_total", "_count", "_bucket")):
            assert after.total(one.name, **one.labels) >= one.value, one
    grown = [
        after.total(name) - before.total(name) for name in ("tailrace_requests_total", "tailrace_worker_exits_total")
    ]
    assert grown == [4, 1]
    assert gateway.lines("worker 2 has stopped (signal 9")
    ask_each(gateway)
