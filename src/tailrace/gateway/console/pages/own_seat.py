"""A person's own page: their budgets, their keys, their latest requests and the lines that set up a client."""

from typing import Any

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.limits.spending import Level, SeatSpending
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import Seat, seat_with_id
from tailrace.gateway.admin.access.own_keys import create_own_key
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.keys import revoke_key
from tailrace.gateway.admin.seats import show_seat
from tailrace.gateway.console.access import SCOPE, needs
from tailrace.gateway.console.context import OWN_PAGE, ConsoleContext, filled_in
from tailrace.gateway.console.pages.seat_forms import FORMS, NOTICES
from tailrace.gateway.console.pages.seats import keys_shown
from tailrace.gateway.console.submissions import PageWithForms, Result
from tailrace.gateway.http.addresses import own_address
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.store.paging import Page
from tailrace.gateway.store.scope import Scope

_REQUESTS_SHOWN = 10


class OwnSeat:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [
            web.get(f"/{OWN_PAGE}", self._page),
            web.post(f"/{OWN_PAGE}/{{form:{'|'.join(_ACTIONS)}}}", self._change),
        ]

    @needs(Permission.USE_OWN_SEAT)
    async def _page(self, request: web.Request) -> web.Response:
        return await self._show(request)

    @needs(Permission.USE_OWN_SEAT)
    async def _change(self, request: web.Request) -> web.Response:
        name = request.match_info["form"]
        page = PageWithForms(self._context, self._show, NOTICES)
        return await page.submit(request, name, _ACTIONS[name], FORMS[name].labels)

    async def _show(self, request: web.Request, status: int = 200, **outcome: Any) -> web.Response:
        context, scope = self._context, request[SCOPE]

        def read(connection: sa.Connection) -> tuple[SeatSpending, dict[str, Any]]:
            seat = _own_seat(connection, scope)
            return SeatSpending.of(connection, seat), {
                "seat": show_seat(connection, seat),
                "records": list(list_records(connection, Selection(scope=scope), Page(_REQUESTS_SHOWN))),
                **keys_shown(connection, seat, scope),
            }

        spending, values = await context.store.report(read)
        budgets = await context.admission.budgets_of(spending)
        values |= {
            "above": [budget for budget in budgets if budget["level"] is not Level.SEAT],
            "team_models": spending.seat.team.limits.models if spending.seat.team else None,
            "editable": True,
            "model": context.example_model_for(spending.seat),
            "base_url": own_address(request, context.settings),
            "labels": {name: FORMS[name].labels for name in _ACTIONS},
            "notice": NOTICES.get(request.query.get("done", "")),
            "typed": {},
        }
        return await context.render(request, "own_seat", status, **values | outcome)


def _own_seat(connection: sa.Connection, scope: Scope) -> Seat:
    assert scope.seat_id is not None
    return seat_with_id(connection, scope.seat_id)


def _create_key(transaction: AdminTransaction, form: dict[str, str]) -> Result:
    create_own_key(transaction, _own_seat(transaction.connection, transaction.scope), filled_in(form))
    return Result(OWN_PAGE)


def _revoke_key(transaction: AdminTransaction, form: dict[str, str]) -> Result:
    revoke_key(transaction, form.get("key", ""))
    return Result(OWN_PAGE, "revoked")


_ACTIONS = {"keys": _create_key, "revoke-key": _revoke_key}
