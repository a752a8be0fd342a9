"""An upstream that costs next to nothing, so that the relay in front of it is what gets measured."""

import asyncio
import json
import socket
import sys
from functools import cache, partial
from typing import ClassVar, NamedTuple

import uvloop
from httptools import HttpRequestParser

from tests.support.frames import STOP, close_block, end, open_block, start, text

OTHER_EVENTS = 5
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nrequest-id: req_1\r\ntransfer-encoding: chunked\r\n\r\n"


class Answer(NamedTuple):
    events: int
    per_second: float = 0
    """With 0 they are written as fast as they can be."""
    wait: float = 0
    """Before the headers."""
    pause_after: int = 0
    """That many events are sent, and the rest once the next answer is chosen."""
    cached: int = 0
    """The tokens that it reports as read from the prompt cache."""


@cache
def frames_of(events, cached=0):
    deltas = events - OTHER_EVENTS
    opening = (
        start(usage={"input_tokens": 12, "output_tokens": 1, "cache_read_input_tokens": cached}) if cached else start()
    )
    return [opening, open_block(), *[text("twelve bytes")] * deltas, close_block(), end(output_tokens=deltas), STOP]


@cache
def _chunks_of(events, cached):
    return [b"%x\r\n%b\r\n" % (len(frame), frame) for frame in [*frames_of(events, cached), b""]]


class Connection(asyncio.Protocol):
    """A PUT chooses the answer to each POST from then on. A web framework here would use up the load's core."""

    answer = Answer(30)
    paused: ClassVar[list] = []

    def connection_made(self, transport):
        self._transport, self._parser, self._loop = transport, HttpRequestParser(self), asyncio.get_running_loop()
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # So that each write is sent at once, and not with the others at the end of the loop's turn.
        transport.set_write_buffer_limits(0)

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, body):
        self._body = body

    def on_message_complete(self):
        if self._parser.get_method() == b"PUT":
            Connection.answer = Answer(*json.loads(self._body))
            self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            while self.paused:
                self.paused.pop()()
        elif self.answer.wait:
            self._loop.call_later(self.answer.wait, self._begin)
        else:
            self._begin()

    def _begin(self):
        self._transport.write(_HEAD)
        self._send(self.answer, self._loop.time(), 0)

    def _send(self, answer, began, sent):
        chunks = _chunks_of(answer.events, answer.cached)
        while sent < len(chunks) and not self._transport.is_closing():
            self._transport.write(chunks[sent])
            sent += 1
            if sent == answer.pause_after:
                return self.paused.append(partial(self._send, answer, began, sent))
            if answer.per_second and sent < answer.events:
                return self._loop.call_at(began + sent / answer.per_second, self._send, answer, began, sent)
        return None


async def serve(port):
    await (await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=2048)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
