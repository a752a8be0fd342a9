"""Daily totals. They make reports and budgets quick, and outlive the records that are pruned.

A record is in the totals exactly when it is marked as totalled, so a sum is the totals plus the other records.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

import sqlalchemy as sa

from tailrace.gateway.ledger.causes.daily_totals import add_items_and_misses
from tailrace.gateway.ledger.measures import GROUPS, MEASURES, records_as_totals, sum_of
from tailrace.gateway.ledger.upstream_ids import index_upstream_ids
from tailrace.gateway.store.dialects import AddedDollars, SumOfDollars, in_list, insert_into
from tailrace.gateway.store.tables import COSTS, TOTALS, open_batches, requests
from tailrace.protocol.message.usage import Tokens

RECORDS_AT_ONCE = 1000
# The pause between two batches. SQLite has no queue for its lock: other writers poll, at first every few milliseconds.
SECONDS_FOR_OTHER_WRITERS = 0.03
UNTOTALLED = ~requests.c.totalled

_SETTLED = requests.c.running_on.is_(None)
DUE_FOR_TOTALS = sa.select(requests.c.id).where(UNTOTALLED, _SETTLED)


def add_to_totals(connection: sa.Connection, before: datetime | None = None) -> Sequence[tuple[int, int | None]]:
    """Add some of the records that are due, and return the ids of the seat and the team of each."""
    due = DUE_FOR_TOTALS.where(requests.c.created_at < before) if before else DUE_FOR_TOTALS
    chosen = {"ids": connection.scalars(due.limit(RECORDS_AT_ONCE).with_for_update(skip_locked=True)).all()}
    for table in TOTALS:
        connection.execute(_adding_to(table, connection.dialect.name, 1), chosen)
    add_items_and_misses(connection, chosen["ids"], 1)
    index_upstream_ids(connection, chosen["ids"])
    return connection.execute(_MARK, chosen).all()


def take_out_of_totals(connection: sa.Connection, request_ids: Sequence[str]) -> None:
    """Call this before changing a settled record. The record is added to the totals again later."""
    added = sa.select(requests.c.id).where(requests.c.id.in_(request_ids), requests.c.totalled)
    if ids := connection.scalars(added.with_for_update()).all():
        for table in TOTALS:
            connection.execute(_adding_to(table, connection.dialect.name, -1), {"ids": ids})
            keys = [name for name in table.primary_key.columns.keys() if name != "upstream"]  # noqa: SIM118
            touched = sa.select(*(GROUPS[name] for name in keys)).where(requests.c.id.in_(ids))
            connection.execute(table.delete().where(sa.tuple_(*table.c[*keys]).in_(touched), _is_empty(table)))
        add_items_and_misses(connection, ids, -1)
        connection.execute(requests.update().where(requests.c.id.in_(ids)).values(totalled=False))


def move_totals(connection: sa.Connection, table: sa.Table, group: str, moves: Sequence[Mapping[str, Any]]) -> None:
    """A move selects rows by their groups. Its `to` is their new value of `group`, which may have rows already."""
    chosen = [table.c[name] == sa.bindparam(f"move_{name}") for name in moves[0] if name != "to"]
    new = sa.bindparam("move_to", type_=table.c[group].type)
    moved = sa.select(*(new if column.name == group else column for column in table.c)).where(*chosen)
    values = [{f"move_{name}": value for name, value in move.items()} for move in moves]
    connection.execute(_merging(table, connection.dialect.name, moved), values)
    connection.execute(table.delete().where(*chosen), values)


def totals_with(groups: Iterable[str]) -> sa.Table | None:
    """Return the smallest table of totals that has all these groups. Any table's days give its months."""
    wanted = {*groups} - {"month"}
    return next((table for table in TOTALS if wanted <= {*table.primary_key.columns.keys()}), None)


