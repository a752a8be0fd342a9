"""One stream, as its producer and its readers share it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.protocol.events import Piece
from tailrace.streams.numbering import Numbering
from tailrace.streams.stored import Batch, StreamRow


class Stream:
    """Readers see only what has been committed, so that no crash can give an id a second meaning."""

    def __init__(self, row: StreamRow) -> None:
        self.row = row
        self.last_id, self.outcome = row.last_id, row.outcome
        self.latest: Batch | None = None
        """Readers that keep up take their events from here."""
        self.size = 0
        self.unwritable = False
        """Whether its events have waited too long for the database."""
        self._numbering = Numbering()
        self._waiting = bytearray()
        self._waiting_outcome: str | None = None
        self._loop = asyncio.get_running_loop()
        self._watchers: set[asyncio.Future[None]] = set()
        self._readers, self._last_read_at = 0, self._loop.time()

    @property
    def backlog(self) -> int:
        return len(self._waiting)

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
        before = len(self._waiting)
        for piece in pieces:
            self._waiting += self._numbering.add(piece)
        self._waiting_outcome = outcome
        self.size += (growth := len(self._waiting) - before)
        return growth

    def next_batch(self) -> Batch:
        last_id = self._numbering.last_id
        return Batch(self.row.number, self.last_id, last_id, bytes(self._waiting), self._waiting_outcome)

    def publish(self, committed: Batch) -> None:
        del self._waiting[: len(committed.events)]
        self.latest, self.last_id, self.outcome = committed, committed.last_id, committed.outcome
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
