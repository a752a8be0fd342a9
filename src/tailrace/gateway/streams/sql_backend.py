"""The stream backend that uses the tables `streams`, `batches`, `stream_requests` and `request_pieces`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import accumulate
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from tailrace.gateway.store.database import ReadQueue, Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.old_rows import OldRows
from tailrace.gateway.store.tables import batches, stream_requests, streams
from tailrace.gateway.store.turns import Turns
from tailrace.gateway.streams.backend import (
    IDEMPOTENCY_LIFETIME,
    PAGE_SIZE,
    PIECE_SIZE,
    Batch,
    Followed,
    ReadRange,
    StreamIdentity,
    StreamRow,
    StreamStatus,
)
from tailrace.gateway.streams.numbering import events_after
from tailrace.gateway.streams.request_pieces import RequestPieces

# Kept small, since live streams wait while a deletion holds the write lock.
_DELETED_AT_ONCE, _BYTES_DELETED_AT_ONCE = 20, 4 * 1024 * 1024
_KEPT = streams.c.deleted_at.is_(None)
_RUNNING = _KEPT & streams.c.ended_at.is_(None)
RUNNING_STREAMS = sa.select(streams.c.number).where(_RUNNING)
_CHOSEN = streams.c.id.in_(sa.bindparam("ids", expanding=True))
_STATUSES = sa.select(streams.c.id, *(streams.c[name] for name in StreamStatus._fields)).where(_CHOSEN)
_POSITIONS = sa.select(streams.c.id, streams.c.epoch, streams.c.last_id).where(_CHOSEN).with_for_update()
_ENDED_SIZES = (
    sa.select(streams.c.seat_id, sa.func.sum(streams.c.size))
    .where(_KEPT, streams.c.ended_at.is_not(None))
    .group_by(streams.c.seat_id)
)
_ADD_BATCHES = batches.insert()
_ADVANCE = (
    streams.update()
    .where(streams.c.number == sa.bindparam("stream"))
    .values(last_id=sa.bindparam("to"), size=streams.c.size + sa.bindparam("growth"))
)


class SQLBackend:
    store_name = StoreError.store_name

    def __init__(self, store: Store, retention: Callable[[], float], reads: ReadQueue = "read") -> None:
        self._store, self._retention, self._reads = store, retention, reads
        self._turns: defaultdict[int, Turns] = defaultdict(Turns)
        self._pieces = RequestPieces(store)

    def for_polling(self) -> Self:
        return type(self)(self._store, self._retention, "poll")

    async def create(self, identity: StreamIdentity, node: str, request: bytes | None) -> StreamRow | None:
        create = partial(_create, identity, node, request)
        if request is None or len(request) <= PIECE_SIZE:
            return await self._store.write(create)
        # Other seats' writes then wait for one piece at most, however many large requests this seat sends.
        async with (turns := self._turns[identity.seat_id]):
            try:
                await self._pieces.write(identity.id, request)
                return await self._store.write(create)
            except StoreError as error:
                turns.fail_waiting(str(error))
                raise
            finally:
                self._pieces.finish_writing(identity.id)

    async def find_repeated(self, identity: StreamIdentity) -> StreamRow | None:
        return await self._store.read(partial(_find_repeated, identity))

    async def find(self, stream_id: str) -> StreamRow | None:
        return await self._store.read(partial(_find_one, streams.c.id == stream_id))

    async def append(self, batches: Sequence[Batch]) -> set[str]:
        refused = await self._store.write(partial(_append, batches), "streams")
        # An ending deletes its stream's request.
        self._store.needs_erasing |= any(batch.outcome for batch in batches)
        return refused

    async def read(self, ranges: Sequence[ReadRange]) -> list[Batch]:
        return await self._store.read(
            lambda connection: [_read_page(connection, wanted) for wanted in ranges], self._reads
        )

    async def statuses(self, stream_ids: Collection[str]) -> dict[str, StreamStatus]:
        rows = await self._store.read(
            lambda connection: connection.execute(_STATUSES, {"ids": [*stream_ids]}).all(), self._reads
        )
        return {stream_id: StreamStatus(*status) for stream_id, *status in rows}

    async def follow(self, stream_ids: Collection[str]) -> Followed:
        return Followed(await self.statuses(stream_ids))

    async def receive_notices(self, on_notice: Callable[[str], None]) -> None:
        """There are none. PostgreSQL's NOTIFY takes a lock that all commits share, and LISTEN fails behind a pooler."""

    async def mark_read(self, stream_ids: Collection[str]) -> None:
        free = sa.select(streams.c.number).where(streams.c.id.in_(stream_ids)).with_for_update(skip_locked=True)
        await self._update(streams.c.number.in_(free), read_at=datetime.now(UTC))

    async def cancel(self, stream_id: str) -> None:
        await self._update(streams.c.id == stream_id, cancelled=True)

    async def cancelled(self) -> set[str]:
        return await self._of_running(streams.c.id, streams.c.cancelled)

    async def producers(self) -> set[str]:
        return await self._of_running(streams.c.running_on)

    async def running_on(self, node: str) -> set[str]:
        return await self._of_running(streams.c.id, streams.c.running_on == node)

    async def take_over(self, stream_id: str, from_node: str, to_node: str) -> tuple[StreamRow, bytes | None] | None:
        return await self._store.write(partial(_take_over, stream_id, from_node, to_node, self._pieces))

    async def sweep(self) -> dict[int, int]:
        store, ended_by = self._store, datetime.now(UTC) - timedelta(seconds=self._retention())
        due = (
            sa.select(streams.c.number, streams.c.size)
            .where(_KEPT, streams.c.ended_at <= ended_by)
            .limit(_DELETED_AT_ONCE)
        )
        while expired := await store.read(lambda connection: connection.execute(due).all()):
            totals = accumulate(size for _, size in expired)
            count = max(sum(total <= _BYTES_DELETED_AT_ONCE for total in totals), 1)
            await store.write(partial(_delete_events, [number for number, _ in expired[:count]]))
            store.needs_erasing = True
        await self._pieces.delete_unneeded()
        await store.erase_deleted()
        sizes = await store.read(lambda connection: connection.execute(_ENDED_SIZES).all())
        return {seat_id: int(size) for seat_id, size in sizes}

    async def delete_ended_requests(self) -> None:
        """A node that stops does this, since it may be long before the next sweep."""
        if self._pieces.were_used:
            with suppress(StoreError):
                await self._pieces.delete_unneeded()

    async def _update(self, which: sa.ColumnElement[bool], **values: object) -> None:
        await self._store.write(
            lambda connection: connection.execute(streams.update().where(which).values(values)), "streams"
        )

    async def _of_running(self, column: sa.Column[str], *conditions: sa.ColumnElement[bool]) -> set[str]:
        query = sa.select(column).where(_RUNNING, *conditions).distinct()
        return await self._store.read(lambda connection: set(connection.scalars(query)), self._reads)


