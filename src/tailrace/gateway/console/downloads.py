"""The files that an operator can download: one capture, or every record that a search finds."""

import asyncio
import csv
import io
from collections.abc import Iterable, Mapping
from functools import partial
from time import monotonic
from typing import Any

import msgspec
import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.captures import export_capture
from tailrace.gateway.admin.csv_columns import RECORD_COLUMNS, csv_cells, record_as_row
from tailrace.gateway.admin.reports import read_search
from tailrace.gateway.console.access import SCOPE
from tailrace.gateway.http.responses import JSON_HEADERS, json_response
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.reports import pruned_within
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.paging import Page
from tailrace.problems import Conflict
from tailrace.protocol.wire.sse import BOM

_RECORDS_AT_ONCE = 200


async def capture_response(store: Store, actor: str, request_id: str, attempt: int | None) -> web.Response:
    capture, file = await store.write(
        lambda connection: export_capture(AdminTransaction(actor, connection), request_id, attempt)
    )
    return json_response(file, _saved_as(f"{capture.request_id}-{capture.attempt}.json"))


async def records_response(
    request: web.Request, store: Store, search: Mapping[str, str], format: str
) -> web.StreamResponse:
    selection, only = await store.report(partial(read_search, given=search, scope=request[SCOPE]))
    pruned = await store.read(partial(pruned_within, selection=selection))
    name = f"requests-pruned-before-{pruned:%Y-%m-%d}.{format}" if pruned else f"requests.{format}"
    # Without the byte order mark, Excel reads a name in the machine's own code page.
    content_type, start, between, end, encode = {
        "csv": ("text/csv; charset=utf-8", BOM + _csv_lines([RECORD_COLUMNS]), b"", b"", _as_csv),
        "json": ("application/json", b"[\n", b",\n", b"\n]\n", _as_json),
    }[format]

    def read(after: str | None, connection: sa.Connection) -> tuple[bytes, str | None]:
        if pruned_within(connection, selection) != pruned:
            raise Conflict("records were pruned during the export")
        found = list_records(connection, selection, Page(_RECORDS_AT_ONCE, after), only)
        return encode(found), found.next

    response = web.StreamResponse(headers=JSON_HEADERS | {"Content-Type": content_type} | _saved_as(name))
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
        # A file that lacks records must not look whole.
        if request.transport:
            request.transport.abort()
    return response


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _as_json(records: Iterable[Record]) -> bytes:
    return b",\n".join(map(msgspec.json.encode, records))


def _as_csv(records: Iterable[Record]) -> bytes:
    return _csv_lines(csv_cells(record_as_row(record), RECORD_COLUMNS) for record in records)


def _csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
