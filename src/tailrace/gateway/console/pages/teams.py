"""The pages that list teams beside the overall budget, and show one team with its seats and limits."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import sqlalchemy as sa
from aiohttp import web

from tailrace.billing.prices.money import total
from tailrace.gateway.accounts.limits.seat_limits import BudgetRule, Period
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import list_seats
from tailrace.gateway.accounts.teams import Team, list_teams
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.limits.overall_budget import show_overall_budget
from tailrace.gateway.admin.seats import show_seat
from tailrace.gateway.admin.teams import show_team, team_warnings
from tailrace.gateway.console.access import OPERATOR, SCOPE, needs
from tailrace.gateway.console.context import USER_ERRORS, ConsoleContext, in_words, link, see_other
from tailrace.gateway.console.pages.seat_forms import address_of
from tailrace.gateway.console.pages.team_forms import (
    FORMS,
    NOTICES,
    TEAM_LABELS,
    create_team,
    set_overall_budget,
    team_at,
)
from tailrace.gateway.console.submissions import FormAction, Result, Submission
from tailrace.gateway.http.responses import status_of
from tailrace.gateway.ledger.reading.reports import usage_by
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.store.paging import WHOLE, Page

_TEAM = "/teams/{address:[0-9]{1,9}-[0-9a-f]+}"
_ON_A_PAGE = 50


class Teams:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/teams", self._list),
            web.post("/teams", self._create),
            web.post("/budget", self._set_budget),
            web.get(_TEAM, self._team),
            web.post(f"{_TEAM}/{{form:{'|'.join(FORMS)}}}", self._change),
        ]

    @needs(Permission.READ_REPORTS)
    async def _list(self, request: web.Request) -> web.Response:
        return await self._show_list(request)

    @needs(Permission.MANAGE_TEAMS)
    async def _create(self, request: web.Request) -> web.Response:
        return await self._submit(request, "create", create_team, self._show_list)

    @needs(Permission.MANAGE_TEAMS)
    async def _set_budget(self, request: web.Request) -> web.Response:
        return await self._submit(request, "budget", set_overall_budget, self._show_list)

    @needs(Permission.READ_REPORTS)
    async def _team(self, request: web.Request) -> web.Response:
        return await self._show_team(request)

    @needs(Permission.MANAGE_TEAMS)
    async def _change(self, request: web.Request) -> web.Response:
        name, address = request.match_info["form"], request.match_info["address"]

        def change(transaction: AdminTransaction, form: dict[str, str]) -> Result:
            return FORMS[name](transaction, team_at(transaction.connection, address, transaction.scope), form)

        return await self._submit(request, name, change, self._show_team)

    async def _submit(
        self,
        request: web.Request,
        name: str,
        action: FormAction,
        show: Callable[..., Awaitable[web.Response]],
    ) -> web.Response:
        submission = Submission(request)
        act = partial(submission.act_once, action=lambda transaction: action(transaction, dict(submission.fields)))
        try:
            result = await self._context.run_action(request, act)
        except USER_ERRORS as problem:
            refusal = {"problem": in_words(problem, TEAM_LABELS), "typed": {name: submission.fields}}
            return await show(request, status_of(problem), **refusal)
        # A redirect could not carry these.
        if result.warnings:
            show = self._show_list if result.page == "teams" else show
            return await show(request, notice=NOTICES.get(result.notice or ""), warnings=result.warnings)
        return see_other(link(request, result.page, done=result.notice))

    async def _show_list(self, request: web.Request, status: int = 200, **outcome: Any) -> web.Response:
        def read(connection: sa.Connection) -> dict[str, Any]:
            found = list_teams(connection, Page(_ON_A_PAGE, request.query.get("after")), request[SCOPE])
            teams = [shown_team(connection, team) for team in list(found)]
            overall = show_overall_budget(connection) if request[OPERATOR].may(Permission.READ_GATEWAY) else None
            return {"teams": teams, "next": found.next, "overall": overall}

        return await self._render(request, "teams", status, await self._context.store.report(read) | outcome)

    async def _show_team(self, request: web.Request, status: int = 200, **outcome: Any) -> web.Response:
        def read(connection: sa.Connection) -> dict[str, Any]:
            team = team_at(connection, request.match_info["address"], request[SCOPE])
            warnings = list(team_warnings(connection, team, self._context.seat_rules.models))
            shown = {"team": shown_team(connection, team), "warnings": warnings, **_seats_of(connection, team)}
            return shown | {"takes_seats": request[OPERATOR].may_manage_seats_of(team.id)}

        return await self._render(request, "team", status, await self._context.store.report(read) | outcome)

    async def _render(self, request: web.Request, template: str, status: int, values: dict[str, Any]) -> web.Response:
        shared = {
            "notice": NOTICES.get(request.query.get("done", "")),
            "labels": TEAM_LABELS,
            "choices": {"period": Period, "budget_rule": BudgetRule},
            "typed": {},
        }
        return await self._context.render(request, template, status, **shared | values)


def shown_team(connection: sa.Connection, team: Team) -> dict[str, object]:
    return show_team(connection, team) | {"address": address_of(team)}


def _seats_of(connection: sa.Connection, team: Team) -> dict[str, Any]:
    """Return the seats that have cost the team most in its present period, and what seats that have left cost it."""
    period = Selection(since=team.limits.period.start(datetime.now(UTC)), team_id=team.id)
    costs = {row["seat"]: Decimal(row["cost_usd"] or 0) for row in usage_by(connection, period, "seat")}
    seats = [(seat, costs.pop(seat.name, Decimal())) for seat in list_seats(connection, WHOLE, scope=team.scope)]
    seats.sort(key=lambda pair: pair[1], reverse=True)
    return {
        "seats": [
            show_seat(connection, seat) | {"address": address_of(seat), "for_team": cost}
            for seat, cost in seats[:_ON_A_PAGE]
        ],
        "spent_by_former_seats": total(costs.values()),
    }