def streams_expired_before(moment: datetime) -> OldRows:
    """Return the rows of streams whose events were deleted before then, and whose idempotency key is free."""
    expired = streams.c.deleted_at < min(moment, datetime.now(UTC) - IDEMPOTENCY_LIFETIME)
    # SQLite would give the highest number out again, and a stalled reader would then get another stream's events.
    highest = sa.select(sa.func.max(streams.alias().c.number)).scalar_subquery()
    return OldRows(streams.c.number, expired & (streams.c.number != highest))


def _create(identity: StreamIdentity, node: str, request: bytes | None, connection: sa.Connection) -> StreamRow | None:
    if (first := _find_repeated(identity, connection)) or request is None:
        return first
    if identity.idempotency_digest:
        lapsed = streams.update().where(streams.c.idempotency_digest == identity.idempotency_digest)
        connection.execute(lapsed.values(idempotency_digest=None))
    fields: dict[str, Any] = msgspec.structs.asdict(identity) | {"last_id": 0, "size": 0, "read_at": datetime.now(UTC)}
    number = connection.execute(
        streams.insert().returning(streams.c.number), fields | {"running_on": node}
    ).scalar_one()
    if len(request) <= PIECE_SIZE:
        connection.execute(stream_requests.insert(), {"stream": number, "request": request})
    return StreamRow(**fields, number=number)


