"""A stream's large request in the database. It is written and deleted a piece at a time, so other writes go between.

The pieces are written before the stream's row, so a stream never lacks any of its request.
"""

from datetime import UTC, datetime, timedelta
from functools import partial

import sqlalchemy as sa

from tailrace.gateway.store.database import Store
from tailrace.gateway.store.old_rows import OldRows
from tailrace.gateway.store.tables import request_pieces, streams
from tailrace.gateway.streams.backend import pieces_of

# Pieces that have had no stream for this long were left by a node that died.
_TIME_TO_WRITE = timedelta(minutes=10)

_pieces = request_pieces.c
_ITS_STREAM = sa.exists().where(streams.c.id == _pieces.stream_id)


class RequestPieces:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._written: set[str] = set()

    async def write(self, stream_id: str, request: bytes) -> None:
        for _, piece in pieces_of(request):
            if await self._store.write(partial(_add, stream_id, piece, self._unneeded())):
                self._store.needs_erasing = True

    def finish_writing(self, stream_id: str) -> None:
        """From now on the pieces are unneeded, unless they have a running stream."""
        self._written.add(stream_id)

    async def delete_unneeded(self) -> None:
        written, unneeded = self._written.copy(), self._unneeded()
        if await self._store.read(unneeded.exist):
            while await self._store.write(partial(unneeded.delete_some, limit=1)):
                self._store.needs_erasing = True
        self._written -= written

    def _unneeded(self) -> OldRows:
        overdue = _pieces.stream_id.in_([*self._written]) | (_pieces.created_at < datetime.now(UTC) - _TIME_TO_WRITE)
        return OldRows(_pieces.number, _ITS_STREAM.where(streams.c.ended_at.is_not(None)) | (overdue & ~_ITS_STREAM))


def joined_pieces(connection: sa.Connection, stream_id: str) -> bytes | None:
    in_order = sa.select(_pieces.piece).where(_pieces.stream_id == stream_id).order_by(_pieces.number)
    return b"".join(connection.scalars(in_order)) or None


def _add(stream_id: str, piece: bytes, unneeded: OldRows, connection: sa.Connection) -> int:
    """Each new piece replaces an unneeded one if there is any, so writing cannot outrun deleting."""
    deleted = unneeded.delete_some(connection, 1)
    row = {"stream_id": stream_id, "created_at": datetime.now(UTC), "piece": piece}
    connection.execute(request_pieces.insert(), row)
    return deleted
