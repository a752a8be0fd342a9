"""A stream's large request in the database. It is written and deleted a piece at a time, so other writes go between.

The pieces are written before the stream's row, so a stream never lacks any of its request.
"""

from datetime import UTC, datetime, timedelta
from functools import partial

import sqlalchemy as sa

from tailrace.gateway.store.database import Store
from tailrace.gateway.store.old_rows import OldRows
from tailrace.gateway.store.sqlite.engine import SQLite
from tailrace.gateway.store.tables import request_pieces, streams
from tailrace.gateway.streams.backend import pieces_of

# Pieces that have had no stream for this long were left by a node that died.
_TIME_TO_WRITE = timedelta(minutes=10)

_pieces = request_pieces.c
# This is null without a stream. With EXISTS in its place, PostgreSQL may read every stream's row.
_HAS_ENDED = sa.select(streams.c.ended_at.is_not(None)).where(streams.c.id == _pieces.stream_id).scalar_subquery()


class RequestPieces:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._written: set[str] = set()
        self.were_used = False
        """Whether this node has had a stream with pieces."""

    async def write(self, stream_id: str, request: bytes) -> None:
        self.were_used = True
        for offset, piece in pieces_of(request):
            if await self._store.write(partial(self._add, stream_id, piece, len(request) - offset, self._unneeded())):
                self._store.needs_erasing = True

    def finish_writing(self, stream_id: str) -> None:
        """From now on the pieces are unneeded, unless they have a running stream."""
        self._written.add(stream_id)

    def read(self, connection: sa.Connection, stream_id: str) -> bytes | None:
        in_order = sa.select(_pieces.piece).where(_pieces.stream_id == stream_id).order_by(_pieces.number)
        request = b"".join(connection.scalars(in_order))
        self.were_used |= bool(request)
        return request or None

    async def delete_unneeded(self) -> None:
        written, unneeded = self._written.copy(), self._unneeded()
        if await self._store.read(unneeded.exist):
            while await self._store.write(partial(unneeded.delete_some, limit=1)):
                self._store.needs_erasing = True
        self._written -= written

    def _unneeded(self) -> OldRows:
        overdue = _pieces.stream_id.in_([*self._written]) | (_pieces.created_at < datetime.now(UTC) - _TIME_TO_WRITE)
        return OldRows(_pieces.number, sa.func.coalesce(_HAS_ENDED, overdue))

    def _add(self, stream_id: str, piece: bytes, size_left: int, unneeded: OldRows, connection: sa.Connection) -> int:
        """Each new piece replaces an unneeded one if there is any, so writing cannot outrun deleting."""
        if isinstance(database := self._store.database, SQLite):
            # Once pieces had filled the disk, there would be no room for the write that deletes them.
            database.check_room_for(size_left)
        deleted = unneeded.delete_some(connection, 1)
        row = {"stream_id": stream_id, "created_at": datetime.now(UTC), "piece": piece}
        connection.execute(request_pieces.insert(), row)
        return deleted
