"""The sink of a plain request: the caller's own HTTP response, with the pings that keep it alive."""

import asyncio
from contextlib import suppress

from aiohttp import web

from tailrace.gateway.http.caller_connection import CallerConnection
from tailrace.gateway.http.responses import JSON_HEADERS
from tailrace.gateway.relay.accounting import RequestAccounting
from tailrace.gateway.relay.faults import caller_left
from tailrace.gateway.relay.sink import Sink
from tailrace.gateway.settings.schema import Settings
from tailrace.platforms.headers import headers_for_caller
from tailrace.protocol.gateway_headers import REQUEST_ID, STREAM_HEADERS
from tailrace.protocol.message.events import PING, bytes_of
from tailrace.recovery.fault import Fault
from tailrace.recovery.machine import Recovery


class _EventStream(web.StreamResponse):
    # The headers then go out in one write with the first events. Should aiohttp drop this flag, they take two.
    _send_headers_immediately = False


class ResponseSink(Sink):
    """The relay's task writes events and the handler's task writes pings. Each write is made of whole events."""

    def __init__(
        self, request: web.Request, settings: Settings, recovery: Recovery, accounting: RequestAccounting
    ) -> None:
        super().__init__(recovery, accounting)
        self._request, self._settings, self._connection = request, settings, CallerConnection(request)
        self._response: web.StreamResponse = _EventStream()
        self._loop = asyncio.get_running_loop()
        self._sending_headers = asyncio.Lock()
        self._quiet_since = self._loop.time() - self._record.age
        self._finishing = self._finished = False
        self._wake = asyncio.Event()
        """It wakes the handler's task, when a timer is due or the response has ended."""

    async def respond(self) -> web.StreamResponse:
        """Wait in the handler's task until the response has ended. aiohttp cancels this when the caller leaves."""
        try:
            with self._connection.when_stuck(self._note_stuck):
                if self._recovery.attempt.body.stream:
                    await self._keep_alive(self._settings.ping_interval)
                if not self._finished:
                    await self._wake.wait()
        except BaseException:
            self._interrupt(caller_left())
            if not self._finished:
                self._connection.drop()
            raise
        return self._response

    def caller_has_left(self) -> bool:
        return self._connection.gone

    async def flush(self, ping: bytes = b"") -> None:
        try:
            if not self.headers_sent:
                await self._send_stream_headers()
            if not self._finishing:
                self._quiet_since = self._loop.time()
                await self._response.write(bytes_of(self._take_events()) + ping)
        except ConnectionError as error:
            raise caller_left() from error

    def can_write_now(self) -> bool:
        return self._connection.is_clear()

    def write_deltas(self, frames: bytes, now: float) -> None:
        self._quiet_since = now
        self._connection.write(frames)

    async def finish(self, fault: Fault | None, document: bytes | None) -> None:
        self._finishing = True
        # A ping may be sending the headers just now, and that decides the status.
        async with self._sending_headers:
            events = bytes_of(self._take_events())
        await self._accounting.settle(fault, headers_sent=self.headers_sent)
        self._accounting.report()
        if fault and self.headers_sent:
            await self._end(200, STREAM_HEADERS, events + fault.error.as_event(fault.retry_after))
        elif fault:
            self._upstream_headers = fault.headers
            await self._end_with_document(fault.error.status, fault.error.body)
        elif document is None:
            await self._end(200, STREAM_HEADERS, events)
        else:
            await self._end_with_document(200, document)

    def _note_stuck(self) -> None:
        timeout = self._settings.caller_timeout
        self._interrupt(caller_left(f"The caller's connection took no data for {timeout:g} s (caller_timeout)."))

    async def _keep_alive(self, ping_interval: float) -> None:
        """Ping while the stream is quiet, and send held events whose time is up."""
        while not self._finishing:
            now = self._loop.time()
            wake_at = self._recovery.tick(now)
            ping_is_due = now >= self._quiet_since + ping_interval
            if self._recovery.has_output or (ping_is_due and self._may_ping):
                # The relay meets the same fault at its next write.
                with suppress(Fault):
                    await self.flush(PING if ping_is_due else b"")
            if ping_is_due:
                self._quiet_since = max(self._quiet_since, now)
            timer = self._loop.call_at(min(wake_at, self._quiet_since + ping_interval), self._wake.set)
            try:
                await self._wake.wait()
            finally:
                timer.cancel()
            self._wake.clear()

    @property
    def _may_ping(self) -> bool:
        return not self._connection.unsent and (self.headers_sent or not self._recovery.must_delay_headers)

    async def _send_stream_headers(self) -> None:
        async with self._sending_headers:
            if self._connection.gone:
                raise caller_left()
            if not (self.headers_sent or self._finishing):
                await self._send_headers(200, STREAM_HEADERS)
                self._start_streaming()

    async def _send_headers(self, status: int, headers: dict[str, str]) -> None:
        self._response.set_status(status)
        self._response.headers.update(
            {REQUEST_ID: self._record.id, **headers_for_caller(self._upstream_headers), **headers}
        )
        await self._response.prepare(self._request)

    async def _end_with_document(self, status: int, document: bytes) -> None:
        self._response = web.StreamResponse()
        self._response.content_length = len(document)
        await self._end(status, JSON_HEADERS, document)

    async def _end(self, status: int, headers: dict[str, str], last_bytes: bytes) -> None:
        try:
            with suppress(ConnectionError):
                if not self.headers_sent:
                    await self._send_headers(status, headers)
                await self._response.write_eof(last_bytes)
        finally:
            self._finished = True
            self._wake.set()
