"""The files that an operator can download: one capture, or every record or audit entry that a search finds."""

import asyncio
import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.admin.access.audit_search import AUDIT_COLUMNS, entry_as_row, list_audit, read_audit_search
from tailrace.gateway.admin.audit import AdminTransaction, AuditEntry
from tailrace.gateway.admin.captures import export_capture
from tailrace.gateway.admin.csv_columns import RECORD_COLUMNS, Row, csv_cells, record_as_row
from tailrace.gateway.admin.reports import read_search
from tailrace.gateway.console.access import SCOPE
from tailrace.gateway.http.responses import JSON_HEADERS, json_response
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.reports import pruned_within
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.paging import Listing, Page
from tailrace.problems import BadValue, Conflict
from tailrace.protocol.wire.sse import BOM

_ROWS_AT_ONCE = 200
_T = TypeVar("_T")


async def capture_response(store: Store, actor: str, request_id: str, attempt: int | None) -> web.Response:
    capture, file = await store.write(
        lambda connection: export_capture(AdminTransaction(actor, connection), request_id, attempt)
    )
    return json_response(file, _saved_as(f"{capture.request_id}-{capture.attempt}.json"))


def export_asked_for(search: dict[str, str]) -> str | None:
    """Take out of a page's query the format that one of its Export buttons named."""
    if (format := search.pop("export", None)) not in (None, "csv", "json"):
        raise BadValue("export", "expected csv or json")
    return format


async def records_response(
    request: web.Request, store: Store, search: Mapping[str, str], format: str
) -> web.StreamResponse:
    selection, only = await store.report(partial(read_search, given=search, scope=request[SCOPE]))
    pruned = await store.read(partial(pruned_within, selection=selection))
    name = f"requests-pruned-before-{pruned:%Y-%m-%d}" if pruned else "requests"

    def records(connection: sa.Connection, page: Page) -> Listing[Record]:
        if pruned_within(connection, selection) != pruned:
            raise Conflict("records were pruned during the export")
        return list_records(connection, selection, page, only)

    return await _export(request, store, name, format, records, RECORD_COLUMNS, record_as_row)


async def audit_response(
    request: web.Request, store: Store, search: Mapping[str, str], format: str
) -> web.StreamResponse:
    conditions = await store.report(partial(read_audit_search, given=search, scope=request[SCOPE]))

    def entries(connection: sa.Connection, page: Page) -> Listing[AuditEntry]:
        return list_audit(connection, conditions, page)

    return await _export(request, store, "audit", format, entries, AUDIT_COLUMNS, entry_as_row)


async def _export(
    request: web.Request,
    store: Store,
    name: str,
    format: str,
    listing: Callable[[sa.Connection, Page], Listing[_T]],
    columns: Sequence[str],
    as_row: Callable[[_T], Row],
) -> web.StreamResponse:
    # Without the byte order mark, Excel reads a name in the machine's own code page.
    content_type, start, between, end = {
        "csv": ("text/csv; charset=utf-8", BOM + _csv_lines([columns]), b"", b""),
        "json": ("application/json", b"[\n", b",\n", b"\n]\n"),
    }[format]

    def read(after: str | None, connection: sa.Connection) -> tuple[bytes, str | None]:
        found = listing(connection, Page(_ROWS_AT_ONCE, after))
        if format == "csv":
            return _csv_lines(csv_cells(as_row(item), columns) for item in found), found.next
        return between.join(map(msgspec.json.encode, found)), found.next

    response = web.StreamResponse(headers=JSON_HEADERS | {"Content-Type": content_type} | _saved_as(f"{name}.{format}"))
    await response.prepare(request)
    try:
        after = None
        while start or after:
            began = monotonic()
            chunk, after = await store.report(partial(read, after))
            # The report's thread holds the GIL, which live streams need too, so pause for as long as it ran.
            await asyncio.sleep(monotonic() - began if after else 0)
            await response.write((start or between) + chunk)
            start = b""
        await response.write_eof(end)
    except (StoreError, Conflict, ConnectionError):
        # A file that lacks rows must not look whole.
        if request.transport:
            request.transport.abort()
    return response


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
