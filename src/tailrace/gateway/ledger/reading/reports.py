"""Usage reports for a period: in all, or with a row for each group."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict, replace

from tailrace.billing.prices.money import exact_total
from tailrace.gateway.ledger.measures import MEASURES, sum_of
from tailrace.gateway.ledger.reading.lookup import Filter
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.ledger.reading.sums import RANK, pruned_within, rows_to_sum
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.ledger.totals import totals_with
from tailrace.gateway.store.dialects import TagValue
from tailrace.gateway.store.paging import WHOLE, Listing, Page, Row, position_in
from tailrace.gateway.store.scope import Scope
from tailrace.gateway.store.tables import keys, requests, seats, tag_totals, teams
from tailrace.protocol.wire.strict_json import loads

Grouping = str
"""One or more of `GROUPINGS`, or `TAG` and a tag's name, with commas between them."""
GROUPINGS = {
    "seat": "seat_id",
    "key": "key_id",
    "team": "team_id",
    "session": "session_id",
    **{name: name for name in ("end_user", "model", "upstream", "day", "month")},
}
"""Each column that a report can be grouped by, with the group of the totals that it comes from."""
TAG = "tag:"

_MOST_COUNTED = 10_000
_TOTALS_SEARCHED = 500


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
    # A list and a report differ on what belongs to a model or an upstream.
    is_totalled = totals_with(selection.groups) is not None and not selection.groups & {"model", "upstream"}
    conditions = list(only.conditions())
    if is_totalled and not conditions and (kept := _since_pruning(connection, selection)):
        whole = usage_in_all(connection, kept)
        return Matches(whole.requests, whole.cost_usd, whole.estimated > 0, has_more=False)
    found = sa.select(requests.c.cost_usd, requests.c.estimated).where(*selection.conditions(*conditions))
    rows = connection.execute(
        found.order_by(requests.c.created_at.desc(), requests.c.id.desc()).limit(_MOST_COUNTED + 1)
    ).all()
    return Matches.among(rows[:_MOST_COUNTED], has_more=len(rows) > _MOST_COUNTED)


def _since_pruning(connection: sa.Connection, selection: Selection) -> Selection | None:
    """Narrow the selection to the days that have not been pruned. Return None if that would leave out a record."""
    if not (pruned := pruned_within(connection, selection)):
        return selection
    older = sa.select(requests.c.id).where(*replace(selection, until=pruned).conditions()).limit(1)
    return None if connection.scalar(older) else replace(selection, since=pruned)


def groups_of(by: Grouping) -> list[str]:
    """Return the columns that say what a row stands for. A key or a session comes with its seat."""
    names = by.split(",")
    return [*names, "seat"] if {"key", "session"} & {*names} and "seat" not in names else names


def usage_columns(by: Grouping) -> list[str]:
    return [*(names := groups_of(by)), *Totals.__struct_fields__, *(["key_name"] if "key" in names else [])]


def usage_by(
    connection: sa.Connection, selection: Selection, by: Grouping, page: Page = WHOLE, *, costliest_first: bool = False
) -> Listing[dict[str, Any]]:
    """Return one row for each group, with the columns that `usage_columns` names."""
    names, ranked, end_users = groups_of(by), [RANK] if costliest_first else [], None
    if "end_user" in names and (first := page.with_one_more):
        # Finding out who is on the page takes a fraction of the time that all their figures would.
        end_users = _end_users_on(connection, selection, names, ranked, first)
    query, order = _by_groups(connection, selection, names, [*MEASURES, *ranked], end_users)
    return Listing(connection, query, order, page, partial(_grouped, names))


def recent_tag_names(connection: sa.Connection, scope: Scope) -> list[str]:
    """Return the names of the tags on the latest days' requests, with the most used first."""
    tagged = sa.select(tag_totals.c.tags).where(*Selection(scope=scope).groups_in(dict(tag_totals.c.items())))
    latest = connection.scalars(tagged.order_by(tag_totals.c.day.desc()).limit(_TOTALS_SEARCHED))
    return [name for name, _ in Counter(name for tags in latest for name in loads(tags)).most_common()]


