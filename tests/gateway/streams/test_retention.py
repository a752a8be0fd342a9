"""What is kept, for how long, and through what."""

import json
import signal
import socket
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx2
import psutil
import pytest

import tailrace
from tailrace.simulator import Reply, Simulator
from tests.support.frames import HELLO, HELLO_CUT
from tests.support.gateway.admin import Admin
from tests.support.gateway.budgets import metric
from tests.support.gateway.process import QUESTION, Gateway, database_locked, events_in
from tests.support.gateway.resumable import (
    RESUMABLE,
    cancel,
    counting,
    finished,
    following,
    numbered,
    read,
    refusal,
    started,
)
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand

STALLING = Reply(body=HELLO, fault="stall@3")
ONCE = {"idempotency-key": "once"}


def test_a_restart_keeps_finished_streams_and_ends_running_ones(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO), STALLING)
    with Gateway(tmp_path, upstream.url, recovery="safe", drain_timeout=0.1) as gateway:
        whole = finished(gateway, ONCE)
        with started(gateway) as live:
            live.read_until(b"Hello, ")
            gateway.process.send_signal(signal.SIGTERM)
            stopped = live.read_until(b'shutting down."}}\n\n')
        assert gateway.process.wait(20) == 0
    with gateway:
        assert read(gateway, whole.record["id"], 2).content == numbered(HELLO, 2)
        assert (finished(gateway, ONCE).body, len(upstream.received)) == (whole.body, 2)
        assert (read(gateway, live.id).content, read(gateway, live.id, 4).status_code) == (stopped, 204)


def test_after_kill_9_every_id_that_a_reader_saw_means_the_same(tmp_path, upstream):
    upstream.queue(Reply(body=counting(5000), pace=500))
    with Gateway(tmp_path, upstream.url, recovery="safe") as gateway, started(gateway) as live:
        live.read_until(b"id: 300\n")
        gateway.process.kill()
        with pytest.raises(httpx2.TransportError):
            live.read_until(b"message_stop")
    seen = tailrace.SSEDecoder().feed(live.body)
    with gateway:
        kept = read(gateway, live.id).content
        assert b"".join(frame.raw for frame in seen) + read(gateway, live.id, seen[-1].id).content == kept
        assert (gateway.record(live.id)["outcome"], cancel(gateway, live.id).json()["outcome"]) == ("interrupted",) * 2
        with closing(sqlite3.connect(gateway.database)) as database:
            assert database.execute("SELECT count(*) FROM batches").fetchone()[0] < len(seen) / 3
    assert tailrace.check_stream([kept]) == []
    assert events_in(kept)[-1]["error"]["message"] == "The gateway stopped before this answer was finished."


def test_a_second_process_leaves_a_running_stream_alone_until_its_gateway_dies(tmp_path, upstream):
    (tmp_path / "second").mkdir()
    upstream.queue(STALLING)
    with Gateway(tmp_path, upstream.url, recovery="safe") as first, started(first) as live:
        live.read_until(b"Hello, ")
        with Gateway(tmp_path / "second", upstream.url, data_dir=first.database.parent) as second:
            second.share_key_of(first)
            with following(second, live.id) as there:
                there.read_until(b"Hello, ")
                assert second.record(live.id)["outcome"] == "running"
                first.process.kill()
                body = there.finish().body
            assert (
                second.http.get(f"/tailrace/v1/requests/{live.id}", headers=first.headers).json()["outcome"]
                == "interrupted"
            )
    assert (body.startswith(numbered(HELLO_CUT)), events_in(body)[3]["type"]) == (True, "error")


def test_an_expired_stream_is_gone_from_the_disk_and_says_so(tmp_path, upstream):
    def age_ended_streams(by):
        with closing(sqlite3.connect(gateway.database)) as database, database:
            database.execute("UPDATE streams SET ended_at = datetime(ended_at, ?)", [f"-{by}"])

    upstream.queue(STALLING, Reply(body=counting(300, "a secret")))
    with Gateway(tmp_path, upstream.url, stream_retention=6) as gateway, started(gateway) as running:
        running.read_until(b"Hello, ")
        stream_id = finished(gateway, ONCE).record["id"]
        assert b"a secret" in gateway.stored_bytes()
        age_ended_streams("6 seconds")
        wait_until(lambda: b"a secret" not in gateway.stored_bytes())
        said = "That stream has expired: this gateway keeps one for 6 s."
        assert {refusal(read(gateway, stream_id, after)) for after in (0, 305)} == {(410, said)}
        assert (finished(gateway, ONCE).error, len(upstream.received)) == (("expired", said), 2)
        assert read(gateway, stream_id, key=gateway.new_key("stranger")["key"]).status_code == 404
        assert cancel(gateway, stream_id).json()["outcome"] == "complete"
        upstream.release()
        assert running.finish().body == read(gateway, running.id).content == numbered(HELLO)
        age_ended_streams("25 hours")
        assert finished(gateway, ONCE).record["id"] != stream_id


