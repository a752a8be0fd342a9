"""Sends a resumable stream to one reader. Each reader has its own position, so a slow one holds up nobody."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from aiohttp import web
from msgspec.structs import replace

from tailrace.gateway.api.message_request import reader_accepts_rewind, reader_wants_replay
from tailrace.gateway.http.caller_connection import CallerConnection
from tailrace.gateway.http.request_ids import RECORD_ID
from tailrace.gateway.ledger.reads import Read, ReadEnding
from tailrace.gateway.relay.faults import database_is_down, store_failure_of, stream_is_lost
from tailrace.gateway.relay.services import Services
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.ids import new_id
from tailrace.gateway.streams.stream import Stream
from tailrace.protocol.gateway_headers import READER_HEADERS, REQUEST_ID, RESUMABLE, REWIND, position_among
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.events import PING

_SECONDS_AFTER_FAILURE = 0.25


def position_in(request: web.Request) -> int:
    """Return the id of the last event that the reader has, or 0."""
    try:
        return position_among(request.headers, request.query) or 0
    except ValueError as error:
        raise APIError.new(400, str(error)) from None


def stream_expired(settings: Settings) -> APIError:
    retention = settings.stream_retention
    return APIError.new(410, f"That stream has expired: this gateway keeps one for {retention:g} s.", "expired")


class _NodeIsLeaving(Exception):
    """The reader is to reconnect, and so reach another node."""


class StreamReader:
    def __init__(self, request: web.Request, stream: Stream, position: int, services: Services) -> None:
        request[RECORD_ID] = stream.row.id
        self._request, self._stream, self._position = request, stream, position
        self._streams, self._settings, self._reads = services.streams, services.settings, services.ledger.reads
        self._response = web.StreamResponse()
        self._loop = asyncio.get_running_loop()
        self._ping_at = self._loop.time() + self._settings.ping_interval
        self._change: asyncio.Future[None] | None = None
        self._ping_timer: asyncio.TimerHandle | None = None

    async def respond(self) -> web.StreamResponse:
        await self._check_position()
        self._check_rewind()
        if reader_wants_replay(self._request):
            self._position = 0
        stream, response = self._stream, self._response
        headers = {REQUEST_ID: stream.row.id, RESUMABLE: "true"}
        if self._is_at_the_end:
            return web.Response(status=204, headers=headers | {"Cache-Control": "no-store"})
        response.headers.update(headers | READER_HEADERS)
        self._streams.readers += 1
        read, ending = Read(stream.row.id, new_id("read"), datetime.now(UTC), self._position), ReadEnding.DROPPED
        self._reads.note(read)
        try:
            with suppress(ConnectionError), stream.being_read():
                await response.prepare(self._request)
                error = await self._send_events()
                ending = ReadEnding.UNAVAILABLE if error else ReadEnding.FINISHED
                # An error that only this connection meets is not part of the stream, so it has no id.
                await response.write_eof(error.as_event() if error else b"")
        except _NodeIsLeaving:
            ending = ReadEnding.NODE_STOPPED
            # Any event here would look like the answer's end. A client reconnects after a dropped connection.
            CallerConnection(self._request).drop()
        finally:
            self._streams.readers -= 1
            self._reads.note(replace(read, last_id=self._position, ended_at=datetime.now(UTC), ending=ending))
        return response

    @property
    def _is_at_the_end(self) -> bool:
        return bool(self._stream.outcome) and self._position == self._stream.last_id

    async def _check_position(self) -> None:
        stream, position = self._stream, self._position
        if self._streams.has_expired(stream.row):
            raise stream_expired(self._settings)
        if fault := store_failure_of(stream, self._streams):
            raise fault.error
        if position > stream.last_id and position > (last_id := await self._streams.last_stored_id(stream)):
            raise APIError.new(400, f"That stream has no event {position}; its last is {last_id}.")

    def _check_rewind(self) -> None:
        """A reader that ignored a rewind would show text twice. The log may get one at any time."""
        if self._stream.row.rewind and not reader_accepts_rewind(self._request):
            raise APIError.new(
                400,
                f"That stream was started with {REWIND}: true, so it may hold rewind events. "
                "A reader that handles them says so with the same header, or with ?rewind=true.",
            )

    async def _send_events(self) -> APIError | None:
        """Send the stream to its end, or return the error that prevents it."""
        stream, streams = self._stream, self._streams
        try:
            while not self._is_at_the_end:
                if self._position < stream.last_id and not stream.lost:
                    last_id, events = await self._read_events()
                    if not events:
                        return stream_expired(self._settings) if stream.outcome else stream_is_lost(streams).error
                    await self._send(events)
                    self._position = last_id
                elif fault := store_failure_of(stream, streams):
                    return fault.error
                elif stream.node_stopping:
                    raise _NodeIsLeaving
                elif self._loop.time() >= self._ping_at:
                    await self._send(PING)
                else:
                    # One timer serves many waits, so that each batch of events does not have to set one.
                    self._ping_timer = self._ping_timer or self._loop.call_at(self._ping_at, self._wake)
                    self._change = stream.next_change()
                    await self._change
        except StoreError as failure:
            return database_is_down(failure.store_name).error
        finally:
            if self._ping_timer:
                self._ping_timer.cancel()
        return None

    async def _read_events(self) -> tuple[int, bytes]:
        """If the store fails, keep trying for `lease_timeout`."""
        give_up_at = None
        while True:
            try:
                return await self._streams.read(self._stream, self._position)
            except StoreError:
                give_up_at = give_up_at or self._loop.time() + self._settings.lease_timeout
                if self._loop.time() >= give_up_at:
                    raise
            if self._loop.time() >= self._ping_at:
                await self._send(PING)
            await asyncio.sleep(_SECONDS_AFTER_FAILURE)

    async def _send(self, events: bytes) -> None:
        await self._response.write(events)
        self._ping_at = self._loop.time() + self._settings.ping_interval

    def _wake(self) -> None:
        self._ping_timer = None
        if self._change and not self._change.done():
            self._change.set_result(None)
