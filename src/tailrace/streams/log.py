"""The streams of one gateway. The events of all of them are committed together, a few times a second."""

import asyncio
import logging
import math
from datetime import UTC, datetime, timedelta
from typing import Self

from tailrace.protocol.api_error import APIError
from tailrace.protocol.events import Piece
from tailrace.settings.schema import Settings
from tailrace.store.database import Store
from tailrace.streams.stored import Claim, StreamRow, add_batches, claim_stream, find_stream, read_page
from tailrace.streams.stream import Stream
from tailrace.streams.sweeper import Sweeper

_SECONDS_BETWEEN_BATCHES = 0.05
_SECONDS_AFTER_FAILURE = 0.5
# The rest is left for the streams that are running.
_SHARE_FOR_NEW_STREAMS = 0.9

_log = logging.getLogger("tailrace.streams")


class StreamLog:
    def __init__(self, store: Store, node: str, settings: Settings) -> None:
        self._store, self._node, self._settings = store, node, settings
        self._sweeper = Sweeper(store, node, settings.stream_retention, self._recount)
        self._running: dict[str, Stream] = {}
        self._changed: set[Stream] = set()
        self._due = asyncio.Event()
        self._closing = False
        self._failing_since = math.inf
        self._size = 0

    async def __aenter__(self) -> Self:
        await self._sweeper.after_restart()
        self._tasks = asyncio.create_task(self._write_when_due()), asyncio.create_task(self._sweeper.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        writing, sweeping = self._tasks
        sweeping.cancel()
        self._closing = True
        self._due.set()
        await writing

    async def open(self, claim: Claim, *, may_be_new: bool) -> Stream | None:
        """The stream that has the claim's idempotency key, or else a new one with the claim's id."""
        has_room = self._size < self._settings.max_stored_size * _SHARE_FOR_NEW_STREAMS
        row = await self._store.write(
            lambda connection: claim_stream(connection, claim, self._node, may_be_new=may_be_new and has_room)
        )
        if row is None:
            if may_be_new:
                raise self._full()
            return None
        if row.id != claim.id:
            return await self.find(row.id)
        self._running[row.id] = stream = Stream(row)
        return stream

    async def find(self, stream_id: str) -> Stream | None:
        if stream := self._running.get(stream_id):
            return stream
        row = await self._store.read(lambda connection: find_stream(connection, stream_id))
        return Stream(row) if row else None

    def runs_elsewhere(self, stream: Stream) -> bool:
        return stream.outcome is None and stream.row.id not in self._running

    def has_expired(self, row: StreamRow) -> bool:
        oldest = datetime.now(UTC) - timedelta(seconds=self._settings.stream_retention)
        return bool(row.deleted_at or (row.ended_at and row.ended_at <= oldest))

    def refusal(self, stream: Stream, size: int) -> APIError | None:
        """Why there is no room for that many more bytes."""
        if stream.size + size > (limit := self._settings.max_stream_size):
            return APIError.new(502, f"The answer is over this gateway's limit of {limit:,} bytes (max_stream_size).")
        return self._full() if self._size + size > self._settings.max_stored_size else None

    def add(self, stream: Stream, pieces: list[Piece], outcome: str | None = None) -> None:
        """With an outcome, these are the stream's last events."""
        if growth := stream.add(pieces, outcome):
            self._size += growth
            self._changed.add(stream)
            self._due.set()

    async def read(self, stream: Stream, after_id: int) -> tuple[int, bytes]:
        """Some events after that one, and the last one's id. There are none if they have been deleted."""
        if (latest := stream.latest) and latest.after_id == after_id:
            return latest.last_id, latest.events
        number, up_to_id = stream.row.number, stream.last_id
        return await self._store.read(lambda connection: read_page(connection, number, after_id, up_to_id))

    def _full(self) -> APIError:
        return APIError.new(503, "This gateway has no more room for resumable streams (max_stored_size).")

    def _recount(self, size_of_ended: int) -> None:
        self._size = size_of_ended + sum(stream.size for stream in self._running.values())

    async def _write_when_due(self) -> None:
        while not self._closing:
            await self._due.wait()
            await asyncio.sleep(_SECONDS_BETWEEN_BATCHES if await self._write() else _SECONDS_AFTER_FAILURE)
        await self._write()

    async def _write(self) -> bool:
        self._due.clear()
        changed, self._changed = self._changed, set()
        if not (due := {stream: stream.next_batch() for stream in changed if stream.backlog}):
            return True
        began = asyncio.get_running_loop().time()
        try:
            await self._store.write(lambda connection: add_batches(connection, list(due.values())))
        except Exception as error:
            # Whatever it was, this task must live: every reader waits on it.
            self._try_again(changed, began, error)
            return False
        self._failing_since = math.inf
        for stream, batch in due.items():
            stream.publish(batch)
            if batch.outcome:
                del self._running[stream.row.id]
        return True

    def _try_again(self, unwritten: set[Stream], began: float, error: Exception) -> None:
        if began < self._failing_since:
            self._failing_since = began
            _log.error("cannot store the events of resumable streams: %s", error)
        self._changed |= unwritten
        self._due.set()
        if asyncio.get_running_loop().time() - self._failing_since >= self._settings.lease_timeout:
            for stream in unwritten:
                stream.unwritable = True
                stream.wake()
