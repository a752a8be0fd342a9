"""One resumable stream in this node's memory, shared by its readers here and by its producer if that is here too.

Readers see only events that the backend has committed, so no crash can give one id to two different events.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import Enum, auto

from tailrace.gateway.streams.backend import Batch, StreamRow, StreamStatus
from tailrace.gateway.streams.numbering import Numbering
from tailrace.protocol.message.events import RawEvent

# A reader that is behind holds one batch in memory.
_MAX_BATCH_SIZE = 128 * 1024


class _State(Enum):
    FOLLOWED = auto()
    """This node only reads the stream: another node produces it, or did."""
    PRODUCED_HERE = auto()
    LOST = auto()
    """The backend no longer has events that readers have seen. The stream cannot go on."""


class Stream:
    def __init__(self, row: StreamRow) -> None:
        self.row, self._state = row, _State.FOLLOWED
        self.last_id, self.outcome = row.last_id, row.outcome
        self.latest: Batch | None = None
        """The newest committed batch, from which readers that keep up take their events."""
        self.size = self.backlog = 0
        """The bytes of all events, and of those that are not committed yet."""
        self.request_size = 0
        self.cancelled = False
        self.unreachable = False
        """True while the backend has been silent for too long. It may still come back."""
        self.node_stopping = False
        """True if this node is stopping, so that readers must reconnect to another."""
        self.producer_callback: Callable[[], None] | None = None
        """`notify` calls this when the stream is cancelled, unreachable, taken over or lost."""
        self.ending_in_doubt = False
        """True if the ending was replaced after it had been sent. Only the backend knows which one it stored."""
        self.found_at = -math.inf
        """When this node began to follow the stream."""
        self.changed_at = self.poll_at = -math.inf
        """When a poll last found new events, and when the next poll is due if no notice comes."""
        self.readers = 0
        self._numbering = Numbering()
        self._uncommitted: list[Batch] = []
        self._open_batch = bytearray()
        self._sealed_id = 0
        self._loop = asyncio.get_running_loop()
        self._waiters: set[asyncio.Future[None]] = set()
        self._last_read_at = -math.inf
        self.share_at_start = 0.0
        """The bytes of `max_stored_size` that its seat could hold when it started."""

    @property
    def produced_here(self) -> bool:
        return self._state is _State.PRODUCED_HERE

    @property
    def lost(self) -> bool:
        return self._state is _State.LOST

    @property
    def seconds_unread(self) -> float:
        return 0 if self.readers else self._loop.time() - self._last_read_at

    @property
    def size_of_next_commit(self) -> int:
        """An ending deletes the stored request, which takes as long as writing it did."""
        is_ending = self._uncommitted and self._uncommitted[-1].outcome
        return self.backlog + (self.request_size if is_ending else 0)

    def note_read(self, time: datetime | None) -> None:
        """Record that a reader on any node read the stream at that time. None means now."""
        ago = (datetime.now(UTC) - time).total_seconds() if time else 0
        self._last_read_at = max(self._last_read_at, self._loop.time() - ago)

    def start_producing(self, row: StreamRow, request_size: int) -> None:
        self.row, self._state, self.size, self.request_size = row, _State.PRODUCED_HERE, row.size, request_size
        self.last_id = self._sealed_id = row.last_id
        self.cancelled |= row.cancelled
        self._numbering = Numbering(row.last_id)
        self.note_read(row.read_at if row.epoch else None)
        self.wake()

    def stop_producing(self) -> None:
        """Drop the events that were not committed. No reader has seen them."""
        self._state, self.backlog, self._uncommitted, self._open_batch = _State.FOLLOWED, 0, [], bytearray()

    def mark_lost(self) -> None:
        self._state = _State.LOST

    def catch_up(self, status: StreamStatus, page: Batch | None) -> None:
        """Show readers what another node has added."""
        self.latest, self.unreachable = page or self.latest, False
        if status.last_id > self.last_id:
            self.last_id, self.outcome = status.last_id, status.outcome
            self.wake()

    def notify(self) -> None:
        self.wake()
        if self.producer_callback:
            self.producer_callback()

    @contextmanager
    def being_read(self) -> Iterator[None]:
        self.readers += 1
        try:
            yield
        finally:
            self.readers, self._last_read_at = self.readers - 1, self._loop.time()

    def add(self, raw_events: list[RawEvent], outcome: str | None) -> int:
        """Queue the events for the next commit, and return their size in bytes."""
        growth = 0
        for raw_event in raw_events:
            if len(self._open_batch) >= _MAX_BATCH_SIZE:
                self._seal()
            self._open_batch += (events := self._numbering.add(raw_event))
            growth += len(events)
        if outcome:
            self._seal(outcome)
        self.size, self.backlog = self.size + growth, self.backlog + growth
        return growth

    def withdraw_ending(self) -> None:
        """Take back the last batch, which must be an ending that is not known to be committed."""
        last = self._uncommitted.pop()
        last.withdrawn = self.ending_in_doubt = True
        self.size, self.backlog = self.size - len(last.events), self.backlog - len(last.events)
        self._sealed_id, self._numbering = last.after_id, Numbering(last.after_id)

    def next_batches(self) -> list[Batch]:
        if self._open_batch:
            self._seal()
        return self._uncommitted.copy()

    def publish(self, committed: list[Batch]) -> None:
        del self._uncommitted[: len(committed)]
        self.backlog -= sum([len(batch.events) for batch in committed])
        self.latest = latest = committed[-1]
        self.last_id, self.outcome = latest.last_id, latest.outcome
        self.unreachable = False
        self.wake()

    def next_change(self) -> asyncio.Future[None]:
        """Return a future that the next `wake` completes."""
        self._waiters.add(future := self._loop.create_future())
        return future

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, set()
        for future in waiters:
            if not future.done():
                future.set_result(None)

    def _seal(self, outcome: str | None = None) -> None:
        after_id, self._sealed_id = self._sealed_id, self._numbering.last_id
        self._uncommitted.append(Batch(self.row, after_id, self._sealed_id, bytes(self._open_batch), outcome))
        self._open_batch.clear()
