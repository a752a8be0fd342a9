"""The operator's downloads: one capture, a report, or every record or audit entry that a search finds."""

import asyncio
import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from tempfile import SpooledTemporaryFile
from time import monotonic
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa
from aiohttp import web
from msgspec.structs import replace

from tailrace.gateway.admin.access.audit_search import AUDIT_COLUMNS, entry_as_row, list_audit, read_audit_search
from tailrace.gateway.admin.audit import AdminTransaction, AuditEntry
from tailrace.gateway.admin.captures import export_capture
from tailrace.gateway.admin.csv_columns import RECORD_COLUMNS, Row, csv_cells, record_as_row
from tailrace.gateway.admin.fields import Given
from tailrace.gateway.admin.reports import read_month, read_search, read_usage_query
from tailrace.gateway.console.access import SCOPE
from tailrace.gateway.http.responses import JSON_HEADERS, json_response
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.reports import usage_columns
from tailrace.gateway.ledger.reading.statement import STATEMENT_COLUMNS, statement_of
from tailrace.gateway.ledger.reading.sums import pruned_within
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.paging import Listing, Page
from tailrace.problems import BadValue, Conflict
from tailrace.protocol.wire.sse import BOM

_ROWS_AT_ONCE = 200
_T = TypeVar("_T")
_MOST_IN_MEMORY = 16 * 2**20
_CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "json": "application/json"}
_Report = tuple[str, Sequence[str], Iterable[Row]]
"""The name of a report's file, its columns and its rows."""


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
        # By cost, each of these pages would take a pass over all the records.
        return list_records(connection, selection, page, replace(only, sort="time"))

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
    start, between, end = {
        "csv": (BOM + _csv_lines([columns]), b"", b""),
        "json": (b"[\n", b",\n", b"\n]\n"),
    }[format]

    def read(after: str | None, connection: sa.Connection) -> tuple[bytes, str | None]:
        found = listing(connection, Page(_ROWS_AT_ONCE, after))
        if format == "csv":
            return _csv_lines(csv_cells(as_row(item), columns) for item in found), found.next
        return between.join(map(msgspec.json.encode, found)), found.next

    response = web.StreamResponse(
        headers=JSON_HEADERS | {"Content-Type": _CONTENT_TYPES[format]} | _saved_as(f"{name}.{format}")
    )
    if request.method == "HEAD":
        return response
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


async def usage_response(request: web.Request, store: Store, given: Given, format: str) -> web.StreamResponse:
    def read(connection: sa.Connection) -> _Report:
        query = read_usage_query(connection, given, request[SCOPE])
        return "usage", usage_columns(query.by or ""), query.rows(connection)

    return await _report_response(request, store, read, format)


async def statement_response(request: web.Request, store: Store, given: Given, format: str) -> web.StreamResponse:
    def read(connection: sa.Connection) -> _Report:
        month = read_month(connection, given, request[SCOPE])
        return f"statement-{month.since:%Y-%m}", STATEMENT_COLUMNS, statement_of(connection, month)

    return await _report_response(request, store, read, format)


async def _report_response(
    request: web.Request, store: Store, read: Callable[[sa.Connection], _Report], format: str
) -> web.StreamResponse:
    """All its rows must be from one moment, so they go to a file, and a slow reader holds no transaction open."""

    def write(connection: sa.Connection) -> str:
        name, columns, rows = read(connection)
        if format == "csv":
            file.write(BOM + _csv_lines([columns]))
            lines = (csv_cells(row, columns) for row in rows)
            file.writelines(iter(lambda: _csv_lines(islice(lines, _ROWS_AT_ONCE)), b""))
        else:
            file.write(b"[")
            for number, row in enumerate(rows):
                file.write((b",\n" if number else b"\n") + msgspec.json.encode(row))
            file.write(b"\n]\n")
        return name

    with SpooledTemporaryFile(_MOST_IN_MEMORY) as file:
        name = await store.report(write)
        headers = {"Content-Type": _CONTENT_TYPES[format], "Content-Length": str(file.tell())}
        response = web.StreamResponse(headers=JSON_HEADERS | headers | _saved_as(f"{name}.{format}"))
        if request.method == "HEAD":
            return response
        await response.prepare(request)
        file.seek(0)
        with suppress(ConnectionError):
            while chunk := await asyncio.to_thread(file.read, 2**20):
                await response.write(chunk)
    return response


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
