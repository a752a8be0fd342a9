"""One request from its ledger row to its last byte. The pump owns the upstream call and the settling."""

import logging
import math

from tailrace.gateway.caller import Caller
from tailrace.gateway.faults import Fault, database_is_down, forget_frames, our_own_mistake
from tailrace.gateway.services import Services
from tailrace.gateway.stream_relay import StreamRelay
from tailrace.gateway.upstream import Call, UpstreamResponse
from tailrace.gateway.watchdog import Watchdog
from tailrace.ledger.entry import Entry
from tailrace.ledger.record import Ending, Outcome
from tailrace.platforms.anthropic import headers_for_caller
from tailrace.protocol.events import MessageStart
from tailrace.protocol.message import Message
from tailrace.protocol.reader import EventReader
from tailrace.protocol.request import RequestBody

_log = logging.getLogger("tailrace.gateway")


class Pump:
    """It is interrupted, never cancelled, so that every way out passes through the settling."""

    def __init__(self, services: Services, entry: Entry, call: Call, body: RequestBody, caller: Caller) -> None:
        self.entry, self.caller = entry, caller
        self._services, self._call, self._stream = services, call, body.stream
        settings = services.settings
        self._watchdog = Watchdog(settings.progress_timeout, settings.idle_timeout if body.stream else math.inf)
        self._meter = entry.start_attempt(services.upstream.name, body)

    def interrupt(self, fault: Fault) -> None:
        self._watchdog.interrupt(fault)

    async def run(self) -> None:
        self._services.ledger.note(self.entry)
        try:
            last = await (self._relay_stream() if self._stream else self._fetch_message())
        except Fault as fault:
            forget_frames(fault)
            await self._fail(fault)
        except Exception:
            _log.exception("%s failed unexpectedly", self.entry.id)
            await self._fail(our_own_mistake())
        else:
            await self._complete(last)

    async def _relay_stream(self) -> bytes:
        reader, relay = EventReader(self._services.settings.max_event_size), None
        self.entry.note_repairs(reader.repairs)
        try:
            async with self._watchdog.watching(), self._services.upstream.open(self._call) as response:
                await self._accept(response)
                relay = StreamRelay(response, reader, self.caller, self.entry, self._meter)
                await relay.run(self._watchdog)
        except Fault as fault:
            # Losing the connection after the stop reason loses nothing of the answer.
            lost_only_the_line = fault.ending in (Ending.CUT, Ending.STALL, Ending.INTERRUPTED)
            if not (relay and relay.has_whole_message and lost_only_the_line and self.caller.streaming):
                raise
        assert relay is not None
        return relay.last_bytes()

    async def _fetch_message(self) -> bytes:
        async with self._watchdog.watching(), self._services.upstream.open(self._call) as response:
            await self._accept(response)
            body, fields = await response.read_document(self._services.settings.max_body_size)
        try:
            message = Message.from_dict(fields | {"content": []})
        except ValueError as error:
            raise response.broke(Ending.MALFORMED, f"sent a malformed message: {error}") from error
        self._meter.add(MessageStart(message))
        if not message.stop_reason or not isinstance(fields.get("content"), list):
            raise response.broke(Ending.MALFORMED, "answered with JSON that is not a finished message")
        return body

    async def _accept(self, response: UpstreamResponse) -> None:
        self._watchdog.pause(progressed=False)
        self._watchdog.resume()
        self._meter.status, self._meter.request_id = response.status, response.headers.get("request-id")
        self.entry.note_repairs(response.repairs)
        self.caller.headers |= headers_for_caller(response.headers)
        await response.raise_for_status()

    async def _complete(self, last: bytes) -> None:
        self._meter.stop(Ending.COMPLETE)
        await self.caller.stop_pings()
        self.entry.settle(Outcome.COMPLETE, 200)
        await self._services.ledger.commit(self.entry)
        if self.entry.stored:
            await self.caller.end(last)
        else:
            await self._fail(database_is_down())

    async def _fail(self, fault: Fault) -> None:
        self._meter.stop(fault.ending)
        await self.caller.stop_pings()
        self.entry.settle(fault.outcome, 200 if self.caller.streaming else fault.error.status, fault.error)
        fault.log(self.entry.id)
        await self._services.ledger.commit(self.entry)
        await self.caller.fail(fault)
