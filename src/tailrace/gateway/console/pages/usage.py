"""The page of usage reports, with their exports and the monthly statement."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from aiohttp import web
from msgspec.structs import replace

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import seat_names
from tailrace.gateway.accounts.secret import KEY_PREFIX
from tailrace.gateway.accounts.teams import list_teams
from tailrace.gateway.admin.reports import FILTER_FIELDS, STATEMENT_FIELDS, USAGE_FIELDS, read_usage_query
from tailrace.gateway.console.access import SCOPE, needs
from tailrace.gateway.console.context import USER_ERRORS, ConsoleContext, filled_in, in_words
from tailrace.gateway.console.downloads import export_asked_for, statement_response, usage_response
from tailrace.gateway.http.queries import query_of
from tailrace.gateway.http.responses import status_of
from tailrace.gateway.ledger.reading.reports import TAG, groups_of, recent_tag_names, usage_in_all
from tailrace.gateway.ledger.reading.selection import DAY
from tailrace.gateway.ledger.reading.sums import covered_by_reports
from tailrace.gateway.store.paging import Page
from tailrace.gateway.store.scope import Scope
from tailrace.protocol.request.attribution import read_tags, tags_as_text

_ON_A_PAGE = 50
_SUGGESTED = 500
_TAGS_OFFERED = 4
_MONTHS_OFFERED = 24


class Usage:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/usage", self._page),
            web.get("/usage.{format:csv|json}", self._export, allow_head=False),
            web.get("/statement.csv", self._statement, allow_head=False),
        ]

    @needs(Permission.READ_REPORTS)
    async def _page(self, request: web.Request) -> web.Response:
        query, scope = query_of(request, *USAGE_FIELDS, "after", "export"), request[SCOPE]
        search = {"by": "seat"} | filled_in(query or {"since": "this month"})
        after, export = search.pop("after", None), export_asked_for(search)

        def read(connection: sa.Connection) -> dict[str, Any]:
            teams = [team.name for team in list_teams(connection, Page(_SUGGESTED), scope)]
            tags = [TAG + name for name in recent_tag_names(connection, scope)[:_TAGS_OFFERED]]
            groupings = [*["team"] * bool(teams), "seat", "end-user", *tags, "model", "upstream", "day", "month"]
            form = {"seat_names": seat_names(connection, _SUGGESTED, scope), "teams": teams, "groupings": groupings}
            try:
                return form | _report(connection, search, after, scope)
            except USER_ERRORS as problem:
                return form | {"search": search, "rows": [], "problem": in_words(problem), "status": status_of(problem)}

        values = await self._context.store.report(read)
        values |= {"after": after, "export": export, "models": self._context.prices.models, "months": _months()}
        return await self._context.render(request, "reports/usage", values.pop("status", 200), **values)

    @needs(Permission.READ_REPORTS)
    async def _export(self, request: web.Request) -> web.StreamResponse:
        search = {"by": "seat"} | filled_in(query_of(request, *USAGE_FIELDS))
        return await usage_response(request, self._context.store, search, request.match_info["format"])

    @needs(Permission.READ_REPORTS)
    async def _statement(self, request: web.Request) -> web.StreamResponse:
        given = filled_in(query_of(request, *STATEMENT_FIELDS))
        return await statement_response(request, self._context.store, given, "csv")


def _report(connection: sa.Connection, search: dict[str, str], after: str | None, scope: Scope) -> dict[str, Any]:
    query = read_usage_query(connection, search, scope)
    groups = groups_of(query.by or "")
    if "sort" not in search:
        query = replace(query, costliest_first=groups[0] not in ("day", "month"))
    if query.selection.key_id and KEY_PREFIX in search["key"]:
        # The key itself was pasted, and must not go into the page's links.
        search = search | {"key": query.selection.key_id[0]}
    found = query.rows(connection, Page(_ON_A_PAGE, after))
    filters = {name: value for name, value in search.items() if name in FILTER_FIELDS}
    rows = [row | {"filters": _narrowed_to(row, groups, filters)} for row in found]
    covered = covered_by_reports(connection, query.selection)
    return {
        "search": search,
        "sort": "cost" if query.costliest_first else "name",
        "groups": groups,
        "rows": rows,
        "next": found.next,
        "totals": usage_in_all(connection, covered),
        "period": covered,
        "is_widened": covered != query.selection,
    }


def _narrowed_to(row: dict[str, Any], groups: list[str], filters: dict[str, str]) -> dict[str, str] | None:
    """Return the filters that select only this row's requests, or None if no filter can."""
    narrowed = dict(filters)
    for name in groups:
        if (value := row[name] or ("none" if name == "team" else None)) is None:
            return None
        if name.startswith(TAG):
            narrowed["tag"] = tags_as_text(read_tags(narrowed.get("tag", "")) | {name.removeprefix(TAG): value})
        elif name not in ("day", "month"):
            narrowed[name] = value
    if time := row.get("day") or row.get("month"):
        narrowed |= {"since": str(time), "until": str(time)}
    return narrowed


def _months() -> list[str]:
    """The present month comes first."""
    days = [datetime.now(UTC)]
    while len(days) < _MONTHS_OFFERED:
        days.append(days[-1].replace(day=1) - DAY)
    return [f"{day:%B %Y}" for day in days]
