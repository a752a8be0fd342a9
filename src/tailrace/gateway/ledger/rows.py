"""Writes and deletes the rows of records. If two nodes write one record, the later takeover (higher epoch) wins."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any

import sqlalchemy as sa

from tailrace.gateway.ledger.totals import UNTOTALLED, take_out_of_totals
from tailrace.gateway.ledger.upstream_ids import unindex_upstream_ids
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.dialects import insert_into
from tailrace.gateway.store.sqlite.engine import SQLite
from tailrace.gateway.store.sqlite.prepared import PreparedStatement
from tailrace.gateway.store.tables import prunings, reads, requests

Rows = Sequence[dict[str, Any]]


async def commit_rows(store: Store, rows: Rows) -> None:
    if isinstance(store.database, SQLite):
        written = await store.write_prepared(_sqlite_upsert(store.database.engine.dialect), rows)
        unwritten = rows if written < len(rows) else []
    else:
        unwritten = await store.write(partial(write_rows, rows), "ledger")
    if unwritten:
        await store.write(partial(overwrite_rows, unwritten))


def write_rows(rows: Rows, connection: sa.Connection) -> Rows:
    """Return the rows that were not written: another node has taken them over, or they are totalled."""
    # With RETURNING it is one statement. A node that froze between several would keep their locks.
    written = set(connection.scalars(_upsert(connection.dialect.name).returning(requests.c.id), rows))
    return [row for row in rows if row["id"] not in written]


def overwrite_rows(rows: Rows, connection: sa.Connection) -> None:
    """Replace rows that are already totalled. A node that was wrongly thought dead knows best how they ended."""
    epochs = {row["id"]: row["epoch"] for row in rows}
    stored = connection.execute(sa.select(requests.c.id, requests.c.epoch).where(requests.c.id.in_(epochs)))
    take_out_of_totals(connection, [request_id for request_id, epoch in stored.all() if epoch <= epochs[request_id]])
    write_rows(rows, connection)


def delete_rows(request_ids: Sequence[str], connection: sa.Connection) -> None:
    take_out_of_totals(connection, request_ids)
    _delete(connection, request_ids)


def _delete(connection: sa.Connection, request_ids: Sequence[str]) -> int:
    unindex_upstream_ids(connection, request_ids)
    connection.execute(reads.delete().where(reads.c.request_id.in_(request_ids)))
    return connection.execute(requests.delete().where(requests.c.id.in_(request_ids))).rowcount


@lru_cache(maxsize=1)
def _sqlite_upsert(dialect: sa.Dialect) -> PreparedStatement:
    return PreparedStatement(
        _upsert("sqlite"), dialect, [column for column in requests.c if column is not requests.c.totalled]
    )


@cache
def _upsert(dialect: str) -> sa.Insert:
    insert = insert_into(requests, dialect)
    # An index is written again for each of its columns that is set, even to the same value.
    fixed = ("id", "created_at", "seat_id", "key_id", "totalled")
    # A request that is running must not bring back a name that has been erased.
    end_user = sa.func.coalesce(requests.c.end_user, insert.excluded.end_user)
    return insert.on_conflict_do_update(
        index_elements=[requests.c.id],
        set_={column.name: column for column in insert.excluded if column.name not in fixed} | {"end_user": end_user},
        where=UNTOTALLED & (requests.c.epoch <= insert.excluded.epoch),
    ).execution_options(preserve_rowcount=True)


def pruned_before(connection: sa.Connection) -> datetime | None:
    """Return the midnight before which records have been pruned, if any have."""
    latest: datetime | None = connection.scalar(sa.select(sa.func.max(prunings.c.before)))
    return latest


def delete_some_records(connection: sa.Connection, midnight: datetime, limit: int) -> int:
    """Prune some records from before that midnight, and return how many. What they added to the totals stays."""
    old = sa.select(requests.c.id).where(requests.c.totalled, requests.c.created_at < midnight).limit(limit)
    deleted = _delete(connection, connection.scalars(old).all())
    if deleted and not ((earlier := pruned_before(connection)) and earlier >= midnight):
        connection.execute(prunings.delete())
        connection.execute(prunings.insert().values(before=midnight))
    return deleted
