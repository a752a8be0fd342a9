"""The page on which a person confirms the code that `tailrace login` printed."""

from aiohttp import web

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.sign_on.pending_logins import PendingLogin
from tailrace.gateway.accounts.sign_on.people import person_with_seat
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.console.access import OPERATOR, needs
from tailrace.gateway.console.context import FORM, USER_ERRORS, ConsoleContext, in_words, link, see_other
from tailrace.gateway.sign_on.logins import confirm_login, pending_login, refuse_login
from tailrace.problems import Forbidden

_WRONG = "No terminal is waiting with that code. It may have expired or been used; `tailrace login` makes a new one."


class Login:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context

    def table(self) -> list[web.RouteDef]:
        return [web.get("/login", self._show), web.post("/login", self._submit)]

    @needs(Permission.USE_OWN_SEAT)
    async def _show(self, request: web.Request) -> web.Response:
        return await self._context.render(
            request, "sign_on/login", answered=request.query.get("answered"), typed="", pending=None
        )

    @needs(Permission.USE_OWN_SEAT)
    async def _submit(self, request: web.Request) -> web.Response:
        typed, answer = request[FORM].get("code", ""), request[FORM].get("answer")

        def act(transaction: AdminTransaction) -> PendingLogin | None:
            if (
                not (person := person_with_seat(transaction.connection, request[OPERATOR].seat_id))
                or not person.has_access
            ):
                raise Forbidden("you have been signed out")
            pending = pending_login(transaction.connection, person, typed)
            if pending and answer == "confirm":
                confirm_login(transaction, person, pending, self._context.settings.login_lifetime)
            elif pending and answer == "refuse":
                refuse_login(transaction, person, pending)
            return pending

        try:
            pending = await self._context.run_action(request, act)
            problem = None if pending else _WRONG
        except USER_ERRORS as error:
            pending, problem = None, in_words(error)
        if pending and answer in ("confirm", "refuse"):
            return see_other(link(request, "login", answered=answer))
        values = {"answered": None, "typed": typed, "pending": pending, "problem": problem}
        return await self._context.render(request, "sign_on/login", 400 if problem else 200, **values)
