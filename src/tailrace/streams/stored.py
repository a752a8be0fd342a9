"""Streams in the database."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import msgspec
import sqlalchemy as sa

from tailrace.protocol.api_error import APIError
from tailrace.store.tables import batches, streams
from tailrace.streams.numbering import Numbering, events_after

_IDEMPOTENCY_LASTS = timedelta(days=1)
_PAGE_SIZE = 256 * 1024
_KEPT = streams.c.deleted_at.is_(None)
_ADD_BATCHES = batches.insert()
_DIED = APIError.new(503, "The gateway stopped before this answer was finished.")


class Claim(msgspec.Struct, frozen=True):
    """Whose a stream is, and what a repeat of its request looks like."""

    id: str
    seat_id: int
    token_digest: str | None
    user_digest: str | None
    idempotency_digest: str | None
    body_digest: str | None


class StreamRow(Claim, frozen=True):
    number: int
    outcome: str | None = None
    """None until the ending is stored, and so are the facts below."""
    last_id: int = 0
    ended_at: datetime | None = None
    deleted_at: datetime | None = None


class Batch(msgspec.Struct, frozen=True, gc=False):
    stream: int
    after_id: int
    last_id: int
    events: bytes
    outcome: str | None
    """Set in a stream's last batch."""


def claim_stream(connection: sa.Connection, claim: Claim, node: str, *, may_be_new: bool) -> StreamRow | None:
    """The stream that has the claim's idempotency key, or else a new one."""
    if first := repeated_stream(connection, claim):
        return first
    if claim.idempotency_digest:
        lapsed = streams.update().where(streams.c.idempotency_digest == claim.idempotency_digest)
        connection.execute(lapsed.values(idempotency_digest=None))
    if not may_be_new:
        return None
    fields = msgspec.structs.asdict(claim)
    added = connection.execute(streams.insert(), fields | {"running_on": node, "last_id": 0, "size": 0})
    assert added.inserted_primary_key is not None
    return StreamRow(**fields, number=added.inserted_primary_key[0])


def repeated_stream(connection: sa.Connection, claim: Claim) -> StreamRow | None:
    first = (
        _one(connection, streams.c.idempotency_digest, claim.idempotency_digest) if claim.idempotency_digest else None
    )
    lapsed = first and first.deleted_at and first.ended_at and datetime.now(UTC) - first.ended_at > _IDEMPOTENCY_LASTS
    return None if lapsed else first


def find_stream(connection: sa.Connection, stream_id: str) -> StreamRow | None:
    return _one(connection, streams.c.id, stream_id)


def add_batches(connection: sa.Connection, added: Sequence[Batch]) -> None:
    rows = [{"stream": batch.stream, "last_id": batch.last_id, "events": batch.events} for batch in added]
    connection.execute(_ADD_BATCHES, rows)
    for batch in added:
        if batch.outcome:
            _end(connection, batch)


def read_page(connection: sa.Connection, stream: int, after_id: int, up_to_id: int) -> tuple[int, bytes]:
    """The next events and the last one's id. There are none once the stream has been deleted."""
    query = sa.select(batches.c.last_id, batches.c.events).where(batches.c.stream == stream)
    query = query.where(batches.c.last_id.between(after_id + 1, up_to_id)).order_by(batches.c.last_id)
    page = bytearray()
    with connection.execute(query) as rows:
        for last_id, events in rows:
            page += events if page else events_after(after_id, events)
            after_id = last_id
            if len(page) >= _PAGE_SIZE:
                break
    return after_id, bytes(page)


def running_nodes(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(streams.c.running_on).where(_KEPT, streams.c.ended_at.is_(None))))


def end_streams_of(connection: sa.Connection, dead_node: str) -> list[str]:
    """Returns their ids."""
    running = sa.select(streams.c.number, streams.c.id).where(_KEPT, streams.c.ended_at.is_(None))
    cut = connection.execute(running.where(streams.c.running_on == dead_node)).all()
    for stream, _ in cut:
        last_id = connection.scalar(sa.select(sa.func.max(batches.c.last_id)).where(batches.c.stream == stream)) or 0
        error = Numbering(last_id).numbered(_DIED.as_event())
        add_batches(connection, [Batch(stream, last_id, last_id + 1, error, "interrupted")])
    return [stream_id for _, stream_id in cut]


def ended_before(connection: sa.Connection, time: datetime, limit: int) -> Sequence[int]:
    return connection.scalars(sa.select(streams.c.number).where(_KEPT, streams.c.ended_at <= time).limit(limit)).all()


def delete_events(connection: sa.Connection, numbers: Sequence[int]) -> None:
    """The row stays, to tell an expired stream from an unknown one."""
    connection.execute(batches.delete().where(batches.c.stream.in_(numbers)))
    deleted = streams.update().values(deleted_at=datetime.now(UTC), body_digest=None)
    connection.execute(deleted.where(streams.c.number.in_(numbers)))


def forget_some_streams(connection: sa.Connection, ended_by: datetime, limit: int) -> int:
    """Of those that have expired, and whose idempotency key has lapsed. Returns how many."""
    ended_by = min(ended_by, datetime.now(UTC) - _IDEMPOTENCY_LASTS)
    old = sa.select(streams.c.number).where(~_KEPT, streams.c.ended_at < ended_by).limit(limit)
    return connection.execute(streams.delete().where(streams.c.number.in_(old))).rowcount


def size_of_ended(connection: sa.Connection) -> int:
    query = sa.select(sa.func.sum(streams.c.size)).where(_KEPT, streams.c.ended_at.is_not(None))
    return connection.scalar(query) or 0


def _one(connection: sa.Connection, column: sa.Column[str], value: str) -> StreamRow | None:
    row = connection.execute(sa.select(streams).where(column == value)).first()
    return msgspec.convert(row, StreamRow, from_attributes=True) if row else None


def _end(connection: sa.Connection, last: Batch) -> None:
    size = sa.select(sa.func.sum(sa.func.length(batches.c.events))).where(batches.c.stream == last.stream)
    ending = {"outcome": last.outcome, "last_id": last.last_id, "ended_at": datetime.now(UTC), "running_on": None}
    ended = streams.update().values(**ending, size=size.scalar_subquery())
    connection.execute(ended.where(streams.c.number == last.stream))
