"""A request that would be refused whatever its body holds is refused before that is read."""

import gzip
import http.client
import json
import secrets
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tailrace.protocol.wire.sse import BOM
from tailrace.simulator import Reply
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.cluster import nodes
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.resumable import RESUMABLE, numbered
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand

GZIP = {"content-encoding": "gzip"}
BODY = json.dumps(QUESTION | {"stream": True}).encode()
# After the signal, a node outwaits any pause of the one that has just admitted the same request.
PATIENT_AFTER_A_SIGNAL = """
import signal
from tailrace.cli import main
from tailrace.gateway.api import resumable
signal.signal(signal.SIGUSR1, lambda *_: setattr(resumable, "_SECONDS_TO_CLAIM", 20))
main()
"""


def answer_to_headers(gateway, headers):
    """The body that they announce is never sent."""
    with post_by_hand(gateway.url, headers) as caller:
        caller.settimeout(10)
        (response := http.client.HTTPResponse(caller)).begin()
        return response.status, response.headers, response.read()


def peak_memory(gateway):
    status = Path(f"/proc/{gateway.process.pid}/status")
    if not status.exists():
        pytest.skip("the peak of a process's memory is read from /proc")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024


@pytest.mark.parametrize(
    ("limits", "status"),
    [({"suspended": True}, 403), ({"budget_usd": 1}, 402), ({"concurrency": 1}, 429), ({"rpm": 1}, 429)],
)
def test_each_limit_refuses_an_unread_body_as_it_does_a_small_one(admin, upstream, limits, status):
    seat = admin.seat(**limits)
    with ExitStack() as running:
        if "concurrency" in limits:
            upstream.queue(Reply(fault="stall@3"))
            running.enter_context(seat.open())
        elif "suspended" not in limits:
            upstream.queue(costing("1"))
            seat.ask()
        small = seat.ask()
        assert (small.status, small.record["requested_model"]) == (status, QUESTION["model"])
        for more in (
            {"content-length": 1_000_000},
            GZIP | {"content-length": 100},
            RESUMABLE | {"content-length": 1_000_000, "idempotency-key": "new"},
        ):
            got, headers, body = answer_to_headers(admin.gateway, {"x-api-key": seat.key} | more)
            error, record = json.loads(body)["error"], seat.get(f"requests/{headers['tailrace-request-id']}")
            assert (got, error["details"], headers["x-should-retry"], "retry-after" in headers) == (
                status,
                json.loads(small.body)["error"]["details"],
                small.headers["x-should-retry"],
                status == 429,
            )
            assert error["message"].split("Try again")[0] == small.error[1].split("Try again")[0]
            assert (record["outcome"], record["status"], record["error"]["message"]) == (
                "failed",
                got,
                error["message"],
            )


@pytest.mark.parametrize(
    ("content", "encoding"),
    [(gzip.compress(BODY), GZIP), (gzip.compress(BOM + BODY), GZIP), ([BOM[:1], BOM[1:] + BODY[:9], BODY[9:]], {})],
    ids=["gzip", "gzip with a mark", "chunks"],
)
def test_a_repeat_finds_its_stream_all_the_same(admin, upstream, content, encoding):
    seat, once = admin.seat(rpm=1), RESUMABLE | {"idempotency-key": "once"}
    upstream.queue(Reply(body=HELLO))
    first = seat.ask(content=BODY, headers=once)
    again = seat.ask(content=content, headers=once | encoding)
    assert (again.body, again.record, len(admin.all("requests", seat=seat.name))) == (numbered(HELLO), first.record, 1)
    other, cut = gzip.compress(BODY + b" "), gzip.compress(BODY)[:-4]
    assert [seat.ask(content=body, headers=once | GZIP).status for body in (other, cut)] == [409, 400]


def test_a_suspended_seat_cannot_fill_the_memory_even_with_the_key_of_a_stream(tmp_path, upstream):
    bomb, once = gzip.compress(b" " * 60_000_000), RESUMABLE | {"idempotency-key": "once"}
    with Gateway(tmp_path, upstream.url) as gateway, ThreadPoolExecutor(6) as pool:
        seat = Admin(gateway).seat()
        seat.ask(headers=once)
        seat.change(suspended=True)
        calls = [("/v1/messages", {}), ("/v1/messages", once), ("/v1/messages/count_tokens", {})] * 2
        before = peak_memory(gateway)
        answers = pool.map(lambda call: seat.ask(call[0], content=bomb, headers=GZIP | call[1]), calls)
        assert [answer.status for answer in answers] == [403, 409, 403] * 2
        assert peak_memory(gateway) - before < 30_000_000


def test_a_draining_gateway_counts_no_tokens(tmp_path, upstream):
    upstream.queue(Reply(fault="stall@3"))
    with Gateway(tmp_path, upstream.url, drain_timeout=100) as gateway:
        with gateway.open():
            gateway.process.terminate()
            wait_until(lambda: gateway.http.get("/readyz").status_code == 503)
            refused = gateway.ask("/v1/messages/count_tokens")
            assert (refused.status, refused.headers["x-should-retry"], len(upstream.received)) == (503, "true", 1)
        gateway.process.wait(30)


def test_the_limit_and_the_repeat_may_be_on_different_nodes(tmp_path, upstream, valkey):
    command = [sys.executable, "-c", PATIENT_AFTER_A_SIGNAL]
    with nodes(tmp_path, upstream.url, command=command, redis_url=valkey.url) as both, ThreadPoolExecutor(4) as pool:
        key = {"x-api-key": Admin(both[0]).seat(concurrency=1).key}
        upstream.queue(Reply(fault="stall@3"))
        with both[0].open(headers=key) as live:
            assert answer_to_headers(both[1], key | {"content-length": 1_000_000})[0] == 429
            # The other node may be storing a request with this key, which takes longer the larger it is.
            began, large = time.monotonic(), RESUMABLE | {"idempotency-key": "new", "content-length": 5_000_000}
            assert (answer_to_headers(both[1], key | large)[0], time.monotonic() - began >= 1) == (429, True)
            upstream.release()
            live.finish()
        assert both[1].ask(content=gzip.compress(BODY), headers=key | GZIP).status == 200
        for node in both:
            node.process.send_signal(signal.SIGUSR1)
        for limited in (key, {"x-api-key": both[0].key}):
            once = limited | RESUMABLE | {"idempotency-key": secrets.token_hex()}
            twins = list(pool.map(lambda node, once=once: node.ask(headers=once), both * 2))
            assert len({(twin.status, twin.headers["tailrace-request-id"]) for twin in twins}) == 1
        assert [record["outcome"] for record in both[0].records() if record["resumable"]] == ["complete"] * 2
