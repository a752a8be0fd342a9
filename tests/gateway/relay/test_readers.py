"""Readers that are slow, stuck or gone."""

import asyncio
import http.client
import json
from contextlib import ExitStack

import aiohttp
import psutil
import pytest

from tailrace.simulator import Reply, Simulator
from tests.conftest import shared_gateway
from tests.support.frames import HELLO, STOP, close_block, end, open_block, start, text
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.programs import TAILRACE, wait_until
from tests.support.sockets import post_by_hand

STREAMED = json.dumps(QUESTION | {"stream": True}).encode()
MEGABYTE = 1024 * 1024

dropping_gateway = shared_gateway(caller_timeout=1)


def long_stream(megabytes):
    return start() + open_block() + text("x" * 8000) * (megabytes * 128) + close_block() + end() + STOP


def newest_settled_record(gateway):
    return wait_until(lambda: (newest := gateway.records()[0])["outcome"] != "running" and newest)


def wait_until_held_back(received):
    counts = []
    wait_until(lambda: counts.append(received.events_sent) or (counts[-1] and counts[-30:] == [counts[-1]] * 30))


def test_a_slow_reader_holds_back_its_upstream_and_neither_clock_runs_meanwhile(tmp_path, upstream):
    stream = long_stream(64)
    # On a busy machine the simulator needs over a second to split this stream, before its first byte.
    with Gateway(tmp_path, upstream.url, idle_timeout=5, progress_timeout=5, recovery="off") as gateway:
        gateway.ask()
        process = psutil.Process(gateway.process.pid)
        memory = process.memory_info().rss
        upstream.queue(Reply(body=stream), Reply(fault="wait"))
        with gateway.open() as slow:
            wait_until_held_back(upstream.received[1])
            assert upstream.received[1].events_sent < 32 * 128
            assert process.memory_info().rss - memory < 8 * MEGABYTE
            # A stall that began later has been given up, so both clocks would have run out by now.
            assert gateway.ask().status == 504
            assert slow.finish().body == stream


def test_a_reader_that_reads_nothing_is_dropped(dropping_gateway, upstream):
    upstream.queue(Reply(body=long_stream(32)))
    with post_by_hand(dropping_gateway.url, dropping_gateway.headers, STREAMED):
        assert wait_until(lambda: upstream.received)[0].finished.wait(30)
        record = newest_settled_record(dropping_gateway)
    assert (record["outcome"], record["error"]["message"]) == (
        "abandoned",
        "The caller's connection took no data for 1 s (caller_timeout).",
    )


def test_a_reader_that_leaves_closes_the_upstream_and_is_billed_an_estimate(gateway, upstream):
    upstream.queue(Reply(body=start() + open_block() + text("x" * 300) + STOP, fault="stall@3"))
    with gateway.open() as live:
        live.read_until(b"x" * 300)
    record = gateway.record(live.id)
    assert (record["outcome"], record["estimated"], record["attempts"][0]["ending"]) == ("abandoned", True, "abandoned")
    assert (record["usage"]["input_tokens"], record["usage"]["output_tokens"]) == (12, 101)
    assert upstream.received[0].finished.wait(10)
    assert upstream.received[0].disconnected


@pytest.mark.parametrize("stream", [True, False])
def test_leaving_before_the_first_byte_saves_nothing(gateway, upstream, stream):
    upstream.queue(Reply(fault="wait"))
    body = json.dumps(QUESTION | {"stream": stream, "system": "x" * 4000}).encode()
    with post_by_hand(gateway.url, gateway.headers, body):
        wait_until(lambda: upstream.stalled)
    assert upstream.received[0].finished.wait(10)
    record = newest_settled_record(gateway)
    assert (record["outcome"], record["estimated"]) == ("abandoned", True)
    assert record["usage"]["input_tokens"] == -(-len(body) // 3)


def test_leaving_just_as_the_headers_go_out_is_no_mistake_of_ours(gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@1"))
    process = psutil.Process(gateway.process.pid)
    with ExitStack() as frozen, post_by_hand(gateway.url, gateway.headers, STREAMED):
        wait_until(lambda: upstream.stalled and [record["outcome"] for record in gateway.records()[:1]] == ["running"])
        # The gateway then learns of the first content and of the close in one turn of its loop.
        process.suspend()
        frozen.callback(process.resume)
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        upstream.release()
        assert upstream.received[0].finished.wait(10)
    newest_settled_record(gateway)
    assert (gateway.ask().status, "Traceback" in gateway.log) == (200, False)


def test_time_in_hidden_thinking_counts_as_output_up_to_max_tokens(gateway, upstream):
    upstream.queue(Reply(body=start() + open_block(type="thinking", thinking="", signature=""), fault="stall@2"))
    with gateway.open(max_tokens=10) as live:
        wait_until(lambda: gateway.record(live.id)["usage"]["output_tokens"] == 11)
    assert gateway.record(live.id)["usage"]["output_tokens"] == 11


def test_an_upload_that_stops_is_a_408(dropping_gateway, upstream):
    with post_by_hand(dropping_gateway.url, dropping_gateway.headers | {"content-length": 99}, b"{") as connection:
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert (response.status, json.load(response)["error"]["type"]) == (408, "timeout_error")
    assert upstream.received == []


async def abort_streams(gateway, count):
    async def abort_some(session):
        for _ in range(count // 20):
            async with session.post(f"{gateway.url}/v1/messages", data=STREAMED) as response:
                assert await response.content.readline() == b"event: message_start\n"
                response.close()

    async with asyncio.timeout(90), aiohttp.ClientSession(headers=gateway.headers) as session:
        await asyncio.gather(*(abort_some(session) for _ in range(20)))


def test_a_thousand_aborts_leave_nothing_behind(tmp_path):
    with Simulator(Reply(body=HELLO, fault="stall@3")) as upstream, Gateway(tmp_path, upstream.url) as gateway:
        process = psutil.Process(gateway.process.pid)

        def memory_at_rest_after(aborts):
            asyncio.run(abort_streams(gateway, aborts))
            wait_until(lambda: [socket.status for socket in process.net_connections()] == ["LISTEN"])
            return process.memory_info().rss

        def growth_in_a_round():
            memory.append(memory_at_rest_after(1000))
            return memory[-1] - memory[-2]

        memory = [memory_at_rest_after(200)]
        # A leak shows in every round. Caches that fill, or a backlog on a busy machine, add megabytes in a few.
        assert any(growth_in_a_round() < 2 * MEGABYTE for _ in range(5)), memory
        wait_until(lambda: upstream.stalled == 0)
        aborted = 200 + 1000 * (len(memory) - 1)
        wait_until(lambda: [record["outcome"] for record in gateway.records()] == ["abandoned"] * aborted)


def test_a_caller_that_leaves_during_its_upload_has_a_record_that_costs_nothing(gateway, upstream):
    with post_by_hand(gateway.url, gateway.headers | {"content-length": 99}, b"{"):
        wait_until(lambda: [record["outcome"] for record in gateway.records()[:1]] == ["running"])
    record = newest_settled_record(gateway)
    assert (record["outcome"], record["attempts"], record["usage"]["input_tokens"]) == ("abandoned", [], 0)


def test_streams_are_not_held_to_a_low_soft_limit_on_open_files(tmp_path, upstream):
    limited = ["sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh", *TAILRACE]
    with Gateway(tmp_path, upstream.url, command=limited) as gateway, ExitStack() as streams:
        upstream.queue(*[Reply(body=HELLO, fault="stall@3")] * 50)
        for _ in range(50):
            assert streams.enter_context(gateway.open()).read_until(b"Hello, ")
