"""Carrying one upstream stream to the caller, event by event."""

import asyncio
from contextlib import suppress

from tailrace.gateway.caller import Caller
from tailrace.gateway.faults import Fault
from tailrace.gateway.upstream import UpstreamResponse
from tailrace.gateway.watchdog import Watchdog
from tailrace.ledger.entry import Entry
from tailrace.ledger.meter import Meter
from tailrace.ledger.record import Ending
from tailrace.protocol.api_error import APIError
from tailrace.protocol.errors import IncompleteStream, StreamError
from tailrace.protocol.events import ContentBlockDelta, ErrorEvent, MessageStart, MessageStop, Ping, UnknownEvent
from tailrace.protocol.reader import EventReader
from tailrace.protocol.sse import SSEDecoder

# Seeing the body's end lets the connection be used again, and shows what trails the message.
_SECONDS_TO_LINGER = 0.25


class StreamRelay:
    """Keeps the last event back, so that the record can be settled before the caller sees the end."""

    def __init__(
        self, response: UpstreamResponse, reader: EventReader, caller: Caller, entry: Entry, meter: Meter
    ) -> None:
        self._response, self._reader, self._caller, self._entry, self._meter = response, reader, caller, entry, meter
        self._awaiting_first_token = True
        self._stop = b""

    @property
    def has_whole_message(self) -> bool:
        return self._reader.sequence.whole or bool(self._stop)

    async def run(self, watchdog: Watchdog) -> None:
        """Relay until `message_stop` or the end of the body."""
        while not self._stop and (chunk := await self._response.read_some()):
            await self._relay(chunk, watchdog)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_LINGER):
                while self._stop and (chunk := await self._response.read_some()):
                    await self._relay(chunk, watchdog)

    def last_bytes(self) -> bytes:
        """What ends the caller's stream. Raises a Fault if the message is not whole."""
        try:
            added = self._reader.close()
        except StreamError as error:
            raise self._fault_for(error) from error
        return b"".join(raw for _, raw in added) or self._stop + self._reader.filler

    async def _relay(self, chunk: bytes, watchdog: Watchdog) -> None:
        events: list[bytes] = []
        content = started = False
        fault = None
        try:
            for event, raw in self._reader.feed(chunk):
                self._meter.add(event)
                kind = type(event)
                if kind is ContentBlockDelta:
                    content = True
                    if self._awaiting_first_token:
                        self._awaiting_first_token = False
                        self._entry.note_first_token()
                elif kind is MessageStop:
                    self._stop, content = raw, True
                    continue
                elif kind is ErrorEvent:
                    fault = self._reported_fault(raw)
                    break
                elif kind is MessageStart:
                    # A message may come whole in its start.
                    started, content = True, self._reader.sequence.whole
                elif kind is not Ping and kind is not UnknownEvent:
                    content = True
                events.append(raw)
        except StreamError as error:
            fault = self._fault_for(error)
            fault.__cause__ = error
        watchdog.pause(progressed=content or started)
        if content:
            await self._caller.send(b"".join(events))
        elif events:
            await self._caller.hold(b"".join(events))
        watchdog.resume()
        if fault:
            raise fault

    def _reported_fault(self, raw: bytes) -> Fault:
        data = SSEDecoder(len(raw)).feed(raw)[0].data
        error = self._response.error_in(data)
        return Fault(Ending.ERROR_EVENT, error, raw if error.body == data else None)

    def _fault_for(self, error: StreamError) -> Fault:
        if isinstance(error, APIError):
            return Fault(Ending.ERROR_EVENT, self._response.error_in(error.body))
        if isinstance(error, IncompleteStream):
            return self._response.broke(Ending.CUT, f"did not finish its answer: {error}")
        return self._response.broke(Ending.MALFORMED, f"sent a malformed stream: {error}")
