import asyncio
import select
import socket
import sys
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from types import SimpleNamespace
from urllib.parse import urlsplit

import anthropic
import httpx2
import psutil
import pytest
from aiohttp import web

from tailrace.gateway.capacity.node import Capacity
from tailrace.gateway.http.caller_connection import counted_connection_of
from tailrace.gateway.http.server_connections import listening_with_limits
from tailrace.gateway.settings.schema import Settings
from tailrace.hosting import listening, new_event_loop
from tailrace.simulator import Reply
from tests.gateway.capacity.support import Crowded, answer_on, is_closed
from tests.support import forks
from tests.support.frames import HELLO
from tests.support.gateway.process import QUESTION
from tests.support.gateway.resumable import RESUMABLE, cancel, read
from tests.support.isolation import environment
from tests.support.programs import frozen, limit_descriptors, wait_until

SLOW = {"content-length": 1000}
HEALTH_CHECK = b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n"
COUNTING_EVERY = """
from tailrace.cli import main
from tailrace.gateway.capacity import connections

connections._SECONDS_BETWEEN_COUNTS = {}
main()
"""
COUNTING_WITH_NONE_LEFT = """
import resource
from tailrace.file_limit import has_descriptors_to_spare

before = has_descriptors_to_spare()
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
print(before, has_descriptors_to_spare())
"""
with_rlimit = pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="limits another process's descriptors")


def fill(node, stack, seat, count):
    before = node.used("connections")
    held = [stack.enter_context(node.begin(seat, SLOW)) for _ in range(count)]
    wait_until(lambda: node.used("connections") == before + count)
    return held


def on_a_new_connection(node, path, headers=None):
    return httpx2.get(node.url + path, headers=headers, trust_env=False).status_code


def test_a_seat_at_its_share_is_refused_and_can_still_cancel_while_others_are_served(node, upstream):
    node.reload("max_connections = 50")
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    before = node.refusals("connections", node.greedy, "seat")
    with ExitStack() as stack, node.greedy.open(headers=RESUMABLE) as running:
        fill(node, stack, node.greedy, 35)
        with node.begin(node.greedy, SLOW) as one_more:
            assert answer_on(one_more) == (429, "seat_connections_limit", "2")
        assert read(node, running.id, key=node.greedy.key).status_code == 429
        assert node.used("connections", seat="greedy") == 36
        assert node.refusals("connections", node.greedy, "seat") == before + 2
        assert node.modest.ask().record["outcome"] == "complete"
        assert cancel(node, running.id, node.greedy.key).json()["outcome"] == "cancelled"


def test_the_official_sdk_waits_and_tries_again(node):
    def make_room(response):
        statuses.append(response.status_code)
        stack.close()

    node.reload("max_connections = 10")
    statuses, http = [], httpx2.Client(trust_env=False, event_hooks={"response": [make_room]})
    with ExitStack() as stack, anthropic.Anthropic(base_url=node.url, api_key=node.greedy.key, http_client=http) as sdk:
        fill(node, stack, node.greedy, 7)
        assert sdk.messages.create(**QUESTION).stop_reason == "end_turn"
    assert statuses == [429, 200]


@pytest.mark.parametrize("sends", [b"", b"POST /v1/mess", HEALTH_CHECK])
def test_idle_connections_make_way_and_a_running_stream_is_left_alone(node, upstream, sends):
    node.reload("max_connections = 50")
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    before = node.metric("closed_idle_connections_total")
    with ExitStack() as stack, node.modest.open() as running:
        between_requests = stack.enter_context(node.begin(node.modest, {"content-length": 0}))
        assert answer_on(between_requests)[0] == 400
        for _ in range(120):
            stack.enter_context(node.connect()).sendall(sends)
        assert on_a_new_connection(node, "/readyz") == on_a_new_connection(node, "/metrics", node.admin.headers) == 200
        assert node.metric("connections") <= 50 < node.metric("closed_idle_connections_total") - before
        assert node.modest.ask().record["outcome"] == "complete"
        assert select.select([between_requests], [], [], 0)[0] == []
        upstream.release()
        assert running.finish().body == HELLO


def test_a_burst_of_connections_is_accepted_in_a_few_turns_of_the_event_loop():
    async def accepted_of(count):
        accepted = []
        async with listening(web.Application(), "127.0.0.1", 0, lambda server: accepted.append(1) or server()) as url:
            with ExitStack() as stack:
                for _ in range(count):
                    stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
                for _ in range(20):
                    await asyncio.sleep(0)
                return len(accepted)

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        assert runner.run(accepted_of(100)) == 100


def test_unfinished_headers_cannot_fill_the_memory(node):
    head = b"GET / HTTP/1.1\r\n" + b"x: %b\r\n" % (b"x" * 8000) * 120
    with ExitStack() as stack:
        held = [stack.enter_context(node.connect()) for _ in range(40)]
        for connection in held:
            with suppress(ConnectionError):
                connection.sendall(head)
        wait_until(lambda: len(select.select(held, [], [], 0)[0]) == 6)
        assert all(map(is_closed, select.select(held, [], [], 0)[0]))


