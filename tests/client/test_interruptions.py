"""A read that is cancelled, interrupted or closed from elsewhere never passes for the end of an answer."""

import asyncio
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest

import tailrace
from tailrace.simulator import Reply
from tests.client.support import Canned, ctrl_c_in_a_stalled_read, question
from tests.support import frames
from tests.support.programs import wait_until
from tests.support.sockets import serving_in_thread

ACCOUNT = {"x-api-key": "dummy", "anthropic-version": "2023-06-01"}
STALLED = Reply(body=frames.HELLO, fault="stall@3")
READERS = {
    "events": lambda client, transport: client.stream(**question()),
    "text": lambda client, transport: client.stream(**question()).text_stream,
    "previews": lambda client, transport: client.stream(**question()).input_previews,
    "turns": lambda client, transport: client.tool_runner(**question(), tools=[]),
    "runner's text": lambda client, transport: client.tool_runner(**question(), tools=[]).text_stream,
    "body": lambda client, transport: transport(),
}


def raw_request(api):
    return httpx2.Request("POST", f"{api.url}/v1/messages", json=question(stream=True), headers=ACCOUNT)


def left_early(api):
    return api.received[0].finished.wait(20) and api.received[0].disconnected


@pytest.mark.parametrize("reader", READERS)
def test_every_read_after_a_cancelled_wait_raises(api, reader):
    async def main():
        async with (
            tailrace.AsyncClient(api_key="dummy", base_url=api.url) as client,
            tailrace.AsyncRecoveringTransport() as transport,
        ):
            body = reader == "body" and (await transport.handle_async_request(raw_request(api))).stream
            items = aiter(READERS[reader](client, lambda: body))

            async def read():
                async for _ in items:
                    pass

            reading = asyncio.create_task(read())
            await asyncio.to_thread(wait_until, lambda: api.stalled)
            reading.cancel()
            await asyncio.wait([reading])
            for _ in range(3):
                with pytest.raises(tailrace.IncompleteStream):
                    await anext(items)
            return reading.cancelled(), await asyncio.to_thread(left_early, api)

    api.queue(STALLED)
    assert asyncio.run(main()) == (True, True)


@pytest.mark.parametrize("reader", READERS)
def test_every_read_after_ctrl_c_raises(api, reader):
    api.queue(STALLED)
    with tailrace.Client(api_key="dummy", base_url=api.url) as client, tailrace.RecoveringTransport() as transport:
        items = iter(READERS[reader](client, lambda: transport.handle_request(raw_request(api)).stream))
        with ctrl_c_in_a_stalled_read(api), pytest.raises(KeyboardInterrupt):
            list(items)
        for _ in range(3):
            with pytest.raises(tailrace.IncompleteStream):
                next(items)
        assert left_early(api)


def test_a_loop_on_wait_for_learns_why_its_stream_has_closed(api):
    async def main():
        client = tailrace.AsyncClient(api_key="dummy", base_url=api.url)
        async with client, aclosing(client.stream(**question()).text_stream) as texts:
            assert await anext(texts) == "Hello, "
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(texts), 0.01)
            await anext(texts)

    api.queue(STALLED)
    with pytest.raises(tailrace.IncompleteStream, match="because CancelledError ended a read") as caught:
        asyncio.run(main())
    assert caught.value.partial.text == "Hello, "


def test_a_wait_that_is_cancelled_before_it_begins_loses_nothing(api):
    async def main():
        async with tailrace.AsyncClient(api_key="dummy", base_url=api.url) as client:
            texts = client.stream(**question()).text_stream
            first = await anext(texts)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(texts), 0)
            return [first, *[text async for text in texts]]

    api.queue(Reply(body=frames.HELLO))
    assert asyncio.run(main()) == ["Hello, ", "世界"]


@pytest.mark.parametrize(("between", "module"), [([frames.PING], "surrogates.py"), ([], "sync_driver.py")])
def test_ctrl_c_between_an_event_and_its_text_leaves_no_hole(between, module):
    def interrupt(frame, step, _):
        if step == "return" and frame.f_code.co_filename.endswith(module):
            raise KeyboardInterrupt
        return interrupt

    canned = Canned([*frames.HELLO_FRAMES[:3], *between, *frames.HELLO_FRAMES[3:]])
    client = tailrace.Client(api_key="dummy", http_client=httpx2.Client(transport=canned))
    texts, tracer = client.stream(**question()).text_stream, sys.gettrace()
    assert next(texts) == "Hello, "
    try:
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupt) or next(texts)
    finally:
        sys.settrace(tracer)
    with pytest.raises(tailrace.IncompleteStream):
        list(texts)


@pytest.mark.parametrize("reader", ["text", "turns", "runner's text"])
def test_an_iterator_that_has_raised_raises_again(make, api, reader):
    api.queue(Reply(body=frames.HELLO_CUT))
    items = iter(READERS[reader](make.client(recovery="safe"), None))
    for _ in range(3):
        with pytest.raises(tailrace.IncompleteStream):
            list(items)
    assert len(api.received) == 1


def test_a_runners_text_goes_on_from_where_it_stopped(make, api):
    api.queue(Reply(body=frames.HELLO))
    runner = make.client().tool_runner(**question(), tools=[])
    assert (next(runner.text_stream), list(runner.text_stream), list(runner)) == ("Hello, ", ["世界"], [])


@pytest.mark.parametrize("closed", ["stream", "runner", "client"])
@pytest.mark.parametrize("waiting_for", ["bytes", "headers", "a retry"])
def test_closing_from_elsewhere_ends_the_readers_wait(make, api, closed, waiting_for):
    replies = {"headers": Reply(fault="wait"), "a retry": Reply(status=529, headers={"retry-after": "50"})}
    api.queue(replies.get(waiting_for, STALLED))
    seen = []
    client = make.client(on_attempt=seen.append, timeout=50)
    reader = client.tool_runner(**question(), tools=[]) if closed == "runner" else client.stream(**question())
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(reader.until_done)
        wait_until(lambda: api.stalled or seen)
        (client if closed == "client" else reader).close()
        assert type(reading.exception(20)) is tailrace.IncompleteStream
    ending = "http_error" if waiting_for == "a retry" else "abandoned"
    assert ([one.ending for one in seen], len(api.received)) == ([ending], 1)
    assert waiting_for == "a retry" or left_early(api)


def test_no_reader_stays_blocked_when_many_threads_open_and_close_streams():
    class Silent(BaseHTTPRequestHandler):
        def do_POST(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + frames.HELLO_CUT)
            self.rfile.read()

    def open_and_close(number):
        with client.stream(**question()) as stream:
            if random.Random(number).random() < 0.5:
                next(stream.text_stream)
            reading = readers.submit(stream.until_done)
            wait_until(lambda: stream.time_to_first_token)
        return type(reading.exception(20))

    with serving_in_thread(Silent) as server, ThreadPoolExecutor(24) as readers, ThreadPoolExecutor(24) as closers:
        server.socket.listen(128)
        with tailrace.Client(api_key="dummy", base_url=server.url, timeout=30) as client:
            assert set(closers.map(open_and_close, range(400))) == {tailrace.IncompleteStream}
