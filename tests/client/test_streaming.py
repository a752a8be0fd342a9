"""Reading one answer, and leaving it."""

import asyncio
import json
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest
import trustme

import tailrace
from tailrace.simulator import Reply
from tailrace.types import ContentBlockDelta, InputJSONDelta, Tokens
from tests import fixtures
from tests.client.support import NOWHERE, Canned, ctrl_c_in_a_stalled_read, final_message, question
from tests.protocol.support import data_of, frames_of
from tests.support import frames
from tests.support.driver import PREFILL_MODEL
from tests.support.programs import wait_until
from tests.support.sockets import serving_in_thread

STALLED = Reply(body=frames.HELLO, fault="stall@3")


def left_early(api):
    (received,) = api.received
    return received.finished.wait(20) and received.disconnected


@pytest.mark.parametrize("name", fixtures.NAMES)
@pytest.mark.parametrize("fault", ["", "chunks=1", "gzip", "chunks=7,gzip"])
def test_the_events_are_those_that_were_sent_less_pings(make, api, name, fault):
    api.queue(Reply(body=fixtures.stream(name), fault=fault))
    with make.client().stream(**question()) as stream:
        events = [event.to_dict() for event in stream]
        assert stream.get_final_message().to_dict() == fixtures.message(name)
    assert events == [sent for sent in map(data_of, frames_of(fixtures.stream(name))) if sent["type"] != "ping"]


def test_text_comes_before_the_stream_ends_and_each_way_of_reading_goes_on_from_the_last(make, api):
    api.queue(STALLED)
    with make.client().stream(**question()) as stream:
        assert (stream.current_message_snapshot.content, stream.time_to_first_token) == ([], None)
        assert next(stream.text_stream) == "Hello, "
        assert (stream.current_message_snapshot.text, stream.attempts[0].ending) == ("Hello, ", None)
        assert stream.time_to_first_token > 0
        api.release()
        assert next(stream).delta.text == "世界"
        assert (stream.get_final_text(), list(stream)) == ("Hello, 世界", [])
    assert stream.request_id == stream.response.headers["request-id"] == stream.attempts[0].request_id
    assert (stream.usage, stream.attempts[0].ending, stream.approximate) == (Tokens(12, 5, 0, 0), "complete", False)


def test_the_snapshot_never_runs_ahead_of_the_events(make):
    with make.client(transport=Canned([frames.HELLO])).stream(**question()) as stream:
        seen = [(text, stream.current_message_snapshot.text) for text in stream.text_stream]
    assert seen == [("Hello, ", "Hello, "), ("世界", "Hello, 世界")]


def test_the_text_stream_adds_up_to_the_text_in_whole_characters(make):
    opening = [frames.start(content=[{"type": "text", "text": "A"}]), frames.open_block(1, type="text", text="B")]
    halves = [frames.text("@", 1).replace(b"@", half) for half in (rb"\ud83c", rb"\udf0a", rb"\ud83c")]
    body = [*opening, *halves, frames.close_block(1), frames.end(), frames.STOP]
    with make.client(transport=Canned(body)).stream(**question()) as stream:
        assert (list(stream.text_stream), stream.get_final_text()) == (["A", "B", "🌊", "\ufffd"], "AB🌊\ufffd")


def test_usage_in_the_middle_counts_every_delta_so_far(make):
    body = [frames.start(), frames.open_block(), *[frames.text("six")] * 10]
    with make.client(transport=Canned(body)).stream(**question()) as stream:
        counts = [next(stream.text_stream) and stream.usage.output_tokens for _ in range(4)]
        assert [next(stream.text_stream) for _ in range(3)] == ["six"] * 3
    assert (counts, stream.usage.output_tokens, stream.attempts[0].estimated) == ([2, 3, 4, 5], 8, True)


def test_another_thread_can_watch_the_usage(request):
    def watch():
        while not done.is_set():
            assert (stream.usage.output_tokens or 0) < 2 * len(words)

    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-6)
    words, done = [f"{number:04}" for number in range(9999)], threading.Event()
    canned = Canned([frames.start(), frames.open_block(), *map(frames.text, words)], [frames.HELLO])
    client = tailrace.Client(base_url=NOWHERE, http_client=httpx2.Client(transport=canned), retry_delay=0)
    with client.stream(**question(model=PREFILL_MODEL)) as stream, ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        try:
            stream.until_done()
        finally:
            done.set()
    assert (watching.exception(), canned.asked[1]["messages"][1]["content"]) == (None, "".join(words))
    assert stream.attempts[0].usage.output_tokens == 1 + len(words) * 4 // 3


def test_previews_follow_each_call_and_end_when_it_closes(make):
    calls = [frames.open_tool(0, "write", "toolu_1"), frames.open_tool(1, "read", "toolu_2")]
    calls += [frames.tool_input(*part) for part in [('{"a":"x', 0), ('{"b":[1,', 1), ('y"}', 0), ("2]}", 1)]]
    body = [frames.start(), *calls, frames.close_block(0), frames.close_block(1), frames.end("tool_use"), frames.STOP]
    client = make.client(transport=Canned(body, body))
    with client.stream(**question()) as stream:
        seen = [(one.name, one.id, one.value.for_display(), one.new_text) for one in stream.input_previews]
        with pytest.raises(ValueError, match="block 0 is not open"):
            stream.preview(0)
    assert seen == [
        ("write", "toolu_1", {"a": "x"}, [(("a",), "x")]),
        ("read", "toolu_2", {"b": [1]}, []),
        ("write", "toolu_1", {"a": "xy"}, [(("a",), "y")]),
        ("read", "toolu_2", {"b": [1, 2]}, []),
    ]
    with client.stream(**question()) as stream:
        next(event for event in stream if event == ContentBlockDelta(0, InputJSONDelta('y"}')))
        assert (stream.preview(0).new_text, stream.preview(0).new_text) == ([(("a",), "xy")], [])


