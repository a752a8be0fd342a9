"""What a record adds to the totals, and under which groups.

To add a measure, name its column in `COUNTS` or `COSTS` of `store/tables.py`, and add it to each of `TOTALS` in a
migration. It sums the record's column of the same name, unless `_COUNTED` says otherwise.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from tailrace.billing.metering.attempt import CALLER_ERROR_TYPES
from tailrace.gateway.ledger.record import SHARED_MEASURES, Outcome
from tailrace.gateway.store.dialects import SumOfDollars
from tailrace.gateway.store.tables import COSTS, COUNTS, NO_TAGS, NO_TEAM, requests

Columns = Mapping[str, sa.ColumnElement[Any]]

_FAILED = requests.c.outcome == Outcome.FAILED
CALLED_UPSTREAM = sa.cast(requests.c.attempts, sa.Text) != "[]"
_ABOUT_ACCOUNT = requests.c.error["about_account"].as_string().is_not(None)
_BAD_REQUEST = sa.func.coalesce(requests.c.error["type"].as_string(), "").in_(CALLER_ERROR_TYPES) & ~_ABOUT_ACCOUNT
UNRECOVERED = requests.c.outcome.in_([Outcome.FAILED, Outcome.INTERRUPTED]) & CALLED_UPSTREAM & ~_BAD_REQUEST


def month_of(day: sa.ColumnElement[Any]) -> sa.ColumnElement[str]:
    return sa.func.substr(sa.cast(day, sa.Text), 1, len("2026-12"), type_=sa.Text)


def _one_if(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[int]:
    return sa.case((condition, 1), else_=0)


GROUPS: Columns = {
    "seat_id": requests.c.seat_id,
    "day": sa.func.date(requests.c.created_at, type_=sa.Date),
    "month": month_of(requests.c.created_at),
    "key_id": requests.c.key_id,
    # A primary key cannot be null.
    "model": sa.func.coalesce(requests.c.model, requests.c.requested_model, ""),
    "team_id": sa.func.coalesce(requests.c.team_id, NO_TEAM),
    "tags": sa.func.coalesce(requests.c.tags, NO_TAGS),
    **{name: sa.func.coalesce(requests.c[name], "") for name in ("session_id", "end_user", "upstream")},
}
_COUNTED: Columns = {
    "requests": sa.literal(1),
    "recovered": _one_if(requests.c.outcome == Outcome.RECOVERED),
    "failed": _one_if(_FAILED),
    "refused": _one_if(_FAILED & ~CALLED_UPSTREAM),
    "lost": _one_if(UNRECOVERED),
    "estimated": _one_if(requests.c.estimated),
    "unpriced": _one_if(requests.c.cost_usd.is_(None)),
    "timed": _one_if(requests.c.first_token_ms.is_not(None)),
}
MEASURES: Columns = {name: _COUNTED[name] if name in _COUNTED else requests.c[name] for name in (*COUNTS, *COSTS)}


def sum_of(name: str, values: sa.ColumnElement[Any]) -> sa.Label[Any]:
    return (SumOfDollars(values) if name in COSTS else sa.cast(sa.func.sum(values), sa.BigInteger)).label(name)


def records_as_totals(groups: Iterable[str]) -> tuple[sa.FromClause, Columns]:
    """Return the records, and the columns that give them the shape of a table of totals with these groups.

    By upstream, a record has a row for each upstream at which it spent something.
    """
    return (_BY_UPSTREAM, _COLUMNS_BY_UPSTREAM) if "upstream" in groups else (requests, {**GROUPS, **MEASURES})


def _share_of(name: str) -> sa.ColumnElement[Any]:
    """What is not shared out, such as the count of requests, goes to the upstream of the last attempt."""
    if name not in SHARED_MEASURES:
        return sa.case((_shares.c.key != requests.c.upstream, None if name in COSTS else 0), else_=MEASURES[name])
    share = sa.cast(_shares.c.value[name].as_string(), requests.c[name].type)
    return sa.case((_shares.c.key.is_(None), MEASURES[name]), else_=share)


_shares = sa.func.json_each(requests.c.upstream_shares).table_valued(
    sa.column("key", sa.Text), sa.column("value", sa.JSON), name="shares"
)
_BY_UPSTREAM = requests.outerjoin(_shares, sa.true())
_COLUMNS_BY_UPSTREAM: Columns = {
    **GROUPS,
    "upstream": sa.func.coalesce(_shares.c.key, requests.c.upstream, ""),
    **{name: _share_of(name) for name in MEASURES},
}
