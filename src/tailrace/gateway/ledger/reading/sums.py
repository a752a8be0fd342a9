"""The rows that a report adds up. Whole days come from the daily totals, and the rest from single records."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.gateway.ledger.measures import MEASURES, Columns, month_of, records_as_totals, sum_of
from tailrace.gateway.ledger.reading.selection import Selection, midnight_after, midnight_before
from tailrace.gateway.ledger.rows import pruned_before
from tailrace.gateway.ledger.totals import UNTOTALLED, totals_with
from tailrace.gateway.store.tables import end_user_totals, requests, totals
from tailrace.problems import BadInput

RANK = "rank"
"""A measure to sort by: the cost in billionths of a dollar. It is much quicker to add up than the exact cost."""

_Select = sa.Select[*tuple[Any, ...]]
# The rows of `end_user_totals` lie in this order, and there are few of them for each end user.
_END_USERS_FIRST = ("month", "end_user", "seat_id", "team_id", "key_id", "model", "upstream")


def rows_to_sum(
    connection: sa.Connection,
    selection: Selection,
    groups: Sequence[str],
    measures: Iterable[str] = MEASURES,
    end_users: Sequence[str] | None = None,
) -> sa.Subquery:
    """Return daily totals and single records as one table, with a column for each group and measure."""
    table = totals_with({*groups, *selection.groups})
    if table is None and (pruned := pruned_within(connection, selection)):
        raise BadInput(
            f"records from before {pruned:%Y-%m-%d} have been pruned, and the totals of sessions are kept only by "
            "seat, team, day and month; start the period on that day or later"
        )
    selection, measures = covered_by_reports(connection, selection), list(measures)
    records, days = _records(selection, groups, measures, end_users), _whole_days_in(selection)
    if table is None or days is None:
        return records.where(*selection.times()).subquery()
    return sa.union_all(
        records.where(UNTOTALLED, *days.times()),
        _whole_days(table, days, groups, measures, end_users),
        *(records.where(*part.times()) for part in _parts_of_days(selection)),
    ).subquery()


def _whole_days_in(selection: Selection) -> Selection | None:
    since, until = (
        selection.since and midnight_after(selection.since),
        selection.until and midnight_before(selection.until),
    )
    return None if since and until and since >= until else replace(selection, since=since, until=until)


def _parts_of_days(selection: Selection) -> list[Selection]:
    """Return what `_whole_days_in` leaves out."""
    if not (days := _whole_days_in(selection)):
        return [selection]
    ends = replace(selection, until=days.since), replace(selection, since=days.until)
    return [part for part in ends if part.since != part.until]


def covered_by_reports(connection: sa.Connection, selection: Selection) -> Selection:
    """Widen the selection to whole days where records have been pruned, since only daily totals remain there."""
    since, until, pruned = selection.since, selection.until, pruned_before(connection)
    if pruned and since and since < pruned:
        since = midnight_before(since)
    if pruned and until and until < pruned:
        until = midnight_after(until)
    return replace(selection, since=since, until=until)


def pruned_within(connection: sa.Connection, selection: Selection) -> datetime | None:
    """Return the midnight before which records have been pruned, if the selection begins earlier."""
    pruned = pruned_before(connection)
    return None if pruned and selection.since and selection.since >= pruned else pruned


def _records(
    selection: Selection, groups: Sequence[str], measures: list[str], end_users: Sequence[str] | None
) -> _Select:
    source, columns = records_as_totals({*groups, *selection.groups})
    records = sa.select(*_labelled(columns, [*groups, *measures])).select_from(source)
    if selection.session_id and totals_with({*groups, *selection.groups}) is None:
        # The index alone finds a session's few records.
        of_session = Selection(since=selection.since, until=selection.until, session_id=selection.session_id)
        found = sa.select(requests.c.id).where(*of_session.conditions()).correlate(None)
        records = records.where(requests.c.id.in_(found))
    return records.where(*_narrowed(columns, selection, end_users))


def _whole_days(
    table: sa.Table, days: Selection, groups: Sequence[str], measures: list[str], end_users: Sequence[str] | None
) -> _Select:
    columns = {"month": month_of(table.c.day), **dict(table.c.items())}
    conditions = [*_narrowed(columns, days, end_users), *days_within(table, days)]
    if table is end_user_totals:
        months = sa.select(month_of(totals.c.day)).where(*days_within(totals, days))
        conditions.append(table.c.month.in_(months))
        if {*groups} <= {*_END_USERS_FIRST}:
            sums = (sum_of(value.name, value.element) for value in _labelled(columns, measures))
            first = _END_USERS_FIRST[: max(map(_END_USERS_FIRST.index, ("end_user", *groups))) + 1]
            return sa.select(*_labelled(columns, groups), *sums).where(*conditions).group_by(*table.c[first])
    return sa.select(*_labelled(columns, [*groups, *measures])).where(*conditions)


def _labelled(columns: Columns, names: Iterable[str]) -> list[sa.Label[Any]]:
    # SQLite cuts the fraction off and PostgreSQL rounds it. With the quarter, both undo a float's error.
    rank = sa.cast(sa.cast(columns["cost_usd"], sa.Float) * 10**9 + 0.25, sa.BigInteger)
    return [(rank if name == RANK else columns[name]).label(name) for name in names]


def _narrowed(
    columns: Columns, selection: Selection, end_users: Sequence[str] | None
) -> Iterator[sa.ColumnElement[bool]]:
    yield from selection.groups_in(columns)
    if end_users is not None:
        yield columns["end_user"].in_(end_users)


def days_within(table: sa.Table, days: Selection) -> Iterator[sa.ColumnElement[bool]]:
    if days.since:
        yield table.c.day >= days.since.date()
    if days.until:
        yield table.c.day < days.until.date()