def test_a_reader_that_is_still_behind_when_its_stream_expires_gets_an_error(tmp_path, upstream):
    upstream.queue(Reply(body=counting(2000, "x" * 8000)))
    with Gateway(tmp_path, upstream.url, stream_retention=0.2) as gateway, started(gateway) as slow:
        wait_until(
            lambda: gateway.record(slow.id)["outcome"] == "complete" and b"x" * 100 not in gateway.stored_bytes()
        )
        assert slow.finish().error[0] == "expired"


@pytest.mark.parametrize("mode", ["off", "atomic"])
def test_a_stream_past_its_size_ends_in_an_error(tmp_path, upstream, mode):
    upstream.queue(Reply(body=counting(400), pace=2000))
    with Gateway(tmp_path, upstream.url, max_stream_size="16KB") as gateway:
        answer = finished(gateway, mode=mode)
    assert answer.error[1] == "The answer is over this gateway's limit of 16,384 bytes (max_stream_size)."
    assert (answer.record["outcome"], len(answer.body) < 18_000, len(upstream.received)) == ("interrupted", True, 1)


def test_a_full_store_refuses_new_streams_until_old_ones_expire(tmp_path, upstream):
    def full(answer):
        return answer.error[1] == "This gateway has no more room for resumable streams (max_stored_size)."

    large = counting(1, "x" * 60_000)
    upstream.queue(Reply(body=large))
    with Gateway(tmp_path, upstream.url, max_stored_size="64KB") as gateway:
        with started(gateway, ONCE) as first:
            assert first.finish().body == numbered(large)
        refused = finished(gateway)
        assert (refused.status, full(refused), len(upstream.received)) == (503, True, 1)
        assert finished(gateway, ONCE).body == numbered(large)
    with gateway:
        assert finished(gateway).status == 503
    with Gateway(tmp_path, upstream.url, max_stored_size="64KB", stream_retention=0.5) as gateway:
        wait_until(lambda: b"x" * 100 not in gateway.stored_bytes())
        # The room is counted again only after that.
        admin = Admin(gateway)
        wait_until(lambda: metric(admin, gateway, "capacity_used", cap="stored_streams") == 0)
        # The second never ends, or it could expire and make room for the first.
        upstream.queue(Reply(body=large, fault="wait"), Reply(body=large, fault="stall@3,stall@4"))
        with started(gateway) as late:
            wait_until(lambda: upstream.stalled)
            with started(gateway) as early:
                early.read_until(b"id: 3\n")
                upstream.release()
                assert full(late.finish())


def test_a_stream_that_nobody_reads_is_given_up(tmp_path, upstream):
    upstream.queue(STALLING, STALLING)
    with Gateway(tmp_path, upstream.url, unread_timeout=0.5) as gateway, started(gateway) as watched:
        watched.read_until(b"Hello, ")
        with started(gateway) as left:
            left.read_until(b"Hello, ")
        assert (upstream.received[1].finished.wait(20), upstream.received[1].disconnected) == (True, True)
        with following(gateway, left.id) as back:
            answer = back.finish()
        assert answer.error == ("abandoned", "Nobody read this answer for 0.5 s (unread_timeout).")
        assert [gateway.record(live.id)["outcome"] for live in (watched, left)] == ["running", "abandoned"]


def test_a_reader_that_reads_nothing_is_dropped_and_the_stream_is_not(tmp_path, upstream):
    upstream.queue(Reply(body=(stream := counting(2000, "x" * 8000))))
    (settings := tmp_path / "tailrace.toml").write_text("caller_timeout = 1")
    with Gateway(tmp_path, upstream.url) as gateway:
        with started(gateway) as stuck:
            wait_until(lambda: not connected(gateway, stuck))
        # On a busy machine, the next reader too can take nothing for a second.
        settings.write_text("caller_timeout = 300")
        assert Admin(gateway).call("POST", "reload")["changed"] == ["caller_timeout"]
        assert read(gateway, stuck.id).content == numbered(stream)