def usage_in_all(connection: sa.Connection, selection: Selection) -> Totals:
    return usage_and_losses(connection, selection)[0]


def usage_and_losses(connection: sa.Connection, selection: Selection) -> tuple[Totals, int]:
    """Return the totals, and the number of answers that broke and were not recovered."""
    rows = rows_to_sum(connection, selection, [])
    sums = connection.execute(sa.select(*(sum_of(name, rows.c[name]) for name in MEASURES))).one()
    return _totals_in(sums), sums.lost or 0


def _end_users_on(
    connection: sa.Connection, selection: Selection, names: list[str], ranked: list[str], page: Page
) -> list[str]:
    """Return the end users that the page has, and perhaps some more."""
    if ranked or names[0] != "end_user":
        query, order = _by_groups(connection, selection, names, ranked)
        return [*{*Listing(connection, query, order, page, lambda row: row[names.index("end_user")])}]
    # In the order of their names, each has at least one row, so the other groups do not matter.
    _, order = _by_groups(connection, selection, names, [])
    seen = [position_in(page.after, order)[0]] if page.after else []
    end_user = rows_to_sum(connection, selection, ["end_user"], []).c.end_user
    later = sa.select(end_user).where(*(end_user > name for name in seen)).distinct().order_by(end_user)
    return [*seen, *connection.scalars(later.limit(page.limit))]


def _by_groups(
    connection: sa.Connection,
    selection: Selection,
    names: list[str],
    measures: list[str],
    end_users: list[str] | None = None,
) -> tuple[sa.Select[*tuple[Any, ...]], list[sa.ColumnElement[Any]]]:
    """Return a query for the groups and then the measures, and the order of its rows."""
    sources = [GROUPINGS.get(name, "tags") for name in names]
    rows = rows_to_sum(connection, selection, [*dict.fromkeys(sources)], measures, end_users).c
    values = [
        rows[GROUPINGS[name]]
        if name in GROUPINGS
        else sa.func.coalesce(TagValue(rows.tags, name.removeprefix(TAG)), "")
        for name in names
    ]
    labelled = [value.label(f"group_{number}") for number, value in enumerate(values)]
    sums = sa.select(*labelled, *(sum_of(name, rows[name]) for name in measures)).group_by(*labelled).subquery()
    shown: dict[str, sa.ColumnElement[Any]] = dict(zip(names, sums.c, strict=False))
    source: sa.FromClause = sums
    for name, table in (("seat", seats), ("team", teams), ("key", keys)):
        if name in shown:
            source = source.outerjoin(table, table.c.id == shown[name])
            shown[name] = shown[name] if table is keys else sa.func.coalesce(table.c.name, "")
    key_name = [keys.c.name.label("key_name")] if "key" in shown else []
    query = sa.select(*shown.values(), *(sums.c[name] for name in measures), *key_name).select_from(source)
    return query, [*([-sa.func.coalesce(sums.c[RANK], 0)] if RANK in measures else []), *shown.values()]


def _grouped(names: list[str], row: Row) -> dict[str, Any]:
    group = {name: value or None for name, value in zip(names, row, strict=False)}
    return group | asdict(_totals_in(row[len(names) :])) | ({"key_name": row.key_name} if "key" in names else {})


def _totals_in(measures: Sequence[Any]) -> Totals:
    sums = dict(zip(MEASURES, measures, strict=False))
    if sums["requests"] is None:
        return Totals()
    del sums["lost"]
    timed, waited, read = sums.pop("timed"), sums.pop("first_token_ms"), sums["cache_read_input_tokens"] or 0
    prompt = read + (sums["input_tokens"] or 0) + (sums["cache_creation_input_tokens"] or 0)
    return Totals(
        **sums,
        cache_hit_rate=round(read / prompt, 4) if prompt else None,
        mean_first_token_ms=round(waited / timed) if timed else None,
    )
