"""What each seat used in one period. It comes from the daily totals, and at most half a day's records at each end."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.billing.prices.money import EXACT, ZERO, total
from tailrace.gateway.ledger.causes.tally import ESTIMATED, RECORDS, WITHOUT_MODEL, Item, Miss, Tally
from tailrace.gateway.ledger.measures import sum_of
from tailrace.gateway.ledger.reading.selection import DAY, Selection, midnight_before
from tailrace.gateway.ledger.reading.sums import days_within
from tailrace.gateway.ledger.totals import RECORDS_AT_ONCE, UNTOTALLED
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
    def __init__(self, connection: sa.Connection, selection: Selection, tallies: dict[Selection, Tally]) -> None:
        """The selection has a start. `tallies` keeps the parts of days, since two periods that meet share one."""
        self.seats: dict[int, SeatUse] = {}
        self.misses: defaultdict[Miss, Missed] = defaultdict(Missed)
        days, parts = _days_and_corrections(selection)
        if days:
            self._add_days(connection, days)
        for part, sign in parts:
            if part not in tallies:
                tallies[part] = _tally_of(connection, *part.conditions())
            self._add_tally(tallies[part], sign)

    def _add_days(self, connection: sa.Connection, days: Selection) -> None:
        for *item, count, cost in connection.execute(_sums(item_totals, Item._fields, days)).all():
            self._add_item(Item(*item), count, Decimal(cost))
        more = sum_of("tokens", miss_totals.c.tokens), sa.func.max(miss_totals.c.example)
        for *miss, count, cost, tokens, example in connection.execute(_sums(miss_totals, Miss._fields, days, *more)):
            self._add_miss(Miss(*miss), count, tokens, Decimal(cost), example)
        self._add_tally(_tally_of(connection, *days.conditions(UNTOTALLED)), 1)

    def _add_tally(self, tally: Tally, sign: int) -> None:
        for item, count, cost in tally.items():
            self._add_item(item, sign * count, EXACT.multiply(cost, sign))
        for miss, count, tokens, cost, example in tally.misses():
            self._add_miss(miss, sign * count, sign * tokens, EXACT.multiply(cost, sign), example if sign > 0 else "")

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


def _days_and_corrections(selection: Selection) -> tuple[Selection | None, list[tuple[Selection, int]]]:
    """Move each end to its nearest midnight. Return those days, and the parts of days to add (1) or take away (-1)."""
    since, until = selection.since, selection.until
    assert since
    if until and until - since <= DAY / 2:
        return None, [(selection, 1)]
    days = replace(selection, since=midnight_before(since + DAY / 2), until=until and midnight_before(until + DAY / 2))
    parts = []
    for end, midnight, sign in ((since, days.since, -1), (until, days.until, 1)):
        if end and midnight and end != midnight:
            part = replace(selection, since=min(end, midnight), until=max(end, midnight))
            parts.append((part, sign if midnight < end else -sign))
    return days, parts


def _tally_of(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Tally:
    tally = Tally()
    for rows in connection.execute(RECORDS.where(*conditions)).partitions(RECORDS_AT_ONCE):
        tally.add(rows)
    return tally


def _sums(
    table: sa.Table, names: tuple[str, ...], days: Selection, *more: sa.ColumnElement[Any]
) -> sa.Select[*tuple[Any, ...]]:
    groups = [table.c[name] for name in names]
    sums = sa.select(*groups, *(sum_of(name, table.c[name]) for name in ("count", "cost_usd")), *more)
    return sums.where(*days.groups_in(dict(table.c.items())), *days_within(table, days)).group_by(*groups)
