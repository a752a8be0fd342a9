"""Moving from SQLite to PostgreSQL. The copy is kept only if both then give the same reports."""

from pathlib import Path

import sqlalchemy as sa

from tailrace.config.values import DatabaseURL
from tailrace.gateway.ledger.nodes import interrupt_dead_nodes
from tailrace.gateway.ledger.reading.reports import GROUPINGS, Grouping, Totals, usage_by, usage_in_all
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.leases import FileLeases
from tailrace.gateway.store.opening import existing
from tailrace.gateway.store.sqlite.engine import SQLite
from tailrace.gateway.store.tables import metadata
from tailrace.problems import Conflict, Problem

_ROWS_AT_ONCE = {"captures": 10}
_USUAL_ROWS_AT_ONCE = 2000
# These tables belong to running nodes, or soon expire.
_NOT_COPIED = {
    *("installation", "nodes", "pruning_claim", "streams", "stream_requests", "request_pieces", "batches"),
    *("console_forms", "pending_logins"),
}
_COPIED = [table for table in metadata.sorted_tables if table.name not in _NOT_COPIED]


def copy_to_postgresql(data_dir: Path, url: DatabaseURL) -> tuple[dict[str, int], Totals]:
    """Return the number of rows that were copied to each table, and the ledger's totals."""
    sqlite = SQLite(data_dir)
    with existing(Store(data_dir)) as source, Store(data_dir, url) as target:
        with sqlite.opening():
            if FileLeases(sqlite).running():
                raise Conflict(
                    f"a gateway is running on {sqlite.name}; stop it, or the copy would lack its next records"
                )
        interrupt_dead_nodes(source, resumable_too=True)
        with source.writing() as old, target.migrating() as new:
            _copy_tables(old, new)
            if _row_counts(old) != _row_counts(new):
                raise Problem("the copy has another number of rows, so nothing was kept")
            for by in GROUPINGS:
                if _report(old, by) != _report(new, by):
                    raise Problem(f"the copy's totals by {by} differ, so nothing was kept")
            return _row_counts(new), usage_in_all(new, Selection())


def _report(connection: sa.Connection, by: Grouping) -> object:
    # The rows are compared as a set, because SQLite and PostgreSQL sort names differently.
    return {tuple(row.values()) for row in usage_by(connection, Selection(), by)}


def _copy_tables(source: sa.Connection, target: sa.Connection) -> None:
    if held := [name for name, count in _row_counts(target).items() if count]:
        raise Conflict(f"the PostgreSQL database already has {', '.join(held)}; copy into a new, empty one")
    for table in _COPIED:
        rows = source.execute(sa.select(table)).mappings()
        for some in rows.partitions(_ROWS_AT_ONCE.get(table.name, _USUAL_ROWS_AT_ONCE)):
            target.execute(table.insert(), [dict(row) for row in some])
        if (serial := table.autoincrement_column) is not None:
            next_id = sa.select(sa.func.coalesce(sa.func.max(serial), 0) + 1).scalar_subquery()
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            target.execute(sa.select(sa.func.setval(sequence, next_id, False)))
    target.exec_driver_sql(f"ANALYZE {', '.join(table.name for table in _COPIED)}")


def _row_counts(connection: sa.Connection) -> dict[str, int]:
    return {
        table.name: connection.execute(sa.select(sa.func.count()).select_from(table)).scalar_one() for table in _COPIED
    }
