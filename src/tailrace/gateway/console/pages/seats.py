"""The pages that list seats, and show one seat with its limits and keys."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.key_rules import Resumable
from tailrace.gateway.accounts.keys import list_keys
from tailrace.gateway.accounts.limits.seat_limits import BudgetRule, Period
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import Seat
from tailrace.gateway.accounts.sign_on.people import person_with_seat
from tailrace.gateway.accounts.teams import list_teams
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.model_names import model_warnings, refused_alias_warnings, team_model_warnings
from tailrace.gateway.admin.seats import seats_of, show_seat
from tailrace.gateway.console.access import OPERATOR, SCOPE, needs
from tailrace.gateway.console.context import FORM, USER_ERRORS, ConsoleContext, in_words, link, see_other
from tailrace.gateway.console.pages.seat_forms import FORMS, NOTICES, SEAT_LABELS, address_of, create_seat, seat_at
from tailrace.gateway.console.pages.teams import shown_team
from tailrace.gateway.console.retirements import retirement_warnings
from tailrace.gateway.console.submissions import PageWithForms, Result, Submission
from tailrace.gateway.http.addresses import own_address
from tailrace.gateway.http.responses import status_of
from tailrace.gateway.ledger.reading.lookup import running_by_seat
from tailrace.gateway.ledger.reading.reports import usage_by
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.paging import WHOLE, Page
from tailrace.gateway.store.scope import Scope
from tailrace.recovery.policy import Mode

_SEAT = "/seats/{address:[0-9]{1,9}-[0-9a-f]+}"
_SEATS_ON_A_PAGE = 50
_KEYS_SHOWN = 100
_SWITCH = {None: "default", True: "on", False: "off"}
_CHOICES = {
    "period": Period,
    "budget_rule": BudgetRule,
    "recovery": ["default", *Mode],
    "resumable": Resumable,
    "switch": _SWITCH,
}


class Seats:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/seats", self._list),
            web.post("/seats", self._create),
            web.get("/seats/{address:[0-9]{1,9}}", self._seat),
            web.get(_SEAT, self._seat),
            web.post(f"{_SEAT}/{{form:{'|'.join(FORMS)}}}", self._change),
        ]

    @needs(Permission.READ_REPORTS)
    async def _list(self, request: web.Request) -> web.Response:
        return await self._show_list(request)

    async def _show_list(self, request: web.Request, status: int = 200, problem: str | None = None) -> web.Response:
        search, page = request.query.get("q", ""), Page(_SEATS_ON_A_PAGE, request.query.get("after"))
        team = request.query.get("team") or None

        def read(connection: sa.Connection) -> dict[str, Any]:
            found, running = seats_of(connection, team, page, request[SCOPE], search), running_by_seat(connection)
            rows = [_shown(connection, seat, running) for seat in list(found)]
            teams = list(list_teams(connection, WHOLE, request[SCOPE]))
            return {
                "seats": rows,
                "next": found.next,
                "team": team,
                "team_names": [one.name for one in teams],
                "own_team_names": [one.name for one in teams if request[OPERATOR].may_manage_seats_of(one.id)],
            }

        values = await self._context.store.report(read)
        values |= {"problem": problem, "notice": _notice_in(request), "search": search, "typed": request.get(FORM, {})}
        return await self._context.render(request, "seats", status, periods=Period, labels=SEAT_LABELS, **values)

    @needs(Permission.MANAGE_SEATS)
    async def _create(self, request: web.Request) -> web.Response:
        submission = Submission(request)
        create = partial(submission.act_once, action=partial(create_seat, form=submission.fields))
        try:
            result = await self._context.run_action(request, create)
        except USER_ERRORS as problem:
            return await self._show_list(request, status_of(problem), in_words(problem, SEAT_LABELS))
        return see_other(link(request, result.page, done=result.notice))

    @needs(Permission.READ_REPORTS)
    async def _seat(self, request: web.Request) -> web.Response:
        return await self._show_seat(request)

    async def _show_seat(self, request: web.Request, status: int = 200, **outcome: Any) -> web.Response:
        address = request.match_info["address"]
        scope, settings, known = request[SCOPE], self._context.settings, self._context.seat_rules.models

        def read(connection: sa.Connection) -> tuple[Seat, dict[str, Any]]:
            seat = seat_at(connection, address, scope)
            return seat, _seat_details(connection, seat, scope, settings)

        seat, values = await self._context.store.report(read)
        # These show for as long as they hold, and not only when the list is saved.
        warnings = [*outcome.pop("warnings", ()), *model_warnings(seat.limits.models or (), known)]
        warnings += [*team_model_warnings([seat], known), *values["warnings"]]
        values |= {
            "model": self._context.example_model_for(seat),
            "base_url": own_address(request, self._context.settings),
            "choices": _CHOICES,
            "labels": {name: form.labels for name, form in FORMS.items()},
            "notice": _notice_in(request),
            "warnings": list(dict.fromkeys(warnings)),
            "typed": {},
            "editable": request[OPERATOR].may_manage_seats_of(seat.team_id),
        }
        return await self._context.render(request, "seat", status, **values | outcome)

    @needs(Permission.MANAGE_SEATS)
    async def _change(self, request: web.Request) -> web.Response:
        form = FORMS[name := request.match_info["form"]]

        def change(transaction: AdminTransaction, fields: dict[str, str]) -> Result:
            seat = seat_at(transaction.connection, request.match_info["address"], transaction.scope)
            return form.action(transaction, seat, fields)

        return await PageWithForms(self._context, self._show_seat, NOTICES).submit(request, name, change, form.labels)


def keys_shown(connection: sa.Connection, seat: Seat, scope: Scope) -> dict[str, Any]:
    """Return what the table of a seat's keys needs."""
    period = Selection(seat.id, seat.limits.period.start(datetime.now(UTC)), scope=scope)
    newest_first = sorted(list_keys(connection, seat, WHOLE), key=lambda key: (key.works, key.created_at), reverse=True)
    return {
        "keys": newest_first[:_KEYS_SHOWN],
        "more_keys": len(newest_first[_KEYS_SHOWN:]),
        "use": {row["key"]: row for row in usage_by(connection, period, "key")},
    }


def _notice_in(request: web.Request) -> str | None:
    return NOTICES.get(request.query.get("done", ""))


def _shown(connection: sa.Connection, seat: Seat, running: Mapping[int, int]) -> dict[str, Any]:
    return show_seat(connection, seat) | {"address": address_of(seat), "running": running[seat.id]}


def _seat_details(connection: sa.Connection, seat: Seat, scope: Scope, settings: Settings) -> dict[str, Any]:
    return {
        "seat": _shown(connection, seat, running_by_seat(connection)),
        "team": seat.team and shown_team(connection, seat.team),
        "team_names": [team.name for team in list_teams(connection, WHOLE, scope)],
        "warnings": [
            *retirement_warnings(connection, settings, scope, seat.id),
            *refused_alias_warnings([seat], settings.model_aliases),
        ],
        "is_a_persons": person_with_seat(connection, seat.id) is not None,
        **keys_shown(connection, seat, scope),
    }
