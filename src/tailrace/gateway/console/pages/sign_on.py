"""Sending a browser to the provider, and taking it back.

A link begins this and not a form, since `form-action` would stop the redirect. The cookies are SameSite=Lax, because
the browser comes back from another site.
"""

from aiohttp import web

from tailrace.gateway.console.access import needs_no_permission
from tailrace.gateway.console.context import ConsoleContext, in_words, see_other
from tailrace.gateway.console.sign_in import SignIn
from tailrace.gateway.http.responses import status_of
from tailrace.gateway.sign_on.service import SECONDS_TO_SIGN_IN
from tailrace.problems import Forbidden, Problem
from tailrace.text import one_line

_MAX_THEN = 500
_MAX_ATTEMPTS = 4


class SignOnPages:
    def __init__(self, context: ConsoleContext, sign_in: SignIn) -> None:
        self._context, self._sign_in = context, sign_in

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/sign-on", self._begin, allow_head=False),
            web.get("/callback", self._finish, allow_head=False),
        ]

    @needs_no_permission
    async def _begin(self, request: web.Request) -> web.Response:
        then = request.query.get("then", "")
        try:
            url, state, cookie = await self._context.sign_on.now.begin(
                then if len(then) <= _MAX_THEN and then.isascii() else ""
            )
        except Problem as problem:
            return await self._sign_in.form(request, in_words(problem), then, status_of(problem))
        response = see_other(url)
        # Each tab has a cookie of its own, and too many would pass a proxy's limit on headers.
        earlier = [name for name in request.cookies if name.startswith(self._cookie_name(""))]
        for name in earlier[: 1 - _MAX_ATTEMPTS]:
            self._set_cookie(response, name, "")
        self._set_cookie(response, self._cookie_name(state), cookie)
        return response

    @needs_no_permission
    async def _finish(self, request: web.Request) -> web.Response:
        state, then = request.query.get("state", ""), ""
        name = self._cookie_name(state)
        try:
            sign_on = self._context.sign_on.now
            attempt = sign_on.attempt_in(request.cookies.get(name, ""), state)
            then = attempt.then
            if error := request.query.get("error"):
                said = request.query.get("error_description") or error
                raise Forbidden(f"the provider did not sign you in: {one_line(said, 300).rstrip('.')}")
            person = await sign_on.finish(attempt, request.query.get("code", ""))
            response = await self._sign_in.begin_session(request, then, person_id=person.id)
        except Problem as problem:
            response = await self._sign_in.form(request, in_words(problem), then, status_of(problem))
        if name in request.cookies and state.isalnum():
            self._set_cookie(response, name, "")
        return response

    def _cookie_name(self, state: str) -> str:
        """With `__Host-`, no other host of the domain can plant one."""
        return f"{'__Host-' * self._context.is_public_over_https}tailrace_sign_on_{state[:12]}"

    def _set_cookie(self, response: web.Response, name: str, value: str) -> None:
        seconds, secure = SECONDS_TO_SIGN_IN if value else 0, self._context.is_public_over_https
        response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="Lax", secure=secure)