def connected(gateway, live):
    ports = [one.raddr.port for one in psutil.Process(gateway.process.pid).net_connections() if one.raddr]
    return live.socket.getsockname()[1] in ports


def test_a_hold_ends_with_no_reader(tmp_path, upstream):
    upstream.queue(STALLING)
    with Gateway(tmp_path, upstream.url, max_hold=0.3) as gateway:
        with started(gateway, mode="atomic") as live:
            pass
        wait_until(lambda: gateway.record(live.id)["first_token_ms"])
        upstream.release()
        assert read(gateway, live.id).content == numbered(HELLO)


def test_readers_get_nothing_that_is_not_stored_and_an_error_if_that_lasts(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3,stall@4"))
    with Gateway(tmp_path, upstream.url, lease_timeout=2) as gateway, started(gateway) as live:
        live.read_until(b"Hello, ")
        with database_locked(gateway):
            upstream.release()
            body = live.read_until(b'no answers."}}\n\n')
            assert (b"id: 4" in body, read(gateway, live.id).status_code) == (False, 503)
            assert upstream.received[0].finished.wait(20)
        rest = wait_until(lambda: (got := read(gateway, live.id, 3)).status_code == 200 and got.content)
    assert [event["type"] for event in events_in(rest)] == ["content_block_delta", "error"]


def test_writes_that_queue_for_a_locked_database_fail_together(gateway):
    def mint(_):
        terms = {"scope": "start", "models": ["m"], "max_tokens": 1}
        return gateway.http.post("/tailrace/v1/tokens", headers=gateway.headers, json=terms).status_code

    assert mint(0) == 200
    # One after the other they would outlast the client's timeout.
    with database_locked(gateway), ThreadPoolExecutor(20) as pool:
        assert set(pool.map(mint, range(20))) == {503}
    assert mint(0) == 200


def test_a_caller_that_left_before_it_had_the_id_is_not_answered(tmp_path):
    with Simulator(Reply(fault="wait")) as upstream, Gateway(tmp_path, upstream.url) as gateway:
        headers, body = gateway.headers | RESUMABLE, json.dumps(QUESTION | {"stream": True}).encode()
        with database_locked(gateway), post_by_hand(gateway.url, headers, body) as caller:
            # A later request has been through the same check of the key, so the first is waiting for the lock.
            assert read(gateway, "trq_0").status_code == 404
            caller.shutdown(socket.SHUT_WR)
            assert caller.recv(1) == b""
        wait_until(lambda: [record["outcome"] for record in gateway.records()] == ["abandoned"])


def test_a_traceparent_that_is_not_text_keeps_no_stream_from_being_stored(gateway, upstream):
    upstream.queue(Reply(body=HELLO))
    assert finished(gateway, {"traceparent": b"\xff"}).body == numbered(HELLO)


def test_a_mistake_of_ours_in_opening_a_stream_settles_its_record(tmp_path, upstream):
    broken = (
        "from tailrace.gateway.streams.log import StreamLog; del StreamLog.open; from tailrace.cli import main; main()"
    )
    with Gateway(tmp_path, upstream.url, command=[sys.executable, "-c", broken]) as gateway:
        assert finished(gateway).status == 500
        wait_until(lambda: [(record["outcome"], record["status"]) for record in gateway.records()] == [("failed", 500)])
        assert "AttributeError" in gateway.log
        (tmp_path / "stderr").write_text("")


def test_a_crash_between_the_record_and_the_last_events_does_not_leave_it_complete(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url) as gateway:
        stream_id = finished(gateway).record["id"]
    with closing(sqlite3.connect(gateway.database)) as database, database:
        database.execute("DELETE FROM batches")
        database.execute("UPDATE streams SET running_on = 'node-1', outcome = NULL, ended_at = NULL")
    with gateway:
        assert (gateway.record(stream_id)["outcome"], cancel(gateway, stream_id).json()["outcome"]) == (
            "interrupted",
        ) * 2


def test_stalled_readers_of_a_large_answer_take_little_memory(gateway, upstream):
    upstream.queue(Reply(body=counting(1500, "x" * 8000)))
    stream_id, process = finished(gateway, mode="atomic").record["id"], psutil.Process(gateway.process.pid)
    before = process.memory_info().rss
    with ExitStack() as stack:
        for reader in [stack.enter_context(following(gateway, stream_id)) for _ in range(20)]:
            reader.read_until(b"id: 1\n")
        assert process.memory_info().rss - before < 40 * 2**20
