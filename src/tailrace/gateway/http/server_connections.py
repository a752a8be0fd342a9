"""The limits on a caller's connection that no route can apply.

Left alone, aiohttp waits an hour for a request's headers, and for ever on a reader or after a malformed chunk.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from http import HTTPStatus
from typing import cast

from aiohttp import StreamReader, web
from aiohttp.typedefs import Handler

from tailrace.gateway.http.addresses import without_prefix
from tailrace.gateway.http.caller_connection import CHECKS_PER_TIMEOUT, CallerTransport
from tailrace.gateway.http.certificate import listening_context
from tailrace.gateway.http.invalid_requests import EnvelopeRequestHandler
from tailrace.gateway.http.request_ids import HEADER, new_error_id
from tailrace.gateway.http.second_parser import InvalidBody, SecondParser
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.hosting import listening
from tailrace.protocol.message.api_error import APIError

_CONNECTIONS = web.AppKey("connections", set["_GuardedConnection"])


@asynccontextmanager
async def listening_with_limits(app: web.Application, configuration: Current[Configuration]) -> AsyncIterator[str]:
    """As `hosting.listening`, but a caller may keep us waiting only for `caller_timeout`."""
    settings = configuration.now.settings
    prefix = settings.path_prefix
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

    def new_connection(server: web.Server) -> _GuardedConnection:
        return _GuardedConnection(with_prefix_removed(server), connections)

    app.middlewares.insert(0, _track_request)
    tls = listening_context(lambda: configuration.now.certificate)
    async with listening(app, settings.host, settings.port, new_connection, tls) as url:
        checking = asyncio.create_task(check_connections())
        try:
            yield url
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


class _GuardedConnection(asyncio.Protocol):
    """It stands between the socket and aiohttp's protocol, and forwards everything to that."""

    def __init__(self, server: web.Server, connections: set["_GuardedConnection"]) -> None:
        self._connections = connections
        self._parser = SecondParser()
        self._aiohttp = EnvelopeRequestHandler(server, self._parser)
        self._in_route = False
        self._latest_body: StreamReader | None = None
        # This is None between requests, when a proxy may keep the connection for as long as it likes.
        self._checks_awaiting_headers: int | None = 0

    def request_began(self, body: StreamReader) -> None:
        self._in_route, self._latest_body, self._checks_awaiting_headers = True, body, None

    def request_ended(self) -> None:
        self._in_route = False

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
        self._transport = CallerTransport(cast(asyncio.Transport, transport))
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

    def eof_received(self) -> None:
        self._aiohttp.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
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
