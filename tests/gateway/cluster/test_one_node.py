"""Draining, restarting and a full disk, on SQLite."""

import resource
import signal
import sqlite3
from contextlib import closing

import pytest

import tailrace
from tailrace.simulator import Reply
from tests.support.frames import HELLO
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.resumable import RESUMABLE, read, started
from tests.support.programs import wait_until
from tests.support.sockets import free_port

STALLING = Reply(body=HELLO, fault="stall@3")
WORDS = " ".join(f"w{number}" for number in range(30))


def test_a_drain_lets_streams_finish_and_takes_no_new_ones(tmp_path, upstream):
    upstream.queue(STALLING)
    with Gateway(tmp_path, upstream.url, drain_timeout=100) as gateway, gateway.open() as live:
        assert gateway.http.get("/readyz").status_code == 200
        gateway.process.terminate()
        wait_until(lambda: gateway.http.get("/readyz").status_code == 503)
        refused = gateway.ask()
        assert (refused.status, refused.headers["x-should-retry"], gateway.http.get("/healthz").status_code) == (
            503,
            "true",
            200,
        )
        upstream.release()
        assert (live.read_until(b"message_stop"), gateway.process.wait(30)) == (HELLO, 0)
    assert [record["outcome"] for record in gateway.records()] == ["complete"]


def test_a_second_signal_ends_the_drain(tmp_path, upstream):
    upstream.queue(STALLING)
    with Gateway(tmp_path, upstream.url, drain_timeout=100) as gateway, gateway.open() as live:
        gateway.process.terminate()
        wait_until(lambda: gateway.http.get("/readyz").status_code == 503)
        gateway.process.terminate()
        assert (b"event: error" in live.read_until(b"shutting down"), gateway.process.wait(30)) == (True, 0)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_the_same_node_finishes_an_answer_after_its_restart_and_forgets_the_prompt(tmp_path, upstream, stop):
    def holds_the_prompt():
        return b"a private question" in gateway.stored_bytes()

    upstream.queue(Reply(text=WORDS, fault="stall@10"), Reply(text=WORDS))
    # The files are swept four times in each retention, and the client must be back before that is over.
    gateway = Gateway(tmp_path, upstream.url, port=free_port(), drain_timeout=0.1, stream_retention=8)
    question = QUESTION | {"model": "claude-haiku-4-5", "messages": [{"role": "user", "content": "a private question"}]}
    with gateway, tailrace.Client(api_key=gateway.key, base_url=gateway.url, resumable=True) as client:
        with client.stream(**question, end_user="ann", tags={"env": "prod"}) as stream:
            next(stream.text_stream)
            gateway.process.send_signal(stop)
            gateway.process.wait(30)
            assert ([record["outcome"] for record in gateway.records()], holds_the_prompt()) == (["running"], True)
            gateway.__exit__()
            gateway.__enter__()
            assert stream.get_final_text() == WORDS
        (record,) = gateway.records()
        assert (record["outcome"], record["end_user"], record["tags"]) == ("recovered", "ann", {"env": "prod"})
        wait_until(lambda: not holds_the_prompt())


def test_a_stream_that_nobody_has_read_for_long_is_not_paid_for_again(tmp_path, upstream):
    upstream.queue(STALLING)
    with Gateway(tmp_path, upstream.url) as gateway, started(gateway, mode="continue") as live:
        live.read_until(b"Hello, ")
        gateway.process.kill()
    with Gateway(tmp_path, upstream.url, unread_timeout=0.1) as later:
        wait_until(lambda: later.record(live.id)["outcome"] == "abandoned")
        assert (b"unread_timeout" in read(later, live.id).content, len(upstream.received)) == (True, 1)


def test_on_a_full_disk_plain_streams_go_on_and_it_heals(tmp_path, upstream):
    upstream.queue(STALLING)
    with Gateway(tmp_path, upstream.url) as gateway, gateway.open() as live:
        # The log is smaller than this, and the database's next page lies beyond it.
        before = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        upstream.release()
        assert live.finish().body == HELLO
        assert (gateway.ask().status, gateway.http.get("/readyz").json()) == (503, {"status": "database_down"})
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, before)
        wait_until(lambda: [record["outcome"] for record in gateway.records()] == ["complete"])
        wait_until(lambda: gateway.ask().status == 200)


def test_a_record_that_was_settled_just_before_the_crash_counts_once_against_the_budget(tmp_path, upstream):
    upstream.queue(Reply(text=WORDS, fault="stall@10"), Reply(text=WORDS))
    with Gateway(tmp_path, upstream.url) as gateway, gateway.open(headers=RESUMABLE, model="claude-haiku-4-5") as live:
        live.read_until(b"w3")
        gateway.process.kill()
        gateway.process.wait(30)
    # The crash came after this commit, and before that of the stream's last events.
    with closing(sqlite3.connect(gateway.database)) as database, database:
        assert database.execute("UPDATE requests SET outcome = 'complete', running_on = NULL").rowcount == 1
    with gateway:
        assert tailrace.assemble([read(gateway, live.id).content]).text == WORDS
        spent = gateway.http.get("/tailrace/v1/usage", headers=gateway.headers).json()["spent_usd"]
        assert spent == gateway.record(live.id)["cost_usd"]
