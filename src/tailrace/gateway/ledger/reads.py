"""What each connection to a resumable stream was sent.

Reads are kept beside the record and not in it, since they happen on any node, and also after the record is settled.
"""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from functools import partial

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict

from tailrace.gateway.store.database import Store
from tailrace.gateway.store.dialects import insert_into
from tailrace.gateway.store.paging import columns_of
from tailrace.gateway.store.tables import reads

MOST_READS = 100
"""Only this many of a stream's latest reads are kept, since a reader may reconnect without end."""
_MOST_UNWRITTEN = 10_000


class ReadEnding(StrEnum):
    FINISHED = "finished"
    """The stream's last event was sent."""
    DROPPED = "dropped"
    NODE_STOPPED = "node_stopped"
    UNAVAILABLE = "unavailable"
    """The events had expired, or their store failed."""


class Read(msgspec.Struct, frozen=True):
    """The last three fields are None until the read ends, and for good if its node dies."""

    request_id: str
    id: str
    started_at: datetime
    after_id: int
    """The last event that the reader said it had."""
    last_id: int | None = None
    """The last event that was written to the connection. The reader may not have received it."""
    ended_at: datetime | None = None
    ending: ReadEnding | None = None


class ReadLog:
    """No reader waits for the database: a background job writes what has been noted."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unwritten: dict[str, Read] = {}

    def note(self, read: Read) -> None:
        if len(self._unwritten) < _MOST_UNWRITTEN or read.id in self._unwritten:
            self._unwritten[read.id] = read

    async def write(self) -> None:
        if noted := [*self._unwritten.values()]:
            await self._store.write(partial(_write_reads, noted))
            for read in noted:
                if self._unwritten.get(read.id) is read:
                    del self._unwritten[read.id]

    async def of(self, request_id: str) -> list[Read]:
        """Return the stream's reads, oldest first."""
        noted = [read for read in self._unwritten.values() if read.request_id == request_id]
        found = [*noted, *await self._store.report(partial(_stored_reads, request_id))]
        latest = {read.id: read for read in sorted(found, key=lambda read: (read.id, read.ending is not None))}
        return [*latest.values()][-MOST_READS:]


def _stored_reads(request_id: str, connection: sa.Connection) -> list[Read]:
    rows = connection.execute(sa.select(reads).where(reads.c.request_id == request_id))
    return [msgspec.convert(columns_of(row), Read) for row in rows]


def _write_reads(noted: Sequence[Read], connection: sa.Connection) -> None:
    insert = insert_into(reads, connection.dialect.name)
    ending = {name: insert.excluded[name] for name in ("last_id", "ended_at", "ending")}
    upsert = insert.on_conflict_do_update(index_elements=[*reads.primary_key], set_=ending)
    # With RETURNING it is one statement. A node that froze between several would keep all others from writing.
    connection.execute(upsert.returning(reads.c.id), [asdict(read) for read in noted])
    streams = sa.select(reads.c.request_id).where(reads.c.request_id.in_({read.request_id for read in noted}))
    over_the_limit = streams.group_by(reads.c.request_id).having(sa.func.count() > MOST_READS)
    for request_id in connection.scalars(over_the_limit).all():
        own = reads.c.request_id == request_id
        latest = sa.select(reads.c.id).where(own).order_by(reads.c.id.desc()).limit(MOST_READS)
        connection.execute(reads.delete().where(own, reads.c.id.not_in(latest)))