@with_rlimit
@pytest.mark.parametrize("seconds_between_counts", [0, 600])
def test_idle_connections_make_way_when_descriptors_run_short(tmp_path, upstream, seconds_between_counts):
    command = [sys.executable, "-c", COUNTING_EVERY.format(seconds_between_counts)]
    with Crowded(tmp_path, upstream.url, command=command) as node, ExitStack() as stack:
        seat, process = node.admin.seat(), psutil.Process(node.process.pid)
        limit_descriptors(process, process.num_fds() + 150)
        for _ in range(30):
            # A node that has paused finds them all at once.
            with frozen(node.process):
                for _ in range(10):
                    stack.enter_context(node.connect())
                (check := node.connect()).sendall(HEALTH_CHECK)
            with check:
                assert answer_on(check)[0] == 200
        assert seat.ask().record["outcome"] == "complete"


@with_rlimit
def test_no_connection_makes_way_once_descriptors_are_no_longer_short(tmp_path, upstream):
    def closes_none():
        before = node.metric("closed_idle_connections_total")
        stack.enter_context(node.connect())
        assert on_a_new_connection(node, "/healthz") == 200
        return node.metric("closed_idle_connections_total") == before

    with Crowded(tmp_path, upstream.url, "caller_timeout = 300") as node, ExitStack() as stack:
        seat, process = node.admin.seat(), psutil.Process(node.process.pid)
        oldest, *_ = [stack.enter_context(node.connect()) for _ in range(100)]
        assert closes_none()
        usual = limit_descriptors(process, process.num_fds() + 8)
        # This one finds them short, and stays open.
        stack.enter_context(node.begin(seat, SLOW))
        assert is_closed(oldest)
        limit_descriptors(process, usual)
        wait_until(closes_none)


@with_rlimit
def test_a_shortage_that_has_passed_closes_nothing_at_a_later_peak(tmp_path, upstream):
    def connect(stack, count):
        held = [stack.enter_context(node.connect()) for _ in range(count)]
        assert on_a_new_connection(node, "/healthz") == 200
        return held

    command = [sys.executable, "-c", COUNTING_EVERY.format(0)]
    with Crowded(tmp_path, upstream.url, "caller_timeout = 300", command=command) as node:
        process = psutil.Process(node.process.pid)
        with ExitStack() as first_peak:
            oldest, *_ = connect(first_peak, 200)
            limit_descriptors(process, (in_use := process.num_fds()) + 15)
            connect(first_peak, 5)
            assert is_closed(oldest)
        wait_until(lambda: node.metric("connections") < 10)
        assert on_a_new_connection(node, "/healthz") == 200
        before = node.metric("closed_idle_connections_total")
        # The next peak is too high to end a shortage, and too low to start one.
        limit_descriptors(process, int(in_use / 0.81))
        with ExitStack() as second_peak:
            connect(second_peak, 205)
            assert node.metric("closed_idle_connections_total") == before


@with_rlimit
def test_a_count_that_finds_no_descriptor_for_itself_ends_no_shortage(tmp_path):
    done = forks.run([sys.executable, "-c", COUNTING_WITH_NONE_LEFT], cwd=tmp_path, env=environment(tmp_path))
    assert (done.stdout, done.stderr) == ("True False\n", "")


def test_a_lone_seat_may_take_the_whole_node_and_the_operator_still_gets_in(tmp_path, upstream):
    with Crowded(tmp_path, upstream.url, "max_connections = 20\nmax_bodies_size = 18000") as node, ExitStack() as stack:
        fill(node, stack, seat := node.admin.seat(), 18)
        with node.begin(seat, SLOW) as one_more:
            assert answer_on(one_more) == (503, "node_connections_limit", "2")
        assert (node.used("bodies"), node.refusals("connections", seat, "node")) == (18_000, 1)
        assert on_a_new_connection(node, "/tailrace/admin/seats", node.admin.headers) == 200


def test_a_connection_is_busy_until_a_slow_reader_has_its_whole_response():
    async def answer(request):
        counted_connection_of(request).take_for(1)
        return web.Response(body=body)

    def read_slowly(address, counted):
        with ExitStack() as stack:
            slow = stack.enter_context(socket.create_connection(address, 20))
            slow.sendall(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n")
            (response := HTTPResponse(slow)).begin()
            for _ in range(40):
                other = stack.enter_context(socket.create_connection(address, 20))
                other.sendall(b"HEAD / HTTP/1.1\r\nhost: x\r\n\r\n")
                assert other.recv(1000).startswith(b"HTTP/1.1 200")
            assert (counted.closed_for_room > 0, len(response.read())) == (True, len(body))
            wait_until(lambda: counted.of_seats.total == 0)

    async def run():
        settings = Settings(host="127.0.0.1", port=0, max_connections=10)
        configuration = SimpleNamespace(now=SimpleNamespace(settings=settings, certificate=None))
        (app := web.Application()).router.add_get("/", answer)
        async with listening_with_limits(
            app, configuration, counted := Capacity(configuration).connections, None
        ) as url:
            await asyncio.to_thread(read_slowly, ("127.0.0.1", urlsplit(url).port), counted)

    body = b"x" * 20_000_000
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(run())
