"""An INSERT that SQLAlchemy compiles once and the driver then runs alone, for the ledger's writes.

Each request waits for two of those, and SQLAlchemy's work around one takes as long as SQLite's.
"""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from tailrace.gateway.store.sqlite.engine import SQLite


class PreparedStatement:
    """None is always NULL, also in a column of JSON."""

    def __init__(self, insert: sa.Insert, dialect: sa.Dialect, columns: Sequence[sa.Column[Any]]) -> None:
        compiled = insert.compile(dialect=dialect, column_keys=[column.name for column in columns])
        assert isinstance(compiled, SQLCompiler)
        names = compiled.positiontup or []
        self._sql, self._values_of = str(compiled), itemgetter(*names)
        converters = {column.name: column.type.dialect_impl(dialect).bind_processor(dialect) for column in columns}
        self._conversions = [(at, convert) for at, name in enumerate(names) if (convert := converters[name])]

    def commit(self, connection: sqlite3.Connection, rows: Iterable[Mapping[str, Any]]) -> int:
        """Write the rows in a transaction of their own, and return how many were written."""
        parameters = [self._parameters(row) for row in rows]
        with connection:
            connection.execute(SQLite.write)
            return connection.executemany(self._sql, parameters).rowcount

    def _parameters(self, row: Mapping[str, Any]) -> tuple[Any, ...]:
        values = list(self._values_of(row))
        for at, convert in self._conversions:
            if values[at] is not None:
                values[at] = convert(values[at])
        return tuple(values)
