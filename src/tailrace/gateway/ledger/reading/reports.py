"""Usage reports for a period. Whole days come from the daily totals, and the rest from single records."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from tailrace.billing.prices.money import exact_total
from tailrace.gateway.ledger.measures import MEASURES, records_as_totals, sum_of
from tailrace.gateway.ledger.reading.lookup import NO_FILTER, Filter, conditions_of
from tailrace.gateway.ledger.reading.selection import Selection, midnight_after, midnight_before
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.ledger.rows import pruned_before
from tailrace.gateway.ledger.totals import UNTOTALLED, totals_with
from tailrace.gateway.store.paging import WHOLE, Listing, Page, Row
from tailrace.gateway.store.tables import keys, requests, seats

Grouping = Literal["seat", "key", "model", "day", "session"]

_MOST_COUNTED = 10_000
_GROUPED_BY: dict[Grouping, dict[str, str]] = {
    "seat": {"seat": "seat_id"},
    "key": {"key": "key_id", "seat": "seat_id"},
    "model": {"model": "model"},
    "day": {"day": "day"},
    "session": {"session": "session_id", "seat": "seat_id"},
}


class Totals(msgspec.Struct, frozen=True):
    requests: int = 0
    recovered: int = 0
    failed: int = 0
    estimated: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cache_creation_input_tokens: int | None = 0
    cache_read_input_tokens: int | None = 0
    cost_usd: str | None = "0"
    estimated_cost_usd: str | None = "0"
    recovery_cost_usd: str | None = "0"
    cache_hit_rate: float | None = None
    mean_first_token_ms: int | None = None
    refused: int = 0
    unpriced: int = 0


class Matches(NamedTuple):
    requests: int
    cost_usd: str | None
    estimated: bool
    has_more: bool
    """Whether these are only the newest of them."""

    @classmethod
    def among(cls, records: Sequence[Record | Row], *, has_more: bool = False) -> "Matches":
        cost = exact_total([record.cost_usd or "0" for record in records])
        return cls(len(records), cost, any(record.estimated for record in records), has_more)


def count_matches(connection: sa.Connection, selection: Selection, only: Filter) -> Matches:
    """Count what a list of records holds. The daily totals can do that if they cover the very same records."""
    if only == NO_FILTER and (kept := _since_pruning(connection, selection)):
        whole = usage_in_all(connection, kept)
        return Matches(whole.requests, whole.cost_usd, whole.estimated > 0, has_more=False)
    found = sa.select(requests.c.cost_usd, requests.c.estimated).where(*conditions_of(selection, only))
    rows = connection.execute(
        found.order_by(requests.c.created_at.desc(), requests.c.id.desc()).limit(_MOST_COUNTED + 1)
    ).all()
    return Matches.among(rows[:_MOST_COUNTED], has_more=len(rows) > _MOST_COUNTED)


def pruned_within(connection: sa.Connection, selection: Selection) -> datetime | None:
    """Return the midnight before which records have been pruned, if the selection begins earlier."""
    pruned = pruned_before(connection)
    return None if pruned and selection.since and selection.since >= pruned else pruned


def _since_pruning(connection: sa.Connection, selection: Selection) -> Selection | None:
    """Narrow the selection to the days that have not been pruned. Return None if that would leave out a record."""
    if not (pruned := pruned_within(connection, selection)):
        return selection
    older = sa.select(requests.c.id).where(*replace(selection, until=pruned).conditions()).limit(1)
    return None if connection.scalar(older) else replace(selection, since=pruned)


def usage_columns(by: Grouping) -> list[str]:
    return [*_GROUPED_BY[by], *Totals.__struct_fields__, *(["key_name"] if by == "key" else [])]


def usage_by(
    connection: sa.Connection, selection: Selection, by: Grouping, page: Page = WHOLE
) -> Listing[dict[str, Any]]:
    """Return one row for each group, with the columns that `usage_columns` names."""
    names = _GROUPED_BY[by]
    sums = _sums(connection, selection, list(names.values())).subquery()
    groups = [seats.c.name if shown == "seat" else sums.c[name] for shown, name in names.items()]
    query = sa.select(*groups, *(sums.c[name] for name in MEASURES))
    if "seat" in names:
        query = query.join_from(sums, seats, sums.c.seat_id == seats.c.id)
    if by == "key":
        query = query.join(keys, keys.c.id == sums.c.key_id).add_columns(keys.c.name.label("key_name"))
    return Listing(connection, query, groups, page, partial(_grouped, list(names)))


def usage_in_all(connection: sa.Connection, selection: Selection) -> Totals:
    return usage_and_losses(connection, selection)[0]


def usage_and_losses(connection: sa.Connection, selection: Selection) -> tuple[Totals, int]:
    """Return the totals, and the number of answers that broke and were not recovered."""
    sums = connection.execute(_sums(connection, selection, [])).one()
    return _totals_in(sums), sums.lost or 0


def rows_to_sum(connection: sa.Connection, selection: Selection, groups: list[str]) -> sa.Subquery:
    """Return daily totals and single records as one table, with a column for each group and measure."""
    return sa.union_all(*_parts(covered_by_reports(connection, selection), groups)).subquery()


def covered_by_reports(connection: sa.Connection, selection: Selection) -> Selection:
    """Widen the selection to whole days where records have been pruned, since only daily totals remain there."""
    since, until, pruned = selection.since, selection.until, pruned_before(connection)
    if pruned and since and since < pruned:
        since = midnight_before(since)
    if pruned and until and until < pruned:
        until = midnight_after(until)
    return replace(selection, since=since, until=until)


def _sums(connection: sa.Connection, selection: Selection, groups: list[str]) -> sa.Select[*tuple[Any, ...]]:
    parts = rows_to_sum(connection, selection, groups)
    grouped = [parts.c[name] for name in groups]
    return sa.select(*grouped, *(sum_of(name, parts.c[name]) for name in MEASURES)).group_by(*grouped)


def _parts(selection: Selection, groups: list[str]) -> Iterator[sa.Select[*tuple[Any, ...]]]:
    names, needed = [*groups, *MEASURES], {*groups, *selection.groups}
    source, columns = records_as_totals(needed)
    records = sa.select(*(columns[name].label(name) for name in names)).select_from(source)
    records = records.where(*selection.groups_in(columns))
    since, until, table = selection.since, selection.until, totals_with(needed)
    days = replace(selection, since=since and midnight_after(since), until=until and midnight_before(until))
    if table is None or (days.since and days.until and days.since >= days.until):
        yield records.where(*selection.times())
        return
    yield records.where(UNTOTALLED, *days.times())
    if since != days.since:
        yield records.where(*replace(selection, until=days.since).times())
    if until != days.until:
        yield records.where(*replace(selection, since=days.until).times())
    yield sa.select(*(table.c[name] for name in names)).where(*_within(table, days))


def _within(table: sa.Table, days: Selection) -> Iterator[sa.ColumnElement[bool]]:
    yield from days.groups_in(dict(table.c.items()))
    if days.since:
        yield table.c.day >= days.since.date()
    if days.until:
        yield table.c.day < days.until.date()


def _grouped(names: list[str], row: Row) -> dict[str, Any]:
    group = {name: value or None for name, value in zip(names, row, strict=False)}
    return group | asdict(_totals_in(row[len(names) :])) | ({"key_name": row.key_name} if "key" in names else {})


def _totals_in(measures: Sequence[Any]) -> Totals:
    sums = dict(zip(MEASURES, measures, strict=False))
    if not sums["requests"]:
        return Totals()
    del sums["lost"]
    timed, waited, read = sums.pop("timed"), sums.pop("first_token_ms"), sums["cache_read_input_tokens"] or 0
    prompt = read + (sums["input_tokens"] or 0) + (sums["cache_creation_input_tokens"] or 0)
    return Totals(
        **sums,
        cache_hit_rate=round(read / prompt, 4) if prompt else None,
        mean_first_token_ms=round(waited / timed) if timed else None,
    )
