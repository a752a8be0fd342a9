"""Keeps the daily totals of cost items and of cache misses, in the transactions that keep the other totals."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import cache
from typing import Any

import sqlalchemy as sa

from tailrace.billing.prices.money import EXACT, ZERO, exact
from tailrace.gateway.ledger.causes.tally import RECORDS, Item, Tally
from tailrace.gateway.ledger.measures import GROUPS
from tailrace.gateway.store.dialects import AddedDollars, in_list, insert_into
from tailrace.gateway.store.tables import item_totals, miss_totals, requests

_CHOSEN = RECORDS.add_columns(GROUPS["day"]).where(in_list(requests.c.id, "ids"))


def add_items_and_misses(connection: sa.Connection, request_ids: Sequence[str], sign: int) -> None:
    """With a sign of -1, it takes them out."""
    tallies: defaultdict[date, Tally] = defaultdict(Tally)
    for *record, day in connection.execute(_CHOSEN, {"ids": request_ids}).all():
        tallies[day].add([tuple(record)])
    for table, rows_of in ((item_totals, _item_rows), (miss_totals, _miss_rows)):
        if rows := [{"day": day, **row} for day in sorted(tallies) for row in rows_of(tallies[day], sign)]:
            connection.execute(_adding_to(table, connection.dialect.name), rows)
            if sign < 0:
                is_empty = table.c["count"] == 0, table.c.cost_usd == "0"
                connection.execute(table.delete().where(table.c.day.in_(tallies), *is_empty))


def _item_rows(tally: Tally, sign: int) -> list[dict[str, Any]]:
    sums: dict[Item, tuple[int, Decimal]] = {}
    for item, count, cost in tally.items():
        earlier_count, earlier_cost = sums.get(item, (0, ZERO))
        sums[item] = earlier_count + count, EXACT.add(earlier_cost, cost)
    return [item._asdict() | _signed(sign, *sums[item]) for item in sorted(sums)]


def _miss_rows(tally: Tally, sign: int) -> list[dict[str, Any]]:
    return [
        miss._asdict() | _signed(sign, count, cost) | {"tokens": sign * tokens, "example": example}
        for miss, count, tokens, cost, example in sorted(tally.misses())
    ]


def _signed(sign: int, count: int, cost: Decimal) -> dict[str, Any]:
    return {"count": sign * count, "cost_usd": exact(EXACT.multiply(cost, sign)) if cost else "0"}


@cache
def _adding_to(table: sa.Table, dialect: str) -> sa.Executable:
    adding = insert_into(table, dialect)
    new = adding.excluded
    sums: dict[str, Any] = {name: table.c[name] + new[name] for name in ("count", "tokens") if name in table.c}
    sums["cost_usd"] = AddedDollars(table.c.cost_usd, new.cost_usd)
    if table is miss_totals:
        sums["example"] = sa.case((new["count"] > 0, new.example), else_=table.c.example)
    return adding.on_conflict_do_update(index_elements=table.primary_key.columns, set_=sums)
