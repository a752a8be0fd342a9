"""Reading the ledger: single records, lists and totals."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from tailrace.ledger.record import Outcome, Record, from_row
from tailrace.protocol.usage import Tokens
from tailrace.store.tables import requests, seats

Grouping = Literal["seat", "key", "model", "day", "session"]

_SEAT = seats.c.name.label("seat")
_RECORDS = sa.select(requests, _SEAT).join_from(requests, seats)
_GROUPS: dict[Grouping, list[sa.Label[Any]]] = {
    "seat": [_SEAT],
    "key": [requests.c.key_id.label("key"), _SEAT],
    "model": [sa.func.coalesce(requests.c.model, requests.c.requested_model).label("model")],
    "day": [sa.func.date(requests.c.created_at).label("day")],
    "session": [requests.c.session_id.label("session"), _SEAT],
}
_TOTALS: list[sa.Label[Any]] = [
    sa.func.count().label("requests"),
    sa.func.count().filter(requests.c.outcome == Outcome.RECOVERED).label("recovered"),
    sa.func.count().filter(requests.c.outcome == Outcome.FAILED).label("failed"),
    sa.func.count().filter(requests.c.estimated).label("estimated"),
    *(sa.func.sum(requests.c[name]).label(name) for name in Tokens.__struct_fields__),
    sa.null().label("cost_usd"),
]


class Selection(msgspec.Struct, frozen=True):
    """Which records a report covers. None means all."""

    seat_id: int | None = None
    since: datetime | None = None

    def conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        if self.seat_id is not None:
            yield requests.c.seat_id == self.seat_id
        if self.since is not None:
            yield requests.c.created_at >= self.since


def find_record(connection: sa.Connection, request_id: str, seat_id: int) -> Record | None:
    query = _RECORDS.where(requests.c.id == request_id, requests.c.seat_id == seat_id)
    row = connection.execute(query).mappings().first()
    return from_row(row) if row else None


def list_records(connection: sa.Connection, selection: Selection, limit: int | None) -> Iterator[Record]:
    """Newest first."""
    query = _RECORDS.where(*selection.conditions()).order_by(requests.c.created_at.desc()).limit(limit)
    return map(from_row, connection.execute(query).mappings())


def usage_columns(by: Grouping) -> list[str]:
    return [column.name for column in (*_GROUPS[by], *_TOTALS)]


def usage_totals(connection: sa.Connection, selection: Selection, by: Grouping) -> list[dict[str, Any]]:
    """One row for each group, with the columns that `usage_columns` names."""
    group = _GROUPS[by]
    query = sa.select(*group, *_TOTALS).join_from(requests, seats).where(*selection.conditions())
    rows = connection.execute(query.group_by(*group).order_by(*group))
    return [dict(zip(usage_columns(by), row, strict=True)) for row in rows]
