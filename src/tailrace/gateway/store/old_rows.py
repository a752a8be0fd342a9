"""Deleting a table's old rows a few at a time, so that no deletion holds the write lock for long."""

from typing import Any, NamedTuple

import sqlalchemy as sa


class OldRows(NamedTuple):
    key: sa.Column[Any]
    is_old: sa.ColumnElement[bool]

    def exist(self, connection: sa.Connection) -> bool:
        return connection.scalar(sa.select(self.key).where(self.is_old).limit(1)) is not None

    def delete_some(self, connection: sa.Connection, limit: int) -> int:
        some = sa.select(self.key).where(self.is_old).limit(limit)
        return connection.execute(self.key.table.delete().where(self.key.in_(some))).rowcount
