"""One stream, as its producer and its readers share it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.protocol.events import Piece
from tailrace.streams.numbering import Numbering
from tailrace.streams.stored import Batch, StreamRow

# A reader that is behind holds one batch in memory.
_FULL_BATCH = 128 * 1024


class Stream:
    """Readers see only what has been committed, so that no crash can give an id a second meaning."""

    def __init__(self, row: StreamRow) -> None:
        self.row = row
        self.last_id, self.outcome = row.last_id, row.outcome
        self.latest: Batch | None = None
        """Readers that keep up take their events from here."""
        self.size = self.backlog = 0
        """The bytes in all, and those that are not committed yet."""
        self.unwritable = False
        """Whether its events have waited too long for the database."""
        self._numbering = Numbering()
        self._waiting: list[Batch] = []
        self._open = bytearray()
        self._sealed_id = 0
        self._loop = asyncio.get_running_loop()
        self._watchers: set[asyncio.Future[None]] = set()
        self._readers, self._last_read_at = 0, self._loop.time()

    @property
    def seconds_unread(self) -> float:
        return 0 if self._readers else self._loop.time() - self._last_read_at

    @contextmanager
    def being_read(self) -> Iterator[None]:
        self._readers += 1
        try:
            yield
        finally:
            self._readers, self._last_read_at = self._readers - 1, self._loop.time()

    def add(self, pieces: list[Piece], outcome: str | None) -> int:
        """Returns by how many bytes it grew."""
        growth = 0
        for piece in pieces:
            if len(self._open) >= _FULL_BATCH:
                self._seal()
            self._open += (events := self._numbering.add(piece))
            growth += len(events)
        if outcome:
            self._seal(outcome)
        self.size, self.backlog = self.size + growth, self.backlog + growth
        return growth

    def next_batches(self) -> list[Batch]:
        if self._open:
            self._seal()
        return self._waiting.copy()

    def publish(self, committed: list[Batch]) -> None:
        del self._waiting[: len(committed)]
        self.backlog -= sum([len(batch.events) for batch in committed])
        self.latest = latest = committed[-1]
        self.last_id, self.outcome = latest.last_id, latest.outcome
        self.unwritable = False
        self.wake()

    def change(self) -> asyncio.Future[None]:
        """Done at the next `wake`."""
        self._watchers.add(future := self._loop.create_future())
        return future

    def wake(self) -> None:
        watchers, self._watchers = self._watchers, set()
        for future in watchers:
            if not future.done():
                future.set_result(None)

    def _seal(self, outcome: str | None = None) -> None:
        after_id, self._sealed_id = self._sealed_id, self._numbering.last_id
        self._waiting.append(Batch(self.row.number, after_id, self._sealed_id, bytes(self._open), outcome))
        self._open.clear()
