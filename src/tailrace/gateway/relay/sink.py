"""Where a relay's events go: to its caller, or into the log of a resumable stream."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from tailrace.gateway.relay.accounting import RequestAccounting
from tailrace.protocol.message.events import ContentBlockDelta, MessageDelta, RawEvent
from tailrace.recovery.fault import Fault
from tailrace.recovery.machine import Recovery


class Sink(ABC):
    """A sink takes events from the recovery when it is ready for them."""

    def __init__(self, recovery: Recovery, accounting: RequestAccounting) -> None:
        self._recovery, self._accounting, self._record = recovery, accounting, accounting.record
        self.headers_sent = False
        """Whether a stream's status 200 is out, so that a fault can only be sent as an event."""
        self.last_delta: RawEvent | None = None
        """The last event that the sink took, if that was a delta."""
        self._upstream_headers: Mapping[str, str] = {}
        self._awaiting_first_token = True

    def note_upstream_headers(self, headers: Mapping[str, str]) -> None:
        self._upstream_headers = headers

    def attach(self, interrupt: Callable[[Fault], None]) -> None:
        """Called as the relay starts. The sink uses `interrupt` if the answer is no longer wanted or cannot be kept."""
        self._interrupt = interrupt

    @abstractmethod
    def caller_has_left(self) -> bool:
        """Return True if the relay is about to find that nobody wants its answer."""

    @abstractmethod
    async def flush(self) -> None:
        """Send the events that the recovery has released. Wait while earlier ones are piling up."""

    @abstractmethod
    def can_write_now(self) -> bool: ...

    @abstractmethod
    def write_deltas(self, frames: bytes, now: float) -> None:
        """Send deltas that follow `last_delta` without waiting. Check `can_write_now` first."""

    @abstractmethod
    async def finish(self, fault: Fault | None, document: bytes | None) -> None:
        """Settle the record, then send the rest of the answer. `document` answers a call that is not streamed."""

    def _start_streaming(self) -> None:
        self.headers_sent = True
        self._recovery.note_headers_sent()

    def _take_events(self) -> list[RawEvent]:
        raw_events = self._recovery.take()
        if raw_events:
            self.last_delta = raw_events[-1] if type(raw_events[-1][0]) is ContentBlockDelta else None
        if self._awaiting_first_token and any(type(event) is ContentBlockDelta for event, _ in raw_events):
            self._awaiting_first_token = False
            self._record.note_first_token()
        if self._recovery.approximate != self._record.approximate:
            self._record.note_approximate(self._recovery.approximate)
            # The events do not show it, so a node that takes over has to find it in the ledger.
            self._accounting.write_soon()
        if self._recovery.finished_early:
            for event, _ in raw_events:
                if type(event) is MessageDelta:
                    self._record.note_early_finish(event.delta.stop_reason)
        return raw_events
