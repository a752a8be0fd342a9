"""The limits on a caller's connection that no route can apply.

Left alone, aiohttp waits an hour for a request's headers, and for ever on a reader or after a malformed chunk.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from http import HTTPStatus
from typing import cast

from aiohttp import StreamReader, web
from aiohttp.typedefs import Handler

from tailrace.gateway.capacity.connections import Connection, Connections
from tailrace.gateway.http.addresses import without_prefix
from tailrace.gateway.http.caller_connection import CHECKS_PER_TIMEOUT, CallerTransport
from tailrace.gateway.http.invalid_requests import EnvelopeRequestHandler
from tailrace.gateway.http.request_ids import HEADER, new_error_id
from tailrace.gateway.http.second_parser import InvalidBody, SecondParser
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.hosting import Listen, listening
from tailrace.protocol.message.api_error import APIError

_CONNECTIONS = web.AppKey("connections", set["_GuardedConnection"])
_SECONDS_FOR_HANDSHAKE = 60
_SECONDS_BETWEEN_SEND_CHECKS = 0.25
_Count = Callable[[asyncio.Transport], Connection]


@asynccontextmanager
async def listening_with_limits(
    app: web.Application, configuration: Current[Configuration], counted: Connections, listen: Listen | None
) -> AsyncIterator[str]:
    """As `hosting.listening`, but with TLS, a cap on connections, and `caller_timeout`."""
    settings = configuration.now.settings
    prefix, serves_tls = settings.path_prefix, bool(configuration.now.certificate)
    connections: set[_GuardedConnection] = set()
    app[_CONNECTIONS] = connections

    async def wait_for_next_check() -> float:
        """Return the timeout. The sleeps are short, so that one which a reload has lowered counts at once."""
        waited = 0.0
        while (left := (seconds := configuration.now.settings.caller_timeout) / CHECKS_PER_TIMEOUT - waited) > 0:
            await asyncio.sleep(min(left, 1))
            waited += 1
        return seconds

    async def check_connections() -> None:
        # One timer serves them all, so that a request needs none of its own.
        while True:
            seconds = await wait_for_next_check()
            for connection in connections:
                # Each check is a callback of its own, so that an error in one cannot end this loop.
                asyncio.get_running_loop().call_soon(connection.check_timeouts, seconds)

    @cache
    def with_prefix_removed(server: web.Server) -> web.Server:
        if prefix:
            server.request_factory = without_prefix(prefix, app, server.request_factory)
        return server

    def new_connection(server: web.Server) -> asyncio.Protocol:
        guarded = partial(_GuardedConnection, with_prefix_removed(server), connections)
        if certificate := configuration.now.certificate if serves_tls else None:
            seconds = min(configuration.now.settings.caller_timeout, _SECONDS_FOR_HANDSHAKE)
            return _Handshake(certificate, seconds, counted, guarded)
        return guarded(counted.add)

    app.middlewares.insert(0, _track_request)
    async with listening(app, settings.host, settings.port, new_connection, listen=listen) as url:
        checking = asyncio.create_task(check_connections())
        try:
            yield url.replace("http", "https", 1) if serves_tls else url
        finally:
            checking.cancel()


def drop_callers(app: web.Application) -> int:
    """Break the connections whose requests are being answered, and return how many there were."""
    return sum(connection.drop_if_in_route() for connection in list(app[_CONNECTIONS]))


@web.middleware
async def _track_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.transport is None:
        return await handler(request)
    connection = cast(_GuardedConnection, request.transport.get_protocol())
    connection.request_began(request.content)
    try:
        return await handler(request)
    finally:
        connection.request_ended()


class _Handshake(asyncio.Protocol):
    """A listener with TLS shows a connection only after its handshake, so until then it could not be counted."""

    def __init__(
        self, tls: ssl.SSLContext, seconds: float, counted: Connections, new: Callable[[_Count], asyncio.Protocol]
    ) -> None:
        self._tls, self._seconds, self._counted, self._new = tls, seconds, counted, new
        self._early = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        plain, loop = cast(asyncio.Transport, transport), asyncio.get_running_loop()
        self._task = loop.create_task(self._start_tls(plain, self._counted.add(plain)))
        # uvloop reads once before the task runs, even if we pause it. This passes on what came, before the next read.
        loop.call_soon(loop.call_soon, self._pass_to_tls, plain)

    def data_received(self, data: bytes) -> None:
        self._early += data

    def _pass_to_tls(self, plain: asyncio.Transport) -> None:
        early, self._early = self._early, bytearray()
        while early and not plain.is_closing():
            tls = cast(asyncio.BufferedProtocol, plain.get_protocol())
            size = min(len(buffer := memoryview(tls.get_buffer(len(early)))), len(early))
            buffer[:size], early = early[:size], early[size:]
            tls.buffer_updated(size)

    async def _start_tls(self, plain: asyncio.Transport, connection: Connection) -> None:
        start_tls, secure = asyncio.get_running_loop().start_tls, None
        with suppress(OSError):
            if not plain.is_closing():
                secure = await start_tls(plain, self, self._tls, server_side=True, ssl_handshake_timeout=self._seconds)
        if secure is None or plain.is_closing():
            connection.close()
            return
        secure.set_protocol(protocol := self._new(lambda _: connection))
        protocol.connection_made(secure)
        if self._early:
            protocol.data_received(bytes(self._early))


class _GuardedConnection(asyncio.Protocol):
    """It stands between the socket and aiohttp's protocol, and forwards everything to that."""

    def __init__(self, server: web.Server, connections: set["_GuardedConnection"], count: _Count) -> None:
        self._connections, self._count = connections, count
        self._parser = SecondParser()
        self._aiohttp = EnvelopeRequestHandler(server, self._parser)
        self._in_route = False
        self._latest_body: StreamReader | None = None
        # This is None between requests, when a proxy may keep the connection for as long as it likes.
        self._checks_awaiting_headers: int | None = 0
        self._send_check: asyncio.TimerHandle | None = None

    def request_began(self, body: StreamReader) -> None:
        if self._send_check:
            self._send_check.cancel()
        self._in_route, self._latest_body, self._checks_awaiting_headers = True, body, None
        self._transport.counted.note_request()

    def request_ended(self) -> None:
        self._in_route = False
        # aiohttp has a task for each request, which goes on to write the response.
        cast(asyncio.Task[object], asyncio.current_task()).add_done_callback(self._rest_once_sent)

    def _rest_once_sent(self, _: object = None) -> None:
        if self._in_route or self._transport.is_closing():
            return
        if self._transport.get_write_buffer_size():
            # A transport does not say when its buffer is empty.
            self._send_check = asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_SEND_CHECKS, self._rest_once_sent)
        else:
            self._transport.counted.rest()

    def drop_if_in_route(self) -> bool:
        if self._in_route:
            self._transport.abort()
        return self._in_route

    def check_timeouts(self, seconds: float) -> None:
        transport = self._transport
        transport.drop_if_stuck()
        if self._checks_awaiting_headers is None or transport.is_closing() or transport.get_write_buffer_size():
            return
        self._checks_awaiting_headers += 1
        if self._checks_awaiting_headers > CHECKS_PER_TIMEOUT:
            message = f"The request's headers did not all come within {seconds:g} s (caller_timeout)."
            transport.write(_encode_response(APIError.new(408, message)))
            transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport = cast(asyncio.Transport, transport)
        self._transport = CallerTransport(transport, self._count(transport))
        self._connections.add(self)
        self._aiohttp.connection_made(cast(asyncio.Transport, self._transport))

    def data_received(self, data: bytes) -> None:
        if self._parser.is_in_endless_line:
            # aiohttp has found the line too long already, but both parsers would keep the rest of it in memory.
            return
        heads_read = self._parser.heads_read
        is_between_requests = not (self._in_route or self._parser.in_body or self._unfinished_body())
        if is_between_requests and self._checks_awaiting_headers is None and data.strip():
            self._checks_awaiting_headers = 0
        self._aiohttp.data_received(data)
        try:
            self._parser.feed(data)
        except InvalidBody:
            if self._in_route and (body := self._unfinished_body()):
                # aiohttp leaves the route waiting for the rest. Its manual gives no way to fail a body's reader.
                body.set_exception(web.RequestPayloadError())
        # Not every request reaches `request_began`: aiohttp itself refuses an unknown Expect header.
        if self._parser.heads_read > heads_read:
            self._checks_awaiting_headers = None
        elif self._checks_awaiting_headers is not None:
            self._transport.counted.note_unclaimed(len(data))

    def eof_received(self) -> None:
        self._aiohttp.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._transport.counted.note_closed()
        self._parser.close()
        self._aiohttp.connection_lost(exc)

    def pause_writing(self) -> None:
        self._aiohttp.pause_writing()

    def resume_writing(self) -> None:
        self._aiohttp.resume_writing()

    def _unfinished_body(self) -> StreamReader | None:
        """A body can outlast its route: after an early refusal, aiohttp reads and discards the rest."""
        return self._latest_body if self._latest_body and not self._latest_body.is_eof() else None


def _encode_response(error: APIError) -> bytes:
    """aiohttp can only answer a request that it has parsed."""
    status = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}"
    headers = f"Content-Type: application/json\r\nContent-Length: {len(error.body)}\r\nConnection: close"
    return f"{status}\r\n{HEADER}: {new_error_id(error.status)}\r\n{headers}\r\n\r\n".encode() + error.body
