"""Signing in to the console, and refusing forms that other sites have forged."""

import hmac
import re
from functools import partial
from urllib.parse import parse_qsl

import sqlalchemy as sa
from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.gateway.accounts.roles import Operator
from tailrace.gateway.accounts.secret import ADMIN_PREFIX, digest_of, new_secret
from tailrace.gateway.accounts.sign_on.people import person_of_session
from tailrace.gateway.admin.tokens import SESSION_LIFETIME, begin_session, end_session, token_of_session
from tailrace.gateway.console.access import (
    OPERATOR,
    needs_no_permission,
    working_token,
)
from tailrace.gateway.console.context import CSRF, FORM, ConsoleContext, link, see_other
from tailrace.gateway.http.addresses import came_over_https
from tailrace.gateway.http.requests import credentials_in, read_small_body
from tailrace.gateway.sign_on.service import CALLBACK_PATH
from tailrace.gateway.store.tables import installation_id
from tailrace.protocol.message.api_error import APIError

# Earlier versions gave the cookie this name alone, and their sign-ins stay valid.
_SESSION = "tailrace_session"
_SIGN_OUT = "/console/sign-out"
_OPEN = ("/console/sign-in", "/console/sign-on", CALLBACK_PATH, "/console/static/")
_PAGE = re.compile(
    r"(?:audit|explain|login|me|me/requests|people|seats|teams|usage|requests|playground)(?:/[\w-]+)?"
    r"(?:\?[\w%&=+.~*:,@/$-]*)?|\?\w+=\w+",
    re.ASCII,
)
_SIGNED_OUT = "You are not signed in. Sign in with a token from `tailrace admin token`."
_STALE = "That form did not come from this console, or has gone stale. Go back, reload the page and try again."
_STILL_SIGNED_IN = "You are still signed in, because that page had gone stale. Press Sign out on this one."


