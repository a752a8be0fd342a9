"""What each seat used in one period. Whole days come from the daily totals, and the rest from single records."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.billing.prices.money import EXACT, ZERO, total
from tailrace.gateway.ledger.causes.tally import ESTIMATED, RECORDS, WITHOUT_MODEL, Item, Miss, Tally
from tailrace.gateway.ledger.measures import sum_of
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.ledger.reading.sums import days_within, parts_of_days, whole_days_in
from tailrace.gateway.ledger.totals import UNTOTALLED
from tailrace.gateway.store.tables import item_totals, miss_totals


@dataclass(slots=True)
class Sum:
    count: int = 0
    cost: Decimal = ZERO

    def add(self, count: int, cost: Decimal) -> None:
        self.count, self.cost = self.count + count, EXACT.add(self.cost, cost)


@dataclass(slots=True)
class Missed(Sum):
    tokens: int = 0
    example: str = ""


@dataclass
class SeatUse:
    by_model: dict[str, dict[tuple[str, str], Sum]] = field(default_factory=dict)
    """For each model, the sums by item and multipliers."""
    other: defaultdict[str, Sum] = field(default_factory=lambda: defaultdict(Sum))
    """The items that belong to no model."""
    by_team: defaultdict[int, Sum] = field(default_factory=lambda: defaultdict(Sum))
    estimated: Decimal = ZERO

    @property
    def cost(self) -> Decimal:
        return total(one.cost for one in self.by_team.values())


class PeriodUse:
    def __init__(self, connection: sa.Connection, selection: Selection) -> None:
        """The selection may have a period, a seat, a team and a scope."""
        self.seats: dict[int, SeatUse] = {}
        self.misses: defaultdict[Miss, Missed] = defaultdict(Missed)
        tally, whose = Tally(), replace(selection, since=None, until=None)
        if days := whole_days_in(selection):
            for *item, count, cost in connection.execute(_sums(item_totals, Item._fields, days)):
                self._add_item(Item(*item), count, Decimal(cost))
            more = sum_of("tokens", miss_totals.c.tokens), sa.func.max(miss_totals.c.example)
            for *miss, count, cost, tokens, example in connection.execute(
                _sums(miss_totals, Miss._fields, days, *more)
            ):
                self._add_miss(Miss(*miss), count, tokens, Decimal(cost), example)
            tally.add(connection.execute(RECORDS.where(*whose.conditions(UNTOTALLED), *days.times())))
        for part in parts_of_days(selection):
            tally.add(connection.execute(RECORDS.where(*part.conditions())))
        for found in tally.items():
            self._add_item(*found)
        for missed in tally.misses():
            self._add_miss(*missed)

    def _add_item(self, item: Item, count: int, cost: Decimal) -> None:
        seat = self.seats.get(item.seat_id) or self.seats.setdefault(item.seat_id, SeatUse())
        if item.item == ESTIMATED:
            seat.estimated = EXACT.add(seat.estimated, cost)
            return
        seat.by_team[item.team_id].add(0, cost)
        if item.item in WITHOUT_MODEL:
            seat.other[item.item].add(count, cost)
        else:
            seat.by_model.setdefault(item.model, {}).setdefault((item.item, item.multipliers), Sum()).add(count, cost)

    def _add_miss(self, miss: Miss, count: int, tokens: int, cost: Decimal, example: str) -> None:
        (sums := self.misses[miss]).add(count, cost)
        sums.tokens, sums.example = sums.tokens + tokens, max(sums.example, example)


def _sums(
    table: sa.Table, names: tuple[str, ...], days: Selection, *more: sa.ColumnElement[Any]
) -> sa.Select[*tuple[Any, ...]]:
    groups = [table.c[name] for name in names]
    sums = sa.select(*groups, *(sum_of(name, table.c[name]) for name in ("count", "cost_usd")), *more)
    return sums.where(*days.groups_in(dict(table.c.items())), *days_within(table, days)).group_by(*groups)
