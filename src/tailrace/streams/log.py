"""The streams of one gateway. The events of all of them are committed together, a few times a second."""

import asyncio
import logging
from functools import partial
from typing import Self

from tailrace.protocol.api_error import APIError
from tailrace.protocol.events import Piece
from tailrace.settings.schema import Settings
from tailrace.store.database import Store
from tailrace.streams.stored import Claim, StreamRow, add_batches, claim_stream, find_stream, read_page, repeated_stream
from tailrace.streams.stream import Stream
from tailrace.streams.sweeper import Settle, Sweeper

_SECONDS_BETWEEN_BATCHES = 0.05
_SECONDS_AFTER_FAILURE = 0.5
# The rest is left for the streams that are running.
_SHARE_FOR_NEW_STREAMS = 0.9

_log = logging.getLogger("tailrace.streams")


class StreamLog:
    def __init__(self, store: Store, node: str, settings: Settings, settle: Settle) -> None:
        self._store, self._node, self._settings = store, node, settings
        self._sweeper = Sweeper(store, node, settings.stream_retention, self._recount, settle)
        self._running: dict[str, Stream] = {}
        self._changed: set[Stream] = set()
        self._due = asyncio.Event()
        self._closing = False
        self._failing = False
        self._lease: asyncio.TimerHandle | None = None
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

    async def is_repeat(self, claim: Claim) -> bool:
        return bool(claim.idempotency_digest and await self._store.read(partial(repeated_stream, claim=claim)))

    async def find(self, stream_id: str) -> Stream | None:
        if stream := self._running.get(stream_id):
            return stream
        row = await self._store.read(lambda connection: find_stream(connection, stream_id))
        return Stream(row) if row else None

    def runs_elsewhere(self, stream: Stream) -> bool:
        return stream.outcome is None and stream.row.id not in self._running

    def has_expired(self, row: StreamRow) -> bool:
        return bool(row.deleted_at or (row.ended_at and row.ended_at <= self._sweeper.cutoff()))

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
        if not (due := {stream: stream.next_batches() for stream in changed if stream.backlog}):
            return True
        batches = [batch for of_one in due.values() for batch in of_one]
        self._lease = self._lease or asyncio.get_running_loop().call_later(self._settings.lease_timeout, self._lapse)
        try:
            await self._store.write(lambda connection: add_batches(connection, batches))
        except Exception as error:
            # Whatever it was, this task must live: every reader waits on it.
            if not self._failing:
                _log.error("cannot store the events of resumable streams: %s", error)
            self._failing = True
            self._changed |= changed
            self._due.set()
            return False
        self._lease.cancel()
        self._failing, self._lease = False, None
        for stream, committed in due.items():
            stream.publish(committed)
            if stream.outcome:
                del self._running[stream.row.id]
        return True

    def _lapse(self) -> None:
        for stream in self._running.values():
            if stream.backlog:
                stream.unwritable = True
                stream.wake()
        self._lease = asyncio.get_running_loop().call_later(_SECONDS_AFTER_FAILURE, self._lapse)
