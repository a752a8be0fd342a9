"""The rule for when a seat's day is far above its usual."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple

import sqlalchemy as sa

from tailrace.gateway.ledger.measures import sum_of
from tailrace.gateway.ledger.reading.selection import DAY
from tailrace.gateway.store.tables import totals

_DAYS_LOOKED_AT, _FEWEST_DAYS = 28, 5


class Spike(NamedTuple):
    seat_id: int
    spent: Decimal
    usual: Decimal
    usual_day: date
    """An earlier day that cost exactly `usual`."""


def find_spikes(
    connection: sa.Connection, seat_ids: Collection[int], midnight: datetime, factor: Decimal, floor: Decimal
) -> Iterator[Spike]:
    """Yield those of the seats that have a spike on the day that begins at that midnight."""
    today = midnight.date()
    spent = {seat_id: days[today] for seat_id, days in _daily_costs(connection, seat_ids, today, today).items()}
    if not (costly := [seat_id for seat_id, cost in spent.items() if cost >= floor]):
        return
    for seat_id, days in _daily_costs(connection, costly, today - _DAYS_LOOKED_AT * DAY, today - DAY).items():
        if len(days) >= _FEWEST_DAYS:
            median = statistics.median_high((cost, day) for day, cost in days.items())
            usual, usual_day = max(median, (days.get(today - 7 * DAY, Decimal()), today - 7 * DAY))
            if spent[seat_id] >= max(usual * factor, usual + floor):
                yield Spike(seat_id, spent[seat_id], usual, usual_day)


def _daily_costs(
    connection: sa.Connection, seat_ids: Collection[int], first: date, last: date
) -> dict[int, dict[date, Decimal]]:
    """Idle days are left out."""
    sums = sa.select(totals.c.seat_id, totals.c.day, sum_of("cost_usd", totals.c.cost_usd))
    sums = sums.where(totals.c.seat_id.in_(seat_ids), totals.c.day.between(first, last))
    costs: defaultdict[int, dict[date, Decimal]] = defaultdict(dict)
    for seat_id, day, cost in connection.execute(sums.group_by(totals.c.seat_id, totals.c.day)):
        if amount := Decimal(cost or 0):
            costs[seat_id][day] = amount
    return costs
