"""Reading records back."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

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
RUNNING_ON_A_NODE = requests.c.running_on.is_not(None) & (requests.c.running_on != AT_UPSTREAM)


class Filter(msgspec.Struct, frozen=True):
    """The filters that apply to lists of records but not to reports. None does not filter."""

    key: Sequence[str] | None = None
    """The ids of keys."""
    model: str | None = None
    """A name, or part of one: see `_is_named`."""
    outcome: str | None = None
    """One of `OUTCOMES`."""
    session: str | None = None
    id: Sequence[str] | None = None
    """Our own ids, as `own_ids_for` gives them."""

    def conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        if self.key:
            yield requests.c.key_id.in_(self.key)
        if self.model:
            yield _is_named(requests.c.model, self.model) | _is_named(requests.c.requested_model, self.model)
        if self.outcome:
            yield UNRECOVERED if self.outcome == "unrecovered" else requests.c.outcome == self.outcome
        if self.session:
            yield requests.c.session_id == self.session
        if self.id is not None:
            yield requests.c.id.in_(self.id)


NO_FILTER = Filter()


def _is_named(model: sa.ColumnElement[str], typed: str) -> sa.ColumnElement[bool]:
    """A version must end the name, or come before its date, so that `sonnet-5` does not find `sonnet-5-6` too."""
    escaped = re.sub(r"[\\%]", r"\\\g<0>", typed)
    ending = "%" + re.sub(r"[ .-]", "_", escaped).replace("*", "%")
    anywhere, at_end, before_date = (model.ilike(ending + rest, escape="\\") for rest in ("%", "", "-20______"))
    return anywhere & (at_end | before_date) if re.search("[0-9]", typed) else anywhere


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
    """List the records, newest first."""
    query, order = _RECORDS.where(*conditions_of(selection, only)), [requests.c.created_at, requests.c.id]
    return Listing(connection, query, order, page, lambda row: from_row(row).shown_in(selection.scope), descending=True)


def conditions_of(selection: Selection, only: Filter) -> list[sa.ColumnElement[bool]]:
    conditions = list(only.conditions())
    if conditions and selection.seat_id is not None:
        # The `+ 0` keeps the planner off the seat's index, with which it would read every record of the seat.
        conditions.append(requests.c.seat_id + 0 == selection.seat_id)
        selection = replace(selection, seat_id=None)
    return [*selection.conditions(), *conditions]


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
