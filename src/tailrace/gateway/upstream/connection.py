"""One request and its response on a connection to an upstream. llhttp (httptools) parses the response.

A general HTTP client wakes a task for each event of a stream, which costs more than all that we do with the event.
"""

import asyncio
from collections.abc import AsyncIterator, Callable

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from tailrace.gateway.upstream.errors import ConnectionLost, InvalidHTTP, NoResponse

_MAX_READ_AHEAD = 128 * 1024
_WRITE_SLICE, _SLICES_IN_A_TURN = 256 * 1024, 6
# llhttp has no limit of its own on headers and trailers.
_MAX_BYTES_OUTSIDE_BODY = 128 * 1024


def pause_reading(transport: asyncio.Transport) -> None:
    transport.pause_reading()
    # uvloop's TLS layer would read on, and discard what it holds when the upstream closes. This method, which only
    # TLS transports have and no manual lists, is the one way to stop it while it holds anything.
    if limit_tls_buffer := getattr(transport, "set_read_buffer_limits", None):
        limit_tls_buffer(high=1, low=0)


class UpstreamConnection(asyncio.Protocol):
    """It serves one request. `close` then gives the transport to `release` if it can carry another."""

    def __init__(self, transport: asyncio.Transport, release: Callable[[asyncio.Transport], None]) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        """The response's headers, with names in lower case."""
        self.chunk_consumer: Callable[[list[bytes]], None] | None = None
        """While this is set, it is called with the body's new chunks, and removes from the list those that it handles.

        The task in `read` is woken only if some are left, or the body ends. That also unsets the consumer.
        """
        self._transport, self._release = transport, release
        self._chunks: list[bytes] = []
        self._unsent, self._uploading = memoryview(b""), False
        self._unread_bytes = self._bytes_outside_body = 0
        self._received_any = self._complete = self._reusable = self._reading_paused = self._writing_paused = False
        self._error: type[ConnectionLost] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self.on_body = self._chunks.append
        self._parser = HttpResponseParser(self)
        # Sloppy servers need these, and aiohttp's client allows the same three. The danger in their name is request
        # smuggling, which needs a second parser to read the same bytes. We never forward a response's framing.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        transport.set_protocol(self)

    @property
    def is_fully_read(self) -> bool:
        return self._complete and not self._chunks

    @property
    def awaits_data(self) -> bool:
        """Whether `read` would have to wait."""
        return not (self._chunks or self._complete or self._error)

    async def send(self, head: bytes, body: bytes, upload: AsyncIterator[bytes] | None = None) -> None:
        """Returns once the response's headers have come. Raises ConnectionLost."""
        if self._transport.is_closing():
            raise NoResponse
        if len(body) > _WRITE_SLICE:
            self._unsent = memoryview(body)
            self._transport.write(head)
            self._send_more()
        else:
            self._transport.write(head + body)
        if upload:
            await self._send_upload(upload)
        while not self.status:
            await self._wait_for_data()

    async def read(self) -> bytes:
        """Returns what has come of the body, or nothing at its end. ConnectionLost is raised after the last byte."""
        while not (self._chunks or self._complete):
            await self._wait_for_data()
        data, self._unread_bytes = b"".join(self._chunks), 0
        self._chunks.clear()
        if self._reading_paused and not self._transport.is_closing():
            self._reading_paused = False
            self._transport.resume_reading()
        return data

    def close(self) -> None:
        """Before the body's end this closes the connection, which stops the generation."""
        # The parser holds our callbacks, which makes a reference cycle.
        del self._parser
        transport, self.chunk_consumer, self._error = self._transport, None, ConnectionLost
        if transport.is_closing():
            return
        if not self._complete or self._unsent or self._uploading or transport.get_write_buffer_size():
            # A graceful close of TLS would go on reading for 30 s from an upstream that only writes.
            transport.abort()
        elif self._reusable and not self._reading_paused:
            self._release(transport)
        else:
            transport.close()

    # The transport calls these.

    def data_received(self, data: bytes) -> None:
        if self._error:
            return
        chunks, self._received_any = self._chunks, True
        count_before = len(chunks)
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self._abort_as_invalid()
        if len(chunks) > count_before:
            self._bytes_outside_body = 0
            if self.chunk_consumer:
                self.chunk_consumer(chunks)
                if not (chunks or self._complete or self._error):
                    return
        else:
            self._bytes_outside_body += len(data)
            if self._bytes_outside_body > _MAX_BYTES_OUTSIDE_BODY:
                self._abort_as_invalid()
        self._unread_bytes += len(data)
        if chunks and self._unread_bytes > _MAX_READ_AHEAD and not (self._complete or self._error):
            self._pause_reading()
        self._wake_reader()

    def connection_lost(self, exc: Exception | None) -> None:
        framed = "content-length" in self.headers or "chunked" in self.headers.get("transfer-encoding", "").lower()
        # A body with neither a length nor chunks ends when the connection does.
        self._complete |= bool(self.status) and not (framed or exc or self._error)
        self._error = self._error or (ConnectionLost if self._received_any else NoResponse)
        self._wake_reader()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._send_more()
        if self._uploading:
            self._wake_reader()

    # The parser calls these, and `on_body`.

    def on_message_begin(self) -> None:
        if self.status:
            raise InvalidHTTP("a second response to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.strip().decode(errors="surrogateescape")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
        else:
            self.status, self._reusable = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = bool(self.status)

    def _pause_reading(self) -> None:
        self._reading_paused = True
        pause_reading(self._transport)

    async def _send_upload(self, upload: AsyncIterator[bytes]) -> None:
        """Take chunks only as fast as the upstream does, and stop if it answers early."""
        self._uploading = True
        async for chunk in upload:
            while self._writing_paused and not self.status:
                await self._wait_for_data()
            if self.status or self._transport.is_closing():
                return
            self._transport.write(chunk)
        self._uploading = False

    def _send_more(self) -> None:
        # A large body is written in slices, or TLS would keep a second copy of it.
        for _ in range(_SLICES_IN_A_TURN):
            if not self._unsent or self._writing_paused or self._transport.is_closing():
                return
            first, rest = self._unsent[:_WRITE_SLICE], self._unsent[_WRITE_SLICE:]
            # Even an empty view of the body would keep it in memory.
            self._unsent = rest or memoryview(b"")
            self._transport.write(first)
        # An upstream that reads as fast as we write must not keep other streams waiting.
        asyncio.get_running_loop().call_soon(self._send_more)

    def _abort_as_invalid(self) -> None:
        self._error = InvalidHTTP
        self._transport.abort()

    def _wait_for_data(self) -> asyncio.Future[None]:
        if self._error:
            raise self._error
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def _wake_reader(self) -> None:
        self.chunk_consumer = None
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
