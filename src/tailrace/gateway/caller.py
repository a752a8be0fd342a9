"""The response to one request: when its headers go out, and what keeps it alive."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from tailrace.gateway.faults import Fault, caller_left, database_is_down
from tailrace.gateway.responses import JSON_HEADERS, STREAM_HEADERS, error_headers
from tailrace.protocol.events import Ping, encode_event

_PING = encode_event(Ping())
_MAX_HELD = 64 * 1024


class Caller:
    """Every write is made of whole events, so a ping can never land inside one."""

    def __init__(
        self, request: web.Request, headers: dict[str, str], may_answer: Callable[[], Awaitable[bool]]
    ) -> None:
        self.response = web.StreamResponse()
        self.headers = headers
        """Sent with whichever response it turns out to be."""
        self.streaming = False
        """Whether a stream's headers are out, and with them status 200."""
        self._request = request
        self._may_answer = may_answer
        self._loop = asyncio.get_running_loop()
        self._held = bytearray()
        self._starting = asyncio.Lock()
        self._quiet_since = self._loop.time()
        self._ending = False
        self._ended = asyncio.Event()

    @property
    def gone(self) -> bool:
        transport = self._request.transport
        return transport is None or transport.is_closing()

    async def hold(self, events: bytes) -> None:
        """Send events that are not worth giving up the HTTP status for."""
        if self.streaming or len(self._held) + len(events) > _MAX_HELD:
            await self.send(events)
        else:
            self._held += events

    async def send(self, events: bytes) -> None:
        """Waits while the caller is behind."""
        try:
            if not self.streaming:
                await self._start()
            if not self._ending:
                self._quiet_since = self._loop.time()
                await self.response.write(events)
        except ConnectionError as error:
            raise caller_left() from error

    async def stop_pings(self) -> None:
        """After this, `streaming` no longer changes."""
        async with self._starting:
            self._ending = True

    async def end(self, last: bytes) -> None:
        """Send a stream's last event, or else a whole JSON body."""
        await self._end(200, JSON_HEADERS, last)

    async def fail(self, fault: Fault) -> None:
        await self._end(
            fault.error.status, error_headers(fault.error), fault.event if self.streaming else fault.error.body
        )

    async def attend(self, reading_timeout: float, ping_interval: float = math.inf) -> None:
        """Until the response has ended: ping when it is quiet, and raise a Fault if the caller stops reading."""
        backlog, stuck_since = (0, 0.0), self._loop.time()
        while True:
            now = self._loop.time()
            unsent = self._request.transport.get_write_buffer_size() if self._request.transport else 0
            if not unsent or backlog != (unsent, self._quiet_since):
                backlog, stuck_since = (unsent, self._quiet_since), now
            elif now - stuck_since >= reading_timeout:
                raise caller_left(f"The caller read nothing for {reading_timeout:g} s (caller_timeout).")
            until_ping = self._quiet_since + ping_interval - now
            if until_ping <= 0:
                until_ping = ping_interval
                if not unsent:
                    # The pump meets the same fault at its next write.
                    with suppress(Fault):
                        await self.send(_PING)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(until_ping, reading_timeout / 4)):
                    await self._ended.wait()
                    return

    def hang_up(self) -> None:
        """Drop the connection, unless the response has ended."""
        if not self._ended.is_set() and self._request.transport:
            self._request.transport.abort()

    async def _start(self) -> None:
        async with self._starting:
            if self.streaming or self._ending:
                return
            if not await self._may_answer():
                raise database_is_down()
            self.response.headers.update(self.headers | STREAM_HEADERS)
            await self.response.prepare(self._request)
            self.streaming = True
            await self.response.write(bytes(self._held))
            self._held.clear()

    async def _end(self, status: int, headers: dict[str, str], last: bytes) -> None:
        try:
            with suppress(ConnectionError):
                if not self.streaming:
                    self.response.set_status(status)
                    self.response.headers.update(self.headers | headers)
                    self.response.content_length = len(last)
                    await self.response.prepare(self._request)
                await self.response.write_eof(last)
        finally:
            self._ended.set()
