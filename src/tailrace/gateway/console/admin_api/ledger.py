"""The admin routes for reports, records, captures and prices."""

import asyncio
from functools import partial

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.admin import captures, reports
from tailrace.gateway.admin.fields import read_choice, read_count, read_fields
from tailrace.gateway.admin.maintenance import pruning
from tailrace.gateway.admin.maintenance.erasure import erase_end_user
from tailrace.gateway.admin.prices import price_report
from tailrace.gateway.admin.request_ids import record_named
from tailrace.gateway.captures.queries import list_captures
from tailrace.gateway.console.access import OPERATOR, SCOPE, needs
from tailrace.gateway.console.admin_api.base import AdminRoutes, Route
from tailrace.gateway.console.downloads import capture_response, statement_response, usage_response
from tailrace.gateway.http.queries import page_of, paged_query_of, query_of
from tailrace.gateway.http.requests import read_fields_of
from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.sums import pruned_within
from tailrace.protocol.gateway_headers import STREAM_ID


class LedgerRoutes(AdminRoutes):
    def _routes(self) -> list[Route]:
        return [
            ("GET", "/usage", self._usage),
            ("GET", "/explain", self._explain),
            ("GET", "/statement", self._statement),
            ("GET", "/requests", self._records),
            ("GET", f"/requests/{{id:{STREAM_ID}}}", self._record),
            ("GET", f"/requests/{{id:{STREAM_ID}}}/reads", self._reads),
            ("GET", "/captures", self._captures),
            ("GET", f"/captures/{{id:{STREAM_ID}}}", self._export_capture),
            ("DELETE", f"/captures/{{id:{STREAM_ID}}}", self._delete_captures),
            ("POST", "/prune", self._prune),
            ("POST", "/end-users/erase", self._erase_end_user),
            ("GET", "/prices", self._show_prices),
        ]

    @needs(Permission.READ_REPORTS)
    async def _usage(self, request: web.Request) -> web.StreamResponse:
        page, query = paged_query_of(request, *reports.USAGE_FIELDS, "format")
        format, given = _format_in(query, "json"), {"by": "seat"} | query
        if format == "csv":
            query_of(request, *reports.USAGE_FIELDS, "format")
            return await usage_response(request, self._store, given, format)
        read = partial(reports.read_usage_query, given=given, scope=request[SCOPE])
        return await self._report(lambda connection: reports.usage_report(connection, read(connection), page))

    @needs(Permission.READ_REPORTS)
    async def _explain(self, request: web.Request) -> web.Response:
        given = query_of(request, *reports.EXPLAIN_FIELDS)
        return await self._report(partial(reports.explanation_of, given=given, scope=request[SCOPE]))

    @needs(Permission.READ_REPORTS)
    async def _statement(self, request: web.Request) -> web.StreamResponse:
        query = query_of(request, *reports.STATEMENT_FIELDS, "format")
        return await statement_response(request, self._store, query, _format_in(query, "csv"))

    @needs(Permission.READ_REPORTS)
    async def _records(self, request: web.Request) -> web.Response:
        page, query = paged_query_of(request, *reports.SEARCH_FIELDS)

        def search(connection: sa.Connection) -> object:
            selection, only = reports.read_search(connection, query, request[SCOPE])
            found = page_of(list_records(connection, selection, page, only))
            return found | {"pruned_before": pruned_within(connection, selection)}

        return await self._report(search)

    @needs(Permission.READ_REPORTS)
    async def _record(self, request: web.Request) -> web.Response:
        query_of(request)
        return encoded_response(await record_named(self._ledger, request.match_info["id"], request[SCOPE]))

    @needs(Permission.READ_REPORTS)
    async def _reads(self, request: web.Request) -> web.Response:
        query_of(request)
        record = await record_named(self._ledger, request.match_info["id"], request[SCOPE])
        return encoded_response({"data": await self._ledger.reads.of(record.id)})

    @needs(Permission.USE_CAPTURES)
    async def _captures(self, request: web.Request) -> web.Response:
        page, _ = paged_query_of(request)
        return await self._report(lambda connection: page_of(list_captures(connection, page)))

    @needs(Permission.USE_CAPTURES)
    async def _export_capture(self, request: web.Request) -> web.Response:
        attempt = read_fields(query_of(request, "attempt"), {"attempt": read_count}).get("attempt")
        return await capture_response(self._store, request[OPERATOR].name, request.match_info["id"], attempt)

    @needs(Permission.USE_CAPTURES)
    async def _delete_captures(self, request: web.Request) -> web.Response:
        return encoded_response({"data": await self._run_without_fields(request, captures.delete_captures)})

    @needs(Permission.MANAGE_GATEWAY)
    async def _prune(self, request: web.Request) -> web.Response:
        query_of(request)
        given = await read_fields_of(request, self._settings)
        return encoded_response(await asyncio.to_thread(pruning.prune, self._store, request[OPERATOR].name, given))

    @needs(Permission.MANAGE_GATEWAY)
    async def _erase_end_user(self, request: web.Request) -> web.Response:
        """The name is in the body, since addresses end up in logs."""
        query_of(request)
        given = await read_fields_of(request, self._settings)
        return encoded_response(await asyncio.to_thread(erase_end_user, self._store, request[OPERATOR].name, given))

    @needs(Permission.READ_REPORTS)
    async def _show_prices(self, request: web.Request) -> web.Response:
        query_of(request)
        return encoded_response(price_report(self._configuration.now.prices, self._settings))


def _format_in(query: dict[str, str], default: str) -> str:
    """Take the format out of the query."""
    given = {"format": query.pop("format", default)}
    return str(read_fields(given, {"format": partial(read_choice, ("json", "csv"))})["format"])
