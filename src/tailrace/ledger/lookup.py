"""Reading records back."""

import sqlalchemy as sa

from tailrace.ledger.record import Record, from_row
from tailrace.ledger.selection import Selection
from tailrace.store.paging import Listing, Page
from tailrace.store.tables import requests, seats

_RECORDS = sa.select(requests, seats.c.name.label("seat")).join_from(requests, seats)


def find_record(connection: sa.Connection, request_id: str, selection: Selection) -> Record | None:
    row = connection.execute(_RECORDS.where(requests.c.id == request_id, *selection.conditions())).first()
    return from_row(row) if row else None


def list_records(connection: sa.Connection, selection: Selection, page: Page) -> Listing[Record]:
    """Newest first."""
    query, order = _RECORDS.where(*selection.conditions()), [requests.c.created_at, requests.c.id]
    return Listing(connection, query, order, page, from_row, descending=True)