def _find_repeated(identity: StreamIdentity, connection: sa.Connection) -> StreamRow | None:
    digest = identity.idempotency_digest
    first = _find_one(streams.c.idempotency_digest == digest, connection) if digest else None
    lapsed = first and first.deleted_at and first.ended_at and datetime.now(UTC) - first.ended_at > IDEMPOTENCY_LIFETIME
    return None if lapsed else first


def _find_one(which: sa.ColumnElement[bool], connection: sa.Connection) -> StreamRow | None:
    row = connection.execute(sa.select(streams).where(which)).first()
    return msgspec.convert(row, StreamRow, from_attributes=True) if row else None


def _append(offered: Sequence[Batch], connection: sa.Connection) -> set[str]:
    rows = connection.execute(_POSITIONS, {"ids": [*{batch.stream.id for batch in offered}]})
    positions = {(stream_id, epoch): last_id for stream_id, epoch, last_id in rows}
    added, refused = [], set()
    for batch in (batch for batch in offered if not batch.withdrawn):
        if (last_id := positions.get(key := (batch.stream.id, batch.stream.epoch), -1)) == batch.after_id:
            added.append(batch)
            positions[key] = batch.last_id
        elif last_id < batch.last_id:
            refused.add(batch.stream.id)
    if added:
        connection.execute(
            _ADD_BATCHES,
            [{"stream": batch.stream.number, "last_id": batch.last_id, "events": batch.events} for batch in added],
        )
        connection.execute(
            _ADVANCE,
            [{"stream": batch.stream.number, "to": batch.last_id, "growth": len(batch.events)} for batch in added],
        )
    for last in (batch for batch in added if batch.outcome):
        ending = streams.update().values(outcome=last.outcome, ended_at=datetime.now(UTC), running_on=None)
        connection.execute(ending.where(streams.c.number == last.stream.number))
        connection.execute(stream_requests.delete().where(stream_requests.c.stream == last.stream.number))
    return refused


def _read_page(connection: sa.Connection, wanted: ReadRange) -> Batch:
    query = sa.select(batches.c.last_id, batches.c.events).where(batches.c.stream == wanted.stream.number)
    page, last_id = bytearray(), wanted.after_id
    while last_id < wanted.up_to_id and len(page) < PAGE_SIZE:
        # Without a limit, PostgreSQL would send all the remaining batches at once.
        next_batches = (
            query.where(batches.c.last_id.between(last_id + 1, wanted.up_to_id)).order_by(batches.c.last_id).limit(32)
        )
        before = last_id
        with connection.execute(next_batches) as rows:
            for last_id, events in rows:  # noqa: B007
                page += events if page else events_after(wanted.after_id, events)
                if len(page) >= PAGE_SIZE:
                    break
        if last_id == before:
            break
    return Batch(wanted.stream, wanted.after_id, last_id, bytes(page))


def _take_over(
    stream_id: str, from_node: str, to_node: str, pieces: RequestPieces, connection: sa.Connection
) -> tuple[StreamRow, bytes | None] | None:
    # An update that had to wait for the old producer's lock would not see the batches that it added meanwhile.
    connection.execute(_POSITIONS, {"ids": [stream_id]})
    taking = streams.update().where(streams.c.id == stream_id, streams.c.running_on == from_node, _RUNNING)
    # A gateway of an earlier version does not keep the row up to date.
    last_id = sa.select(sa.func.max(batches.c.last_id)).where(batches.c.stream == streams.c.number).scalar_subquery()
    changes = {"running_on": to_node, "epoch": streams.c.epoch + 1, "last_id": sa.func.coalesce(last_id, 0)}
    taken = connection.execute(taking.values(changes)).rowcount
    if not (taken and (row := _find_one(streams.c.id == stream_id, connection))):
        return None
    request = connection.scalar(sa.select(stream_requests.c.request).where(stream_requests.c.stream == row.number))
    return row, request or pieces.read(connection, stream_id)


def _delete_events(numbers: Sequence[int], connection: sa.Connection) -> None:
    """The stream's row stays, so that an expired stream can be told from an unknown one."""
    connection.execute(batches.delete().where(batches.c.stream.in_(numbers)))
    deleted = streams.update().values(deleted_at=datetime.now(UTC), body_digest=None)
    connection.execute(deleted.where(streams.c.number.in_(numbers)))