def held_by_batches(connection: sa.Connection, **whose: object) -> Decimal:
    """Return what is held for the message batches whose records have these values, until their cost is known."""
    return Decimal(connection.scalar(_holding(*whose), whose) or 0)


@cache
def _holding(*whose: str) -> sa.Select[str]:
    # As a subquery, the records are looked up from the few open batches, and never the other way round.
    columns = (sa.select(requests.c[name]).where(requests.c.id == open_batches.c.request_id) for name in whose)
    matches = (column.scalar_subquery() == sa.bindparam(name) for column, name in zip(columns, whose, strict=True))
    return sa.select(SumOfDollars(open_batches.c.held_usd)).where(*matches)


def spent_since(connection: sa.Connection, midnight: datetime, **whose: object) -> Decimal:
    """Return the cost since that midnight of the settled records that have these values, such as a `team_id`."""
    period = {"day": midnight.date(), "midnight": midnight}
    if "end_user" in whose:
        # A node whose clock is ahead may have begun the next month.
        days = (datetime.now(UTC) - midnight).days + 2
        whose["months"] = sorted({f"{midnight + timedelta(days=day):%Y-%m}" for day in (*range(0, days, 28), days)})
    return Decimal(connection.scalar(_spending(*whose), whose | period) or 0)


@cache
def _spending(*whose: str) -> sa.Select[str]:
    groups = [name for name in whose if name != "months"]
    table = totals_with(groups)
    assert table is not None
    totalled = sa.select(table.c.cost_usd).where(table.c.day >= sa.bindparam("day"))
    if "months" in whose:
        totalled = totalled.where(table.c.month.in_(sa.bindparam("months", expanding=True)))
    recent = sa.select(requests.c.cost_usd).where(
        UNTOTALLED, _SETTLED, requests.c.created_at >= sa.bindparam("midnight")
    )
    costs = sa.union_all(
        totalled.where(*(table.c[name] == sa.bindparam(name) for name in groups)),
        recent.where(*(GROUPS[name] == sa.bindparam(name) for name in groups)),
    )
    return sa.select(SumOfDollars(costs.subquery().c.cost_usd))


def _is_empty(table: sa.Table) -> sa.ColumnElement[bool]:
    """An upstream that only began answers has spending, but no requests."""
    counts = (sa.func.coalesce(table.c[name], 0) == 0 for name in ("requests", *Tokens.__struct_fields__))
    return sa.and_(*counts, sa.func.coalesce(table.c.cost_usd, "0") == "0")


@cache
def _adding_to(table: sa.Table, dialect: str, sign: int) -> sa.Executable:
    keys = table.primary_key.columns.keys()
    source, columns = records_as_totals(keys)
    rows = sa.select(*(columns[name].label(name) for name in (*keys, *MEASURES))).select_from(source)
    chosen = rows.where(_CHOSEN).subquery().c
    groups = [chosen[name] for name in keys]
    negated = {name: sa.literal("-").concat(chosen[name]) if name in COSTS else -chosen[name] for name in MEASURES}
    sums = sa.select(*groups, *(sum_of(name, chosen[name] if sign > 0 else negated[name]) for name in MEASURES))
    return _merging(table, dialect, sums.group_by(*groups))


def _merging(table: sa.Table, dialect: str, rows: sa.Select[*tuple[Any, ...]]) -> sa.Executable:
    """The rows have the table's columns, in its order."""
    adding = insert_into(table, dialect).from_select(table.c.keys(), rows)
    pairs = {name: (table.c[name], adding.excluded[name]) for name in MEASURES}
    added = {
        name: AddedDollars(old, new) if name in COSTS else sa.func.coalesce(old + new, old, new)
        for name, (old, new) in pairs.items()
    }
    return adding.on_conflict_do_update(index_elements=table.primary_key, set_=added)


_CHOSEN = in_list(requests.c.id, "ids")
_MARK = requests.update().where(_CHOSEN).values(totalled=True).returning(requests.c.seat_id, requests.c.team_id)
