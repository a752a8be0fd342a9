"""The page that searches and exports the audit trail."""

from typing import Any

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.admin.access.audit_search import (
    AUDIT_FILTERS,
    KINDS_OF_ACTION,
    changes_in_words,
    list_audit,
    read_audit_search,
)
from tailrace.gateway.admin.audit import ACTIONS
from tailrace.gateway.console.access import SCOPE, needs
from tailrace.gateway.console.context import USER_ERRORS, ConsoleContext, filled_in, in_words
from tailrace.gateway.console.downloads import audit_response, export_asked_for
from tailrace.gateway.http.queries import query_of
from tailrace.gateway.http.responses import status_of
from tailrace.gateway.store.paging import Page

_ON_A_PAGE = 50


class Audit:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [web.get("/audit", self._list), web.get("/audit.{format:csv|json}", self._export, allow_head=False)]

    @needs(Permission.READ_AUDIT)
    async def _list(self, request: web.Request) -> web.Response:
        search = filled_in(query_of(request, *AUDIT_FILTERS, "after", "export"))
        after, export = search.pop("after", None), export_asked_for(search)

        def read(connection: sa.Connection) -> dict[str, Any]:
            conditions = read_audit_search(connection, search, request[SCOPE])
            found = list_audit(connection, conditions, Page(_ON_A_PAGE, after))
            return {"entries": [(entry, changes_in_words(entry)) for entry in found], "next": found.next}

        try:
            status, values = 200, await self._context.store.report(read)
        except USER_ERRORS as problem:
            status, values = status_of(problem), {"problem": in_words(problem), "entries": []}
        form = {"search": search, "after": after, "export": export, "actions": sorted([*KINDS_OF_ACTION, *ACTIONS])}
        return await self._context.render(request, "audit", status, **form, **values)

    @needs(Permission.READ_AUDIT)
    async def _export(self, request: web.Request) -> web.StreamResponse:
        search = filled_in(query_of(request, *AUDIT_FILTERS))
        return await audit_response(request, self._context.store, search, request.match_info["format"])
