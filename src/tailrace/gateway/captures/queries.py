"""The queries on the `captures` table."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec
import sqlalchemy as sa

from tailrace.gateway.store.paging import Listing, Page
from tailrace.gateway.store.tables import captures, seats
from tailrace.recordings.recording import Recording

# Kept small, since live streams wait while a deletion holds the write lock.
_DELETED_AT_ONCE = 50
# SQLite reads the whole table for `(a, b) IN (VALUES ...)`, so each capture is looked up by itself.
_ONE = (captures.c.request_id == sa.bindparam("request")) & (captures.c.attempt == sa.bindparam("number"))
_OLDEST_FIRST = sa.select(captures.c.request_id, captures.c.attempt, captures.c.size).order_by(captures.c.created_at)
EXPIRED_CAPTURES = sa.select(captures.c.request_id, captures.c.attempt).where(
    captures.c.expires_at <= sa.bindparam("now")
)


class StoredCapture(msgspec.Struct, frozen=True):
    request_id: str
    attempt: int
    seat: str
    created_at: datetime
    expires_at: datetime
    ending: str
    size: int
    truncated: bool


def add_capture(connection: sa.Connection, seat_id: int, recording: Recording, file: bytes, retention: float) -> None:
    about = {name: getattr(recording, name) for name in ("attempt", "created_at", "ending", "truncated")}
    expires_at = datetime.now(UTC) + timedelta(seconds=retention)
    row = {"request_id": recording.request, "seat_id": seat_id, "expires_at": expires_at, "size": len(file)}
    connection.execute(captures.insert(), about | row | {"file": file})


def list_captures(connection: sa.Connection, page: Page, request_id: str | None = None) -> Listing[StoredCapture]:
    """List the captures that have not expired, newest first."""
    columns = (captures.c.get(name, seats.c.name.label("seat")) for name in StoredCapture.__struct_fields__)
    query = sa.select(*columns).join_from(captures, seats).where(_unexpired())
    query = query if request_id is None else query.where(captures.c.request_id == request_id)
    build = partial(msgspec.convert, type=StoredCapture, from_attributes=True)
    return Listing(connection, query, [captures.c.created_at, captures.c.request_id], page, build, descending=True)


def file_of(connection: sa.Connection, capture: StoredCapture) -> bytes:
    which = {"request": capture.request_id, "number": capture.attempt}
    file: bytes = connection.execute(sa.select(captures.c.file).where(_ONE), which).scalar_one()
    return file


def delete_captures(connection: sa.Connection, which: Sequence[tuple[str, int]]) -> None:
    connection.execute(captures.delete().where(_ONE), [{"request": one, "number": number} for one, number in which])


def stored_size(connection: sa.Connection) -> int:
    return int(connection.scalar(sa.select(sa.func.sum(captures.c.size))) or 0)


def some_expired(connection: sa.Connection) -> list[tuple[str, int]]:
    expired = connection.execute(EXPIRED_CAPTURES.limit(_DELETED_AT_ONCE), {"now": datetime.now(UTC)})
    return [(request_id, attempt) for request_id, attempt in expired]


def some_oldest(connection: sa.Connection, size: int) -> list[tuple[str, int]]:
    """Return some of the oldest captures, but no more than it takes to free `size` bytes."""
    chosen = []
    for request_id, attempt, own_size in connection.execute(_OLDEST_FIRST.limit(_DELETED_AT_ONCE)).all():
        if size > 0:
            chosen.append((request_id, attempt))
            size -= own_size
    return chosen


def _unexpired() -> sa.ColumnElement[bool]:
    return captures.c.expires_at > datetime.now(UTC)
