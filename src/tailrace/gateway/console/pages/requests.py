"""The pages that search the ledger and show one request. A person has the same ones for their own requests."""

from typing import Any

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.keys import find_key
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import seat_names, seat_with_id
from tailrace.gateway.accounts.secret import KEY_PREFIX
from tailrace.gateway.accounts.teams import has_teams
from tailrace.gateway.admin.reports import SEARCH_FIELDS, pruning_in_words, read_search
from tailrace.gateway.admin.request_ids import record_named
from tailrace.gateway.captures.queries import list_captures
from tailrace.gateway.console.access import OPERATOR, SCOPE, needs
from tailrace.gateway.console.context import (
    OWN_PAGE,
    USER_ERRORS,
    ConsoleContext,
    filled_in,
    in_words,
    link,
    requests_path,
    see_other,
)
from tailrace.gateway.console.downloads import capture_response, export_asked_for, records_response
from tailrace.gateway.console.explanation import explain_rate, explain_reads, explain_record
from tailrace.gateway.console.timeline import length_of, row_of_read, timeline_of
from tailrace.gateway.http.queries import query_of
from tailrace.gateway.http.responses import status_of
from tailrace.gateway.ledger.reading.lookup import OUTCOMES, list_records
from tailrace.gateway.ledger.reading.reports import Matches, count_matches
from tailrace.gateway.ledger.reading.sums import pruned_within
from tailrace.gateway.store.paging import WHOLE, Page
from tailrace.gateway.store.scope import Scope
from tailrace.protocol.gateway_headers import STREAM_ID

_ID = f"{{id:{STREAM_ID}}}"
_ON_A_PAGE = 50
_SEATS_SUGGESTED = 500


class Requests:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [
            *self._pages("/requests", Permission.READ_REPORTS),
            *self._pages(f"/{OWN_PAGE}/requests", Permission.USE_OWN_SEAT),
            web.get(f"/requests/{_ID}/captures/{{attempt:[0-9]{{1,4}}}}", self._capture, allow_head=False),
        ]

    def _pages(self, path: str, permission: Permission) -> list[web.RouteDef]:
        checked = needs(permission)
        return [
            web.get(path, checked(self._list)),
            web.get(f"{path}.{{format:csv|json}}", checked(self._export), allow_head=False),
            web.get(f"{path}/{_ID}", checked(self._request)),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        """The Export buttons come here too, so that an export has the form's filters, and its faults are shown."""
        search = filled_in(query_of(request, *SEARCH_FIELDS, "after", "export"))
        after, export = search.pop("after", None), export_asked_for(search)

        def read(connection: sa.Connection) -> dict[str, Any]:
            form = {
                "seat_names": seat_names(connection, _SEATS_SUGGESTED, request[SCOPE]),
                "search": search,
                "records": [],
                "has_teams": has_teams(connection),
            }
            try:
                return form | _results(connection, search, after, request[SCOPE])
            except USER_ERRORS as problem:
                return form | {"problem": in_words(problem), "status": status_of(problem)}

        values = await self._context.store.report(read)
        if "id" in search and len(values["records"]) == 1 and not export:
            return see_other(link(request, f"{requests_path(request)}/{values['records'][0].id}"))
        suggested = {"outcomes": OUTCOMES, "models": self._context.prices.models}
        return await self._context.render(
            request, "requests", values.pop("status", 200), after=after, export=export, **suggested, **values
        )

    async def _export(self, request: web.Request) -> web.StreamResponse:
        search = filled_in(query_of(request, *SEARCH_FIELDS))
        return await records_response(request, self._context.store, search, request.match_info["format"])

    async def _request(self, request: web.Request) -> web.Response:
        record = await record_named(self._context.ledger, request.match_info["id"], request[SCOPE])
        reads = await self._context.ledger.reads.of(record.id) if record.resumable else []

        def read(connection: sa.Connection) -> dict[str, Any]:
            length, key = length_of(record, reads), find_key(connection, record.key_id)
            seat = seat_with_id(connection, key.seat_id)
            return {
                "record": record,
                "key": key,
                "seat": seat,
                "seat_has_page": seat.is_in(request[SCOPE]) and not seat.deleted_at,
                "captures": {capture.attempt: capture for capture in list_captures(connection, WHOLE, record.id)},
                "explanation": explain_record(record),
                "length": length,
                "timeline": timeline_of(record, length),
                "reads": reads,
                "readers": explain_reads(reads),
                "read_rows": [row_of_read(record, one, length) for one in reads],
                "explain_rate": explain_rate,
            }

        return await self._context.render(request, "request", **await self._context.store.report(read))

    @needs(Permission.USE_CAPTURES)
    async def _capture(self, request: web.Request) -> web.Response:
        request_id, attempt = request.match_info["id"], int(request.match_info["attempt"])
        return await capture_response(self._context.store, request[OPERATOR].name, request_id, attempt)


def _results(connection: sa.Connection, search: dict[str, str], after: str | None, scope: Scope) -> dict[str, Any]:
    # An id comes from a complaint, and must not be hidden by filters that were left in the form.
    search = {"id": search["id"]} if "id" in search else search
    selection, only = read_search(connection, search, scope)
    if selection.key_id and KEY_PREFIX in search["key"]:
        # The key itself was pasted, and must not go into the page's links.
        search = search | {"key": selection.key_id[0]}
    found = list_records(connection, selection, Page(_ON_A_PAGE, after), only)
    records, pruned = list(found), pruned_within(connection, selection)
    # Finding the few records of a rare filter takes a whole pass over the index, so it is not done twice.
    is_whole_list = not (after or found.next)
    matches = Matches.among(records) if is_whole_list else count_matches(connection, selection, only)
    return {
        "search": search,
        "records": records,
        "next": found.next,
        "matches": matches,
        "by_cost": only.sort == "cost",
        "since": selection.since,
        "pruning": pruned and pruning_in_words(pruned),
    }
