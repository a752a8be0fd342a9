"""The kinds of response body. Each takes a body's chunks, and returns the events that the caller is to get now."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from tailrace.billing.metering.meter import Meter
from tailrace.client.calls.attempt import ClientAttempt
from tailrace.client.calls.output import CallOutput
from tailrace.client.calls.timeouts import StallClock
from tailrace.platforms.bedrock_stream import BedrockStream
from tailrace.protocol.message.document import MAX_ERROR_BODY, too_large
from tailrace.protocol.message.events import RawEvent
from tailrace.protocol.stream.fast_path import DeltaFastPath
from tailrace.recovery.hold import Room
from tailrace.recovery.machine import Recovery

_MAX_DOCUMENT = 256 * 1024 * 1024


class Source(ABC):
    fast_path: DeltaFastPath | None = None
    """Set while plain deltas go straight to the caller. A chunk that it takes must not be fed."""

    @abstractmethod
    def feed(self, chunk: bytes) -> list[RawEvent]:
        """Raises one of the PROBLEMS."""

    def flush(self) -> None:  # noqa: B027
        """Bring the meter up to date. Any thread may call it."""

    def close(self) -> None:  # noqa: B027
        """Bring the meter and the recovery up to date, because the body has ended or is left."""


class DocumentSource(Source):
    """A body that is read as a whole: a JSON answer, or an HTTP error."""

    def __init__(self, attempt: ClientAttempt) -> None:
        self._document, self._limit = attempt.document, MAX_ERROR_BODY if attempt.refused else _MAX_DOCUMENT

    def feed(self, chunk: bytes) -> list[RawEvent]:
        if len(self._document) + len(chunk) > self._limit:
            raise too_large(self._limit)
        self._document += chunk
        return []


class EventSink(NamedTuple):
    """Where the events of a stream go."""

    recovery: Recovery
    meter: Meter
    output: CallOutput
    stall_clock: StallClock
    clock: Callable[[], float]

    def feed(self, chunk: bytes) -> list[RawEvent]:
        recovery, meter, output, stall_clock, clock = self
        if recovery.feed(chunk, now := clock(), meter.add):
            stall_clock.reset(now)
        else:
            stall_clock.count(now)
            stall_clock.check(recovery.progress_limit)
        return [] if recovery.stopped else output.take(now) or output.ping_if_due(now)


class _HeldDeltas:
    """Plain deltas that the recovery would only hold back. Each is checked as it comes, and they are fed together."""

    def __init__(self, sink: EventSink, fast_path: DeltaFastPath, room: Room) -> None:
        self._sink, self.fast_path = sink, fast_path
        self._room, self._until = room.size, min(room.until, sink.output.ping_due_at)
        self._frames: list[bytes] = []
        self._latest_at = 0.0

    def take(self, chunk: bytes) -> bool:
        now = self._sink.clock()
        if now >= self._until or len(chunk) > self._room or self.fast_path.take_fragment(chunk) is None:
            return False
        self._frames.append(chunk)
        self._room, self._latest_at = self._room - len(chunk), now
        self._sink.stall_clock.reset(now)
        return True

    def close(self) -> None:
        if self._frames:
            self._sink.meter.add(self.fast_path.take_unreported())
            # At a later time the hold might end, though a fault has come and must still be able to drop it.
            self._sink.recovery.feed(b"".join(self._frames), self._latest_at, lambda _: None)


class SSESource(Source):
    """Server-sent events. While each chunk is one more plain delta, a fast path skips the recovery machine."""

    def __init__(self, sink: EventSink) -> None:
        self._sink = sink
        self._held: _HeldDeltas | None = None
        # Another thread may close the stream, or ask for its usage, while the reader is in the fast path.
        self._lock = threading.Lock()

    def feed(self, chunk: bytes) -> list[RawEvent]:
        if (fast_path := self.fast_path) and (delta := fast_path.take(chunk)):
            return delta
        if (held := self._held) and held.take(chunk):
            return []
        self.close()
        raw_events, recovery = self._sink.feed(chunk), self._sink.recovery
        if raw_events and (fast_path := recovery.fast_path_after(raw_events[-1])):
            self.fast_path = fast_path
        elif in_hold := recovery.fast_path_in_hold():
            self._held = _HeldDeltas(self._sink, *in_hold)
        return raw_events

    def flush(self) -> None:
        with self._lock:
            if fast_path := self._held.fast_path if self._held else self.fast_path:
                self._sink.meter.add(fast_path.take_unreported())

    def close(self) -> None:
        with self._lock:
            sink, fast_path, held = self._sink, self.fast_path, self._held
            self.fast_path = self._held = None
            if held:
                held.close()
            if fast_path and (total := fast_path.total()):
                sink.meter.add(fast_path.take_unreported())
                sink.recovery.leave_fast_path(total)
                sink.output.latest_at = sink.clock()


class BedrockSource(Source):
    """Bedrock's binary stream. It has no pings, so a stall shows as a read that times out."""

    def __init__(self, sink: EventSink, translator: BedrockStream) -> None:
        self._sink, self._translator = sink, translator

    def feed(self, chunk: bytes) -> list[RawEvent]:
        recovery, meter, output, _, clock = self._sink
        recovery.feed(self._translator.feed(chunk), now := clock(), meter.add)
        if recovery.stopped:
            return []
        if self._translator.damage:
            raise self._translator.damage
        recovery.tick(now)
        return output.take(now)
