"""The sink of a resumable stream: the event log. It outlives any reader, so it runs the stream's timers itself."""

import asyncio
from collections.abc import Callable

from tailrace.gateway.relay.accounting import RequestAccounting
from tailrace.gateway.relay.faults import (
    ShuttingDown,
    caller_left,
    cancelled,
    node_stopped,
    outcome_of,
    store_failure_of,
)
from tailrace.gateway.relay.sink import Sink
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.streams.log import StreamLog
from tailrace.gateway.streams.stream import Stream
from tailrace.protocol.message.events import ContentBlockDelta, ErrorEvent, Event, RawEvent, encode_event, size_of
from tailrace.protocol.stream.cancellation import Cancellation
from tailrace.protocol.wire.strict_json import loads
from tailrace.recovery.fault import Ending, Fault
from tailrace.recovery.machine import Recovery

_MAX_BACKLOG = 1024 * 1024
_SECONDS_BETWEEN_CHECKS = 1.0


class LogSink(Sink):
    def __init__(
        self, stream: Stream, streams: StreamLog, settings: Settings, recovery: Recovery, accounting: RequestAccounting
    ) -> None:
        super().__init__(recovery, accounting)
        self._stream, self._streams, self._unread_timeout = stream, streams, settings.unread_timeout
        self._cancellation = Cancellation(f"msg_{self._record.id}", recovery.attempt.body.model)
        # The result is None for status 200, or else the fault that the caller gets as a status.
        self._status: asyncio.Future[Fault | None] = asyncio.get_running_loop().create_future()
        # Once this is set, the log is full or has failed, and further events are dropped.
        self._write_failure: Fault | None = None
        # Readers have been sent this fault, so it stands even if the store comes back.
        self._store_failure: Fault | None = None
        self._failed_after_settling = False

    def begin(self) -> None:
        """Let the caller's response have status 200. From now on a fault is sent as an event."""
        if not self._status.done():
            self._start_streaming()
            self._status.set_result(None)

    async def begin_with_content(self, ping_interval: float) -> Fault | None:
        """Begin with the first content, or when a ping is due. Return a fault that came before that."""
        try:
            with self._stream.being_read():
                await asyncio.wait([self._status], timeout=ping_interval)
                while self._recovery.must_delay_headers and not self._status.done():
                    await asyncio.wait([self._status], timeout=ping_interval)
        finally:
            # A settled record already says which status the caller gets.
            if not self._record.is_settled:
                self.begin()
        return await asyncio.shield(self._status)

    def note_stored(self, event: Event) -> None:
        if type(event) is not ContentBlockDelta:
            self._cancellation.add(event)

    def attach(self, interrupt: Callable[[Fault], None]) -> None:
        super().attach(interrupt)
        self._stream.producer_callback = self._check
        self._tick()

    def caller_has_left(self) -> bool:
        return False

    async def flush(self) -> None:
        self._streams.add(self._stream, self._take_events())
        if self._write_failure:
            raise self._write_failure
        while self._stream.backlog > _MAX_BACKLOG:
            await self._stream.next_change()

    def can_write_now(self) -> bool:
        return not self._write_failure and self._stream.backlog <= _MAX_BACKLOG

    def write_deltas(self, frames: bytes, now: float) -> None:
        assert self.last_delta is not None
        # The log takes an event for its type only.
        self._streams.add(self._stream, self._within_limits([(self.last_delta[0], frames)]))

    async def finish(self, fault: Fault | None, document: bytes | None) -> None:
        self._timer.cancel()
        self._stream.producer_callback = self._check_store
        await self._streams.confirm_ownership(self._stream)
        events = self._take_events()
        if self._another_node_will_finish(fault):
            await self._hand_over(events)
            return
        fault = self._store_failure or fault or self._write_failure
        # The record is settled before the ending is stored, so that no reader finds it running afterwards.
        await self._accounting.settle(fault, headers_sent=self.headers_sent)
        try:
            await self._store_ending(events + self._events_for(fault) if fault else events)
        finally:
            if not self._status.done():
                self._status.set_result(fault)

    def _tick(self) -> None:
        """Store held events whose time is up, check the stream, and repeat until `finish`."""
        loop = asyncio.get_running_loop()
        wake_at = self._recovery.tick(now := loop.time())
        if self._recovery.has_output:
            self._streams.add(self._stream, self._take_events())
        self._check()
        self._timer = loop.call_at(min(wake_at, now + min(_SECONDS_BETWEEN_CHECKS, self._unread_timeout)), self._tick)

    def _check(self) -> None:
        """Interrupt the relay if its stream cannot go on."""
        self._check_store()
        if self._write_failure or not self._stream.produced_here:
            self._interrupt(self._write_failure or node_stopped())
        elif self._stream.cancelled:
            self._interrupt(cancelled())
        elif self._stream.seconds_unread >= self._unread_timeout:
            self._interrupt(caller_left(f"Nobody read this answer for {self._unread_timeout:g} s (unread_timeout)."))

    def _check_store(self) -> None:
        stream = self._stream
        if self._store_failure or stream.outcome or not (stream.produced_here or stream.lost):
            return
        self._store_failure = failure = store_failure_of(stream, self._streams)
        self._write_failure = self._write_failure or failure
        # A fault that the caller gets as a status needs no store, so its record stands.
        if failure and self.headers_sent and self._record.is_settled:
            self._failed_after_settling = True
            self._accounting.change_outcome(failure)

    def _another_node_will_finish(self, fault: Fault | None) -> bool:
        if not self._stream.produced_here:
            return not self._stream.lost
        stopped_for_good = self._write_failure or self._stream.cancelled
        return isinstance(fault, ShuttingDown) and not stopped_for_good and self._recovery.can_be_taken_over()

    async def _hand_over(self, events: list[RawEvent]) -> None:
        """Leave the stream without an ending. Another node takes it over when this node's lease ends."""
        await self._accounting.hand_over()
        self._stream.producer_callback = None
        self.begin()
        if self._stream.produced_here:
            self._streams.add(self._stream, events)
            self._stream.node_stopping = True
            self._stream.wake()

    def _events_for(self, fault: Fault) -> list[RawEvent]:
        closing = self._cancellation.events() if fault.ending is Ending.CANCELLED else []
        return [*((event, encode_event(event)) for event in closing), error_event(fault)]

    async def _store_ending(self, events: list[RawEvent]) -> None:
        stream = self._stream
        self._streams.add(stream, events, self._record.outcome)
        while stream.produced_here and not (stream.outcome or self._store_failure):
            await stream.next_change()
        stream.producer_callback = None
        if self._failed_after_settling and self._store_failure:
            self._streams.replace_ending(stream, error_event(self._store_failure), outcome_of(self._store_failure))
        # If another node has taken the stream over, that node reports it.
        if stream.produced_here or stream.lost:
            self._accounting.report()

    def _take_events(self) -> list[RawEvent]:
        if self._recovery.has_output:
            self.begin()
        return self._within_limits(super()._take_events())

    def _within_limits(self, raw_events: list[RawEvent]) -> list[RawEvent]:
        if not self._write_failure and (error := self._streams.size_error(self._stream, size_of(raw_events))):
            self._write_failure = Fault(Ending.INTERRUPTED, error)
        if self._write_failure:
            return []
        for event, _ in raw_events:
            self.note_stored(event)
        return raw_events


def error_event(fault: Fault) -> RawEvent:
    return ErrorEvent.from_dict(loads(fault.error.body)), fault.error.as_event(fault.retry_after)
