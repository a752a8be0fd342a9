"""Reading records back."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from tailrace.gateway.ledger.measures import CALLED_UPSTREAM, UNRECOVERED
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.ledger.record import ID_KIND, Outcome, Record, from_row
from tailrace.gateway.ledger.upstream_ids import requests_with_upstream_id
from tailrace.gateway.store.paging import Listing, Page
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import AT_UPSTREAM, requests, seats, teams

OUTCOMES = (*Outcome, "unrecovered")

_RECORDS = (
    sa.select(requests, seats.c.name.label("seat"), teams.c.name.label("team"))
    .join_from(requests, seats)
    .outerjoin(teams, teams.c.id == requests.c.team_id)
)
_CALLS_SEARCHED = 5000
_AT_ANY_TIME = requests.c.created_at.between(datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))
RUNNING_ON_A_NODE = requests.c.running_on.is_not(None) & (requests.c.running_on != AT_UPSTREAM)


class Filter(msgspec.Struct, frozen=True):
    """What applies to lists of records but not to reports. None does not filter."""

    outcome: str | None = None
    """One of `OUTCOMES`."""
    id: Sequence[str] | None = None
    """Our own ids, as `own_ids_for` gives them."""
    sort: Literal["time", "cost"] = "time"

    def conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        if self.outcome:
            yield UNRECOVERED if self.outcome == "unrecovered" else requests.c.outcome == self.outcome
        if self.id is not None:
            yield requests.c.id.in_(self.id)

    @property
    def order(self) -> list[sa.ColumnElement[Any]]:
        cost = sa.cast(sa.func.coalesce(requests.c.cost_usd, "0"), sa.Float)
        return [*([cost] if self.sort == "cost" else []), requests.c.created_at, requests.c.id]


NO_FILTER = Filter()


def is_own_id(request_id: str) -> bool:
    return request_id.startswith(f"{ID_KIND}_")


def own_ids_for(connection: sa.Connection, request_id: str) -> list[str]:
    """Return the ids of the records that an id of ours or of an upstream's may name."""
    return [request_id] if is_own_id(request_id) else requests_with_upstream_id(connection, request_id)


def find_record(connection: sa.Connection, request_id: str, scope: Scope = EVERYTHING) -> Record | None:
    """Find a record by either kind of id. If an upstream has used its id more than once, find the newest."""
    rows = connection.execute(_RECORDS.where(requests.c.id.in_(own_ids_for(connection, request_id))))
    found = [row for row in rows if scope.has(row.team_id, row.seat_id)]
    return from_row(max(found, key=lambda row: row.id)).shown_in(scope) if found else None


def list_records(
    connection: sa.Connection, selection: Selection, page: Page, only: Filter = NO_FILTER
) -> Listing[Record]:
    """List the records, with the newest or the costliest first."""
    conditions = selection.conditions(*only.conditions())
    if only.sort == "cost" and (first := page.with_one_more):
        # An index is enough to find the page. SQLite takes it only if there is a range of times.
        ids = sa.select(requests.c.id).where(*selection.conditions(*only.conditions(), _AT_ANY_TIME))
        conditions = [requests.c.id.in_([*Listing(connection, ids, only.order, first, itemgetter(0), descending=True)])]
    query = _RECORDS.where(*conditions)
    return Listing(
        connection, query, only.order, page, lambda row: from_row(row).shown_in(selection.scope), descending=True
    )


def running_records(connection: sa.Connection, limit: int, scope: Scope = EVERYTHING) -> tuple[list[Record], int]:
    """Return the longest-running records of all nodes, as of their last checkpoint, and how many are running."""
    # Ids rise with time. Sorting by the time itself would have the planner walk all records.
    running = connection.execute(
        sa.select(requests.c.id, requests.c.team_id, requests.c.seat_id).where(RUNNING_ON_A_NODE)
    )
    ids = sorted(row.id for row in running if scope.has(row.team_id, row.seat_id))
    rows = connection.execute(_RECORDS.where(requests.c.id.in_(ids[:limit])).order_by(requests.c.id))
    return [from_row(row) for row in rows], len(ids)


def running_by_seat(connection: sa.Connection) -> Counter[int]:
    return Counter(connection.scalars(sa.select(requests.c.seat_id).where(RUNNING_ON_A_NODE)))


def latest_records_by_upstream(
    connection: sa.Connection, upstreams: list[str], since: datetime, limit: int
) -> dict[str, list[Record]]:
    """Return the newest records that called each upstream, newest first."""
    created_at, attempts = requests.c.created_at, sa.cast(requests.c.attempts, sa.Text)
    # Otherwise the search for an upstream that is not in use would read every record of the period.
    oldest = sa.select(created_at).where(created_at >= since, CALLED_UPSTREAM).order_by(created_at.desc())
    since = connection.scalar(oldest.offset(_CALLS_SEARCHED - 1).limit(1)) or since
    found = {}
    for name in upstreams:
        # The two databases' JSON differs in its spaces and escapes.
        spellings = f'"upstream":{json.dumps(name, ensure_ascii=False)}', f'"upstream": {json.dumps(name)}'
        called = sa.or_(*(attempts.contains(spelling, autoescape=True) for spelling in spellings))
        query = _RECORDS.where(created_at >= since, called).order_by(created_at.desc()).limit(limit)
        found[name] = [from_row(row) for row in connection.execute(query)]
    return found