class SignIn:
    def __init__(self, context: ConsoleContext) -> None:
        self._context = context
        self._installation: str | None = None

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/sign-in", self._sign_in_by_link, allow_head=False),
            web.post("/sign-in", self._sign_in_by_form),
            web.post("/sign-out", self._sign_out),
        ]

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not request.path.startswith(_OPEN):
            # A browser never adds a header by itself, so only the cookie needs protection from forged forms.
            token, secret = await working_token(self._context.store, credentials_in(request)), None
            operator = token.operator if token else None
            if not operator and (secret := await self._session_in(request)):
                operator = await self._context.store.read(partial(_operator_of_session, secret))
            if not operator:
                return await self._ask_to_sign_in(request)
            request[OPERATOR], request[CSRF] = operator, _csrf_for(secret) if secret else ""
            if request.method not in ("GET", "HEAD"):
                await self._read_form(request, secret)
        return await handler(request)

    async def _ask_to_sign_in(self, request: web.Request) -> web.Response:
        if "application/json" in request.headers.get("accept", ""):
            raise APIError.new(401, _SIGNED_OUT)
        if request.path == _SIGN_OUT:
            return see_other(link(request))
        if request.method not in ("GET", "HEAD"):
            return await self.form(request, "You were signed out, so nothing was changed.")
        return await self.form(request, then=request.rel_url.raw_path_qs.removeprefix("/console").lstrip("/"))

    async def _read_form(self, request: web.Request, cookie: str | None) -> None:
        body = await read_small_body(request, self._context.settings)
        form = request[FORM] = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        proof = form.pop("csrf", "").encode()
        from_elsewhere = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        is_proven = cookie and not from_elsewhere and hmac.compare_digest(proof, _csrf_for(cookie).encode())
        if cookie is None or is_proven:
            return
        if request.path != _SIGN_OUT:
            raise APIError.new(403, _STALE)
        # An older tab has the token of an earlier sign-in, and must be able to end the present one.
        if from_elsewhere or not _is_from_our_origin(request):
            raise APIError.new(403, _STILL_SIGNED_IN)

    async def form(
        self, request: web.Request, problem: str | None = None, then: str = "", status: int = 401
    ) -> web.Response:
        name = _pre_session_cookie(request)
        cookie = request.cookies.get(name) or new_secret("")
        request[CSRF] = _csrf_for(cookie)
        # The provider sends the browser back to `public_url`, so the sign-in's cookie must be set there.
        sign_on = f"{self._context.settings.public_url}/console/sign-on" if self._context.sign_on.is_set_up else None
        response = await self._context.render(request, "sign_in", status, problem=problem, then=then, sign_on=sign_on)
        if cookie != request.cookies.get(name):
            response.set_cookie(name, cookie, httponly=True, samesite="Lax", secure=came_over_https(request))
        return response

    @needs_no_permission
    async def _sign_in_by_form(self, request: web.Request) -> web.Response:
        await self._read_form(request, request.cookies.get(_pre_session_cookie(request), ""))
        typed, then = request[FORM].get("token", "").strip().strip("\"'"), request[FORM].get("then", "")
        if token := await working_token(self._context.store, [typed]):
            return await self.begin_session(request, then, token_id=token.id)
        if typed.startswith(ADMIN_PREFIX):
            return await self.form(request, "That admin token is unknown, expired or revoked.", then)
        problem = (
            f"That is not an admin token, which starts with {ADMIN_PREFIX}. An application key opens no page here."
        )
        return await self.form(request, problem, then)

    @needs_no_permission
    async def _sign_in_by_link(self, request: web.Request) -> web.Response:
        demo, code = self._context.demo, request.query.get("code")
        if demo and code and (token_id := demo.redeem(code)):
            return await self.begin_session(request, "", token_id=token_id)
        if code and not await self._context.store.read(partial(token_of_session, await self._session_in(request))):
            return await self.form(request, "That link does not work, or has been used. Paste the admin token.")
        return see_other(link(request))

    async def begin_session(self, request: web.Request, then: str, **owner: str) -> web.Response:
        if self._context.demo:
            await self._context.demo.add_samples()
        earlier = await self._session_in(request)

        def begin(connection: sa.Connection) -> str:
            # Its cookie is about to be overwritten, after which signing out could not end it.
            end_session(earlier, connection)
            return begin_session(connection, **owner)

        secret = await self._context.store.write(begin)
        response = see_other(link(request) + (then if _PAGE.fullmatch(then) else ""))
        # A browser that comes back from the provider sends no Origin.
        secure = "person_id" in owner and self._context.is_public_over_https
        return _with_cookie(
            request, response, await self._cookie_name(), secret, int(SESSION_LIFETIME.total_seconds()), secure
        )

    @needs_no_permission
    async def _sign_out(self, request: web.Request) -> web.Response:
        await self._context.store.write(partial(end_session, await self._session_in(request)))
        return _with_cookie(request, see_other(link(request)), await self._cookie_name(), "", 0)

    async def _session_in(self, request: web.Request) -> str:
        return request.cookies.get(await self._cookie_name()) or request.cookies.get(_SESSION, "")

    async def _cookie_name(self) -> str:
        """A host's ports share their cookies, so each database has a name of its own."""
        self._installation = self._installation or await self._context.store.read(installation_id)
        return f"{_SESSION}_{self._installation}"


def _operator_of_session(secret: str, connection: sa.Connection) -> Operator | None:
    owner = token_of_session(secret, connection) or person_of_session(secret, connection)
    return owner.operator if owner else None


def _pre_session_cookie(request: web.Request) -> str:
    """Name the cookie from which the sign-in form's CSRF token is made, since there is no session yet."""
    # A browser does not let plain HTTP, even on another port, replace a Secure cookie of the same name.
    return "__Host-tailrace_visitor" if came_over_https(request) else "tailrace_visitor"


def _is_from_our_origin(request: web.Request) -> bool:
    """Browsers send Sec-Fetch-Site only over HTTPS and to localhost."""
    origin = request.headers.get("origin", "").partition("://")[2]
    return request.headers.get("sec-fetch-site") == "same-origin" or origin == request.host != ""


def _csrf_for(cookie: str) -> str:
    return digest_of(f"form {cookie}")


def _with_cookie(
    request: web.Request, response: web.Response, name: str, secret: str, seconds: int, secure: bool = False
) -> web.Response:
    # TLS usually ends at a proxy, but the browser's Origin header shows whether the page came over HTTPS.
    secure = secure or request.headers.get("origin", "").startswith("https:") or came_over_https(request)
    # An empty path leaves Path out, so the cookie goes to the console alone, wherever a proxy has put that.
    response.set_cookie(name, secret, max_age=seconds, path="", httponly=True, samesite="Lax", secure=secure)
    return response
