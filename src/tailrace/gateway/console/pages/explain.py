"""The page that says why spending changed."""

from typing import Any

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import seat_names
from tailrace.gateway.accounts.teams import list_teams
from tailrace.gateway.admin.reports import EXPLAIN_FIELDS, explanation_of
from tailrace.gateway.console.access import SCOPE, needs
from tailrace.gateway.console.charts import waterfall
from tailrace.gateway.console.context import USER_ERRORS, ConsoleContext, filled_in, in_words
from tailrace.gateway.http.queries import query_of
from tailrace.gateway.http.responses import status_of
from tailrace.gateway.ledger.causes.wording import TITLES
from tailrace.gateway.store.paging import Page

_SUGGESTED = 500


class Explain:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [web.get("/explain", self._page)]

    @needs(Permission.READ_REPORTS)
    async def _page(self, request: web.Request) -> web.Response:
        search, scope = filled_in(query_of(request, *EXPLAIN_FIELDS)), request[SCOPE]

        def read(connection: sa.Connection) -> dict[str, Any]:
            teams = [team.name for team in list_teams(connection, Page(_SUGGESTED), scope)]
            form = {"seat_names": seat_names(connection, _SUGGESTED, scope), "teams": teams}
            try:
                report = explanation_of(connection, search, scope)
            except USER_ERRORS as problem:
                return form | {"problem": in_words(problem), "status": status_of(problem)}
            steps = [float(line.change_usd) for line in report.rounded()]
            return form | {"report": report, "spans": waterfall(float(report.earlier_period.cost_usd), steps)}

        values = await self._context.store.report(read)
        values |= {"search": search, "titles": TITLES}
        return await self._context.render(request, "reports/explain", values.pop("status", 200), **values)
