"""The page that lists the people who use single sign-on, and signs one out or removes them."""

from typing import Any

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import seat_with_id
from tailrace.gateway.accounts.sign_on.people import list_people
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.console.access import needs
from tailrace.gateway.console.context import ConsoleContext
from tailrace.gateway.console.pages.seat_forms import address_of
from tailrace.gateway.console.submissions import PageWithForms, Result
from tailrace.gateway.sign_on.people import remove_person, show_person, sign_out_person
from tailrace.gateway.store.paging import Page

_ON_A_PAGE = 100
_ACTIONS = {"sign-out": sign_out_person, "remove": remove_person}
_NOTICES = {"sign-out": "They are signed out everywhere.", "remove": "They are removed, and their seat stays."}


class People:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [web.get("/people", self._page), web.post(f"/people/{{form:{'|'.join(_ACTIONS)}}}", self._change)]

    @needs(Permission.MANAGE_ACCESS)
    async def _page(self, request: web.Request) -> web.Response:
        return await self._show(request)

    @needs(Permission.MANAGE_ACCESS)
    async def _change(self, request: web.Request) -> web.Response:
        name = request.match_info["form"]

        def change(transaction: AdminTransaction, form: dict[str, str]) -> Result:
            _ACTIONS[name](transaction, form.get("person", ""))
            return Result("people", name)

        return await PageWithForms(self._context, self._show, _NOTICES).submit(request, name, change, {})

    async def _show(self, request: web.Request, status: int = 200, **outcome: Any) -> web.Response:
        after = request.query.get("after")

        def read(connection: sa.Connection) -> dict[str, Any]:
            found = list_people(connection, Page(_ON_A_PAGE, after))
            people = [
                show_person(connection, person) | {"address": address_of(seat_with_id(connection, person.seat_id))}
                for person in list(found)
            ]
            return {"people": people, "next": found.next}

        values = {"after": after, "notice": _NOTICES.get(request.query.get("done", ""))}
        values |= await self._context.store.report(read)
        return await self._context.render(request, "sign_on/people", status, **values | outcome)
