"""Bounds the tags in the totals of pruned days, where a tag such as a request's id would keep a row for each record."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import sqlalchemy as sa

from tailrace.gateway.store.paging import columns_of
from tailrace.gateway.store.tables import end_user_totals, tag_totals
from tailrace.protocol.wire.strict_json import as_text, loads

MOST_TAG_SETS = 1000
"""For one seat on one day."""

_Tags = Mapping[str, str]


class Thinning(NamedTuple):
    """The tags that one day loses, and what `move_totals` must be given for each table."""

    names: set[str]
    moves: dict[sa.Table, list[dict[str, Any]]]


def days_with_too_many_tags(connection: sa.Connection, before: date) -> Sequence[date]:
    days = sa.select(tag_totals.c.day).where(tag_totals.c.day < before).group_by(*tag_totals.c["seat_id", "day"])
    return connection.scalars(days.having(sa.func.count(tag_totals.c.tags.distinct()) > MOST_TAG_SETS).distinct()).all()


def thinning_of(connection: sa.Connection, day: date) -> Thinning:
    # `tag_totals` comes last, since it tells a later run that this one did not finish.
    rows = {
        end_user_totals: _keys_on(connection, end_user_totals, day, end_user_totals.c.month == f"{day:%Y-%m}"),
        tag_totals: _keys_on(connection, tag_totals, day),
    }
    of_seat: defaultdict[int, dict[str, _Tags]] = defaultdict(dict)
    for row in rows[tag_totals]:
        of_seat[row["seat_id"]][row["tags"]] = loads(row["tags"])
    dropped = {seat_id: _names_to_drop(tag_sets.values()) for seat_id, tag_sets in of_seat.items()}

    def moves(keys: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        moved = (row | {"to": _without(loads(row["tags"]), dropped[row["seat_id"]])} for row in keys)
        return [row for row in moved if row["to"] != row["tags"]]

    return Thinning(set().union(*dropped.values()), {table: moves(keys) for table, keys in rows.items()})


def _keys_on(
    connection: sa.Connection, table: sa.Table, day: date, *more: sa.ColumnElement[bool]
) -> list[dict[str, Any]]:
    return [*map(columns_of, connection.execute(sa.select(*table.primary_key).where(table.c.day == day, *more)))]


def _names_to_drop(tag_sets: Collection[_Tags]) -> set[str]:
    """Keep as many tags as fit. Those whose values are repeated the most come first."""
    uses = Counter(name for tags in tag_sets for name in tags)
    values = Counter(name for name, _ in {pair for tags in tag_sets for pair in tags.items()})
    names = sorted(uses, key=lambda name: (values[name] / uses[name], values[name], name))

    def sets_with_first(count: int) -> int:
        rest = {*names[count:]}
        return len({_without(tags, rest) for tags in tag_sets})

    return {*names[bisect_right(range(1, len(names) + 1), MOST_TAG_SETS, key=sets_with_first) :]}


def _without(tags: _Tags, names: set[str]) -> str:
    return as_text({name: value for name, value in tags.items() if name not in names})
