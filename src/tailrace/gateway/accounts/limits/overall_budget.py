"""Storing the one budget that covers the whole gateway."""

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.limits.seat_limits import Budget
from tailrace.gateway.store.dialects import insert_into
from tailrace.gateway.store.tables import overall_budget

_THE_ROW = sa.select(overall_budget)


def read_overall_budget(connection: sa.Connection) -> Budget:
    """Its amount is None if there is no overall budget."""
    row = connection.execute(_THE_ROW).first()
    return msgspec.convert(row, Budget, from_attributes=True) if row else Budget()


def write_overall_budget(connection: sa.Connection, budget: Budget) -> None:
    columns = msgspec.to_builtins(budget)
    insert = insert_into(overall_budget, connection.dialect.name).values(id=1, **columns)
    connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=columns))
