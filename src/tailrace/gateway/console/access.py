"""Checking admin tokens and permissions.

The metrics need a token, and so does every path under `/tailrace/admin`, known or not. Each of the operator's routes
names its permission with `needs`, and narrows what it reads to `request[SCOPE]`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeVar, cast

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from tailrace.gateway.accounts.roles import Operator, Permission
from tailrace.gateway.accounts.secret import ADMIN_PREFIX, digest_of
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.admin.tokens import AdminToken, working_token_among
from tailrace.gateway.http.caller_connection import counted_connection_of
from tailrace.gateway.http.requests import credentials_in
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.scope import Scope
from tailrace.protocol.message.api_error import APIError

ADMIN_PATH = "/tailrace/admin"
OPERATOR = web.RequestKey("operator", Operator)
SCOPE = web.RequestKey("scope", Scope)
"""Where the operator has the route's permission."""

# This is well within the ten seconds that Prometheus gives a scrape.
_SECONDS_FOR_RECHECK = 1
_T = TypeVar("_T")
_Handler = TypeVar("_Handler", bound=Callable[..., Awaitable[web.StreamResponse]])
_PERMISSION = "tailrace_permission"


def needs(permission: Permission) -> Callable[[_Handler], _Handler]:
    """Make a handler refuse an operator who lacks the permission. Its last positional argument is the request."""

    def decorate(handler: _Handler) -> _Handler:
        @wraps(handler)
        async def checked(*arguments: Any) -> web.StreamResponse:
            request = arguments[-1]
            if OPERATOR not in request:
                raise _refusal(request)
            request[SCOPE] = request[OPERATOR].scope_of(permission)
            if connection := counted_connection_of(request):
                connection.keep_open()
            return await handler(*arguments)

        setattr(checked, _PERMISSION, permission)
        return cast(_Handler, checked)

    return decorate


def needs_no_permission(handler: _Handler) -> _Handler:
    """For the routes that sign in and out, or only choose a page."""
    setattr(handler, _PERMISSION, None)
    return handler


def check_routes_name_permissions(app: web.Application) -> None:
    """Keep the gateway from starting with one of the operator's routes left open by mistake."""
    for route in app.router.routes():
        path = f"{route.resource.canonical if route.resource else ''}/"
        is_operators = path.startswith((f"{ADMIN_PATH}/", "/console/")) and not path.startswith("/console/static/")
        if is_operators and not hasattr(route.handler, _PERMISSION):
            raise TypeError(f"{route.method} {path[:-1]} names no permission; decorate its handler with `needs`")


def admin_only(store: Store) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if f"{request.path}/".startswith(f"{ADMIN_PATH}/"):
            if not (token := await working_token(store, credentials_in(request))):
                raise _refusal(request)
            request[OPERATOR] = token.operator
        return await handler(request)

    return check


class CachedAdminCheck:
    """The check for `/metrics`. While the database does not answer, a known token works until it expires."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._working: dict[str, AdminToken] = {}
        self._rechecks: dict[str, asyncio.Task[None]] = {}

    async def operator_of(self, request: web.Request) -> Operator:
        for token in _admin_tokens_among(credentials_in(request)):
            if (digest := digest_of(token)) in self._working:
                # The task outlives the wait, so that a slow database can still report a revoked token.
                if digest not in self._rechecks:
                    self._rechecks[digest] = asyncio.create_task(self._recheck(token, digest))
                await asyncio.wait([self._rechecks[digest]], timeout=_SECONDS_FOR_RECHECK)
            elif found := await working_token(self._store, [token]):
                self._working[digest] = found
            if (found := self._working.get(digest)) and found.works:
                return found.operator
        raise _refusal(request)

    async def _recheck(self, token: str, digest: str) -> None:
        try:
            with suppress(StoreError):
                if not await working_token(self._store, [token]):
                    self._working.pop(digest, None)
        finally:
            del self._rechecks[digest]


async def run_as_actor(
    request: web.Request, store: Store, rules: SeatRules, action: Callable[[AdminTransaction], _T]
) -> _T:
    """Run an action in one transaction, which the audit trail puts down to the request's operator."""
    operator, scope = request[OPERATOR], request[SCOPE]
    return await store.write(
        lambda connection: action(AdminTransaction(operator.name, connection, rules, operator=operator, scope=scope))
    )


async def working_token(store: Store, credentials: Iterable[str]) -> AdminToken | None:
    presented = _admin_tokens_among(credentials)
    return await store.read(partial(working_token_among, presented)) if presented else None


def _admin_tokens_among(credentials: Iterable[str]) -> set[str]:
    return {one for one in map(str.strip, credentials) if one.startswith(ADMIN_PREFIX)}


def _refusal(request: web.Request) -> APIError:
    presented = _admin_tokens_among(credentials_in(request))
    problem = "That admin token is unknown, expired or revoked" if presented else "This route needs an admin token"
    return APIError.new(401, f"{problem}. `tailrace admin token` makes one; send it as Authorization: Bearer.")
