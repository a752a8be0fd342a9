"""Spending and tokens over time, for charts. Dollars are floats here, which is exact enough to draw."""

import heapq
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.ledger.measures import GROUPS, MEASURES
from tailrace.gateway.ledger.reading.selection import DAY, Selection
from tailrace.gateway.ledger.reading.sums import rows_to_sum
from tailrace.gateway.store.tables import requests, seats
from tailrace.protocol.message.usage import Tokens

HOUR = timedelta(hours=1)
_MOST_SERIES = 5


class Series(msgspec.Struct):
    name: str | None
    """None stands for all the smaller series together."""
    requests: int
    dollars: list[float]
    tokens: list[int]


def series_by_seat_and_model(
    connection: sa.Connection, selection: Selection, starts: list[datetime], step: timedelta
) -> tuple[list[Series], list[Series]]:
    """Return both lists with the most expensive first. `starts` holds the start of each day or hour up to now."""
    rows, indexes = (
        _rows(connection, selection, starts[0], step),
        {_stamp(start, step): n for n, start in enumerate(starts)},
    )
    dollars = sa.func.coalesce(sa.func.sum(sa.cast(rows.c.cost_usd, sa.Float)), 0)
    tokens = sum((sa.func.coalesce(sa.func.sum(rows.c[name]), 0) for name in Tokens.__struct_fields__), sa.literal(0))
    groups = rows.c.seat_id, rows.c.model, rows.c.day
    # One pass over the records serves both groupings.
    cells = sa.select(*groups, sa.func.sum(rows.c.requests), dollars.label("spent"), tokens).group_by(*groups).cte()
    seat_id, model, day, *measures = cells.c
    sums = [sa.func.sum(measure) for measure in measures]
    by_seat = sa.select(sa.true(), seats.c.name, day, *sums).join_from(cells, seats, seat_id == seats.c.id)
    by_model = sa.select(sa.false(), model, day, *sums)
    found = connection.execute(by_seat.group_by(seats.c.name, day).union_all(by_model.group_by(model, day))).all()
    of_seats, of_models = (sorted(row[1:] for row in found if bool(row[0]) is is_seat) for is_seat in (True, False))
    return _series_in(of_seats, indexes), _series_in(of_models, indexes)


def _series_in(found: list[tuple[Any, ...]], indexes: dict[str, int]) -> list[Series]:
    spending: defaultdict[Any, float] = defaultdict(float)
    for value, _, _, spent, _ in found:
        spending[value] += spent
    names = heapq.nlargest(_MOST_SERIES, spending, spending.__getitem__)
    series = {name: Series(name, 0, [0] * len(indexes), [0] * len(indexes)) for name in (*names, None)}
    for value, stamp, count, spent, used in found:
        # A record from a clock that ran ahead is drawn at the end.
        target, index = series.get(value) or series[None], indexes.get(str(stamp), -1)
        target.requests += int(count)
        target.dollars[index] += spent
        target.tokens[index] += int(used)
    return [one for one in series.values() if one.requests]


def latest_first_token_times(connection: sa.Connection, selection: Selection, among: int) -> list[int]:
    """Return the times to first token, in milliseconds and sorted, of the newest `among` requests."""
    newest = sa.select(requests.c.first_token_ms).where(*selection.conditions())
    times = connection.scalars(newest.order_by(requests.c.created_at.desc()).limit(among))
    return sorted(ms for ms in times if ms is not None)


def _rows(connection: sa.Connection, selection: Selection, start: datetime, step: timedelta) -> sa.Subquery:
    if step == DAY:
        return rows_to_sum(connection, selection, ["day", "seat_id", "model"])
    hour = sa.func.substr(sa.cast(requests.c.created_at, sa.Text), 1, len(_stamp(start, step)))
    values = {**GROUPS, "day": hour, **MEASURES}
    records = sa.select(*(value.label(name) for name, value in values.items()))
    return records.where(*selection.conditions()).subquery()


def _stamp(start: datetime, step: timedelta) -> str:
    return f"{start:%Y-%m-%d}" if step == DAY else f"{start:%Y-%m-%d %H}"