def test_leaving_the_block_closes_the_connection_and_gives_no_message(make, api):
    api.queue(STALLED)
    seen = []
    with make.client(on_attempt=seen.append).stream(**question()) as stream:
        next(stream.text_stream)
    assert left_early(api)
    with pytest.raises(tailrace.IncompleteStream, match="closed before") as caught:
        stream.get_final_message()
    assert (caught.value.partial.text, [attempt.ending for attempt in seen]) == ("Hello, ", ["abandoned"])


def test_ctrl_c_closes_the_connection_even_if_it_is_caught_inside_the_block(api):
    api.queue(STALLED)
    with tailrace.Client(api_key="dummy", base_url=api.url) as client, client.stream(**question()) as stream:
        with ctrl_c_in_a_stalled_read(api), pytest.raises(KeyboardInterrupt):
            stream.until_done()
        assert left_early(api)
        with pytest.raises(tailrace.IncompleteStream):
            stream.get_final_message()


@pytest.mark.parametrize("fault", ["wait", "stall@3"])
@pytest.mark.parametrize("call", ["stream", "create"])
def test_cancelling_the_task_closes_the_connection(api, fault, call):
    async def read(client):
        if call == "create":
            await client.create(**question())
        else:
            await client.stream(**question()).until_done()

    async def main():
        async with tailrace.AsyncClient(api_key="dummy", base_url=api.url) as client:
            task = asyncio.create_task(read(client))
            await asyncio.to_thread(wait_until, lambda: api.stalled)
            task.cancel()
            await asyncio.wait([task])
            return task.cancelled(), await asyncio.to_thread(left_early, api)

    api.queue(Reply(fault=fault))
    assert asyncio.run(main()) == (True, True)


@pytest.mark.parametrize("authority", [None, trustme.CA()], ids=["http", "https"])
def test_another_thread_can_close_a_stream_that_is_being_read(authority):
    class Silent(BaseHTTPRequestHandler):
        def do_POST(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + frames.HELLO_CUT)
            self.rfile.read()
            left.set()

    left, trust = threading.Event(), ssl.create_default_context()
    if authority:
        authority.configure_trust(trust)
    with serving_in_thread(Silent, authority) as server, ThreadPoolExecutor() as pool:
        client = tailrace.Client(base_url=server.url, http_client=httpx2.Client(verify=trust), timeout=60)
        stream = client.stream(**question(recovery="continue"))
        reading = pool.submit(stream.get_final_message)
        wait_until(lambda: stream.time_to_first_token)
        stream.close()
        assert (type(reading.exception(20)), left.wait(20)) == (tailrace.IncompleteStream, True)
    assert [attempt.ending for attempt in stream.attempts] == ["abandoned"]


def test_another_task_can_close_a_stream_that_is_being_read(api):
    async def main():
        async with tailrace.AsyncClient(api_key="dummy", base_url=api.url, recovery="continue") as client:
            stream = client.stream(**question())
            reading = asyncio.create_task(stream.get_final_message())
            await asyncio.to_thread(wait_until, lambda: stream.time_to_first_token)
            await stream.close()
            await reading

    api.queue(STALLED)
    with pytest.raises(tailrace.IncompleteStream, match="closed before"):
        asyncio.run(main())
    assert left_early(api)


@pytest.mark.parametrize("fault", ["stall@7", "pings=0.01@7", "reset@7", "close@6"])
def test_a_whole_message_needs_no_proper_end_of_the_body(make, api, fault):
    api.queue(Reply(body=frames.HELLO, fault=fault))
    assert (final_message(make.client()).text, len(api.received)) == ("Hello, 世界", 1)


def test_streams_share_one_connection(make, long_linger):
    class Chunked(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            ports.append(self.client_address[1])
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(frames.HELLO), frames.HELLO))

    ports = []
    with serving_in_thread(Chunked) as server:
        client = make.client(server.url)
        assert [final_message(client).text for _ in range(3)] == ["Hello, 世界"] * 3
        client.close()
    assert len(set(ports)) == 1


def test_a_response_that_a_hook_has_read_is_still_streamed(api):
    http = httpx2.Client(event_hooks={"response": [httpx2.Response.read]})
    api.queue(Reply(body=frames.HELLO))
    assert final_message(tailrace.Client(api_key="dummy", base_url=api.url, http_client=http)).text == "Hello, 世界"


def test_create_and_count_tokens(make, api):
    api.queue(Reply(text="Hello", tool_calls=[("f", {"a": 1})]))
    client = make.client()
    message = client.create(**question())
    count = client.count_tokens(model="claude-sonnet-5-6", messages=question()["messages"])
    assert (message.text, message.content[1].input, message.stop_reason) == ("Hello", {"a": 1}, "tool_use")
    assert count.input_tokens == message.usage.input_tokens
    assert [(one.path, "stream" in json.loads(one.body)) for one in api.received] == [
        ("/v1/messages", False),
        ("/v1/messages/count_tokens", False),
    ]
