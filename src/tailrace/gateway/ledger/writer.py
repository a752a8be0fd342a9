"""Commits open records to the ledger in groups, off the event loop."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, Self

from tailrace.gateway.ledger.open_record import OpenRecord, RecordState
from tailrace.gateway.ledger.reading.lookup import find_record, is_own_id
from tailrace.gateway.ledger.reads import ReadLog
from tailrace.gateway.ledger.record import Record, to_row
from tailrace.gateway.ledger.rows import commit_rows, delete_rows
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.protocol.wire.strict_json import dumps

_SECONDS_TO_GATHER = 0.015
_SECONDS_BETWEEN_CHECKPOINTS = 2.0
_SECONDS_IF_IDLE_OR_FAILING = 1.0
_SECONDS_BETWEEN_SCANS = 0.25

_log = logging.getLogger("tailrace.ledger")


@dataclass(slots=True)
class _Tracked:
    """A record whose last state is not in the database yet."""

    record: OpenRecord
    checked_at: float
    written_progress: object = None


class LedgerWriter:
    """A row that cannot be written stays in memory, and is tried again until it can."""

    def __init__(self, store: Store, node: str, report: Callable[[Record, str | None], None]) -> None:
        """`report` is called with each final record and its request's `traceparent`."""
        self._store, self._node, self._report = store, node, report
        self.reads = ReadLog(store)
        self._tracked: dict[str, _Tracked] = {}
        self._queued: dict[str, _Tracked] = {}
        self._waiting: list[asyncio.Future[bool]] = []
        self._erased: set[str] = set()
        self._due = asyncio.Event()
        self._gathering: asyncio.TimerHandle | None = None
        self._closing = False
        self.failing = False
        """Whether the last write failed."""

    async def __aenter__(self) -> Self:
        self._tasks = asyncio.create_task(self._write_when_due()), asyncio.create_task(self._queue_checkpoints())
        return self

    async def __aexit__(self, *_: object) -> None:
        writing, checkpointing = self._tasks
        checkpointing.cancel()
        self._closing = True
        self._due.set()
        await writing
        if self.failing and self._tracked:
            for tracked in self._tracked.values():
                _log.error("not in the ledger: %s", dumps(tracked.record.snapshot().to_dict()).decode())
            raise StoreError("the ledger could not be written; the log holds the records that it lacks")
        with suppress(StoreError):
            await self.reads.write()

    @property
    def backlog(self) -> int:
        """How many records are waiting for a database that cannot be written."""
        return len(self._tracked) if self.failing else 0

    @property
    def is_written(self) -> bool:
        """Whether every record is settled and in the database."""
        return not self._tracked

    def live_record(self, request_id: str) -> OpenRecord | None:
        """Return the record if it is in this node's memory, where it is newer than in the database."""
        tracked = self._tracked.get(request_id)
        return tracked.record if tracked else None

    async def find(self, request_id: str, scope: Scope = EVERYTHING) -> Record | None:
        """Return the live record, or else the database's. A record outside the scope is not found."""
        if live := self.live_record(request_id):
            return live.snapshot().shown_in(scope) if scope.has(live.team_id, live.seat_id) else None
        # A search for an upstream's id may take longer, and must not hold up the checks of keys.
        read = self._store.read if is_own_id(request_id) else self._store.report
        return await read(lambda connection: find_record(connection, request_id, scope))

    def track(self, record: OpenRecord) -> None:
        """Have the next scan write a new record. Most are committed before that, and then need no row of their own."""
        self._tracked[record.id] = _Tracked(record, -math.inf)

    def write_soon(self, record: OpenRecord) -> None:
        self._queue(record)
        self._gathering = self._gathering or asyncio.get_running_loop().call_later(_SECONDS_TO_GATHER, self._due.set)

    def postpone(self, record: OpenRecord) -> None:
        """Keep the record out of the next writes. If it is not committed, its next checkpoint writes it."""
        self._queued.pop(record.id, None)
        self._tracked[record.id] = _Tracked(record, monotonic())

    async def commit(self, record: OpenRecord) -> bool:
        """Write the record now, and return whether that worked."""
        self._queue(record)
        return await self._write_now()

    async def erase(self, record: OpenRecord) -> None:
        """Leave no row for this record. Even a write that failed may have left one."""
        self._queued.pop(record.id, None)
        if self._tracked.pop(record.id, None):
            self._erased.add(record.id)
            self._due.set()
            await self._write_now()

    def report(self, record: OpenRecord) -> None:
        """Send the record to the metrics, the log and the traces. That cannot be undone, so it must be final."""
        if not record.inherited.failed_status:
            self._report(record.snapshot(), record.traceparent)

    def _queue(self, record: OpenRecord) -> None:
        self._tracked[record.id] = self._queued[record.id] = _Tracked(record, monotonic())

    async def _write_now(self) -> bool:
        if self.failing:
            return False
        self._due.set()
        self._waiting.append(written := asyncio.Future[bool]())
        return await written

    async def _queue_checkpoints(self) -> None:
        """Write running records every few seconds. After a crash, that is all we know of what a request used."""
        while True:
            # The longer sleep delays only the first row of a request that has not been admitted yet.
            is_busy = self._tracked and not self.failing
            await asyncio.sleep(_SECONDS_BETWEEN_SCANS if is_busy else _SECONDS_IF_IDLE_OR_FAILING)
            if self.failing:
                self._queued |= self._tracked
                self._due.set()
                continue
            # Each record has its own schedule, since pricing thousands at once would hold up the streams.
            now = monotonic()
            for tracked in self._tracked.values():
                if now - tracked.checked_at > _SECONDS_BETWEEN_CHECKPOINTS - _SECONDS_BETWEEN_SCANS:
                    tracked.checked_at = now
                    if tracked.record.progress() != tracked.written_progress:
                        self.write_soon(tracked.record)

    async def _write_when_due(self) -> None:
        while not self._closing:
            await self._due.wait()
            if not self._closing:
                await self._write_group()
        self._queued |= self._tracked
        await self._write_group()

    async def _write_group(self) -> None:
        self._due.clear()
        if self._gathering:
            self._gathering.cancel()
        group, waiting = self._queued, self._waiting
        self._queued, self._waiting, self._gathering = {}, [], None
        if group or self._erased:
            self.failing = not await self._write([*group.values()], [*self._erased])
        if self.failing:
            # No checkpoint would queue these again, so the next write must not succeed without them.
            self._queued |= {id_: self._tracked[id_] for id_ in group if id_ in self._tracked}
            waiting, self._waiting = waiting + self._waiting, []
            # This lets the waiting requests erase their records before the next try.
            self._due.clear()
        for future in waiting:
            with suppress(asyncio.InvalidStateError):
                future.set_result(not self.failing)

    async def _write(self, group: list[_Tracked], erased: list[str]) -> bool:
        states = {tracked.record.id: tracked.record.state for tracked in group}
        try:
            if group:
                await commit_rows(self._store, [self._checkpoint(tracked) for tracked in group])
            if erased:
                # It goes in the same queue, so that it comes after any write that timed out.
                await self._store.write(partial(delete_rows, erased), "ledger")
        except Exception as error:
            # This task must survive any error, because every request waits on it.
            _log.error("cannot write the ledger, and %d records are waiting: %s", len(self._tracked), error)
            return False
        self._erased.difference_update(erased)
        for request_id, state in states.items():
            if state is RecordState.HANDED_OVER or (state is RecordState.SETTLED and request_id not in self._queued):
                self._tracked.pop(request_id, None)
        return True

    def _checkpoint(self, tracked: _Tracked) -> dict[str, Any]:
        """Return the record's row, and remember how far it had come."""
        record = tracked.record
        tracked.checked_at, tracked.written_progress = monotonic(), record.progress()
        return to_row(record.snapshot()) | {
            "seat_id": record.seat_id,
            "epoch": record.inherited.epoch,
            "running_on": None if record.is_settled else self._node,
        }
