"""The routes with which a terminal starts a login, gets its short-lived keys, and ends it."""

from functools import partial

import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.authenticator import check_login
from tailrace.gateway.accounts.secret import LOGIN_PREFIX, digest_of
from tailrace.gateway.accounts.sign_on import pending_logins
from tailrace.gateway.accounts.sign_on.logins import create_login_key
from tailrace.gateway.admin.fields import read_fields, read_text
from tailrace.gateway.http.addresses import caller_addresses
from tailrace.gateway.http.requests import credentials_in, read_fields_of
from tailrace.gateway.http.responses import encoded_response, error_response
from tailrace.gateway.sign_on.logins import end_login, login_with_secret
from tailrace.gateway.sign_on.service import CurrentSignOn
from tailrace.gateway.store.database import Store
from tailrace.protocol.logins import LOGIN_KEY_PATH, LOGIN_PATH, LoginKey, StartedLogin
from tailrace.protocol.message.api_error import APIError
from tailrace.text import one_line

_MAX_MACHINE = 64


class LoginRoutes:
    def __init__(self, sign_on: CurrentSignOn, store: Store) -> None:
        self._sign_on, self._store = sign_on, store

    def table(self) -> list[web.RouteDef]:
        return [
            web.post(LOGIN_PATH, self._start),
            web.delete(LOGIN_PATH, self._end),
            web.post(LOGIN_KEY_PATH, self._key),
        ]

    async def _start(self, request: web.Request) -> web.Response:
        settings = self._sign_on.now.settings
        given = read_fields(await read_fields_of(request, settings), {"machine": read_text})
        machine = one_line(given.get("machine", "").strip(), _MAX_MACHINE)[:_MAX_MACHINE] or "an unnamed machine"
        source = pending_logins.Source(*caller_addresses(request))
        start = partial(pending_logins.start_login, machine, source)
        # Anyone can call this, so a flood of calls must not queue for the database's lock.
        has_room = await self._store.read(partial(pending_logins.has_room_for, source))
        if not (has_room and (started := await self._store.write(start))):
            full = "Too many logins from your address are waiting to be confirmed. Try again in a few minutes."
            return error_response(APIError.new(429, full), {"retry-after": "60"})
        confirm_at = f"{settings.public_url}/console/login"
        return encoded_response(StartedLogin(*started, confirm_at, pending_logins.CODE_LIFETIME.total_seconds()), 201)

    async def _key(self, request: web.Request) -> web.Response:
        settings, secret = self._sign_on.now.settings, _secret_in(request)
        # In this order, a login that is confirmed between the two reads is not missed.
        if await self._store.read(partial(pending_logins.is_pending, digest=digest_of(secret))):
            return encoded_response({"pending": True}, 202)
        if not (login := await self._store.read(partial(login_with_secret, secret))):
            raise APIError.new(401, "This gateway does not know that login. Run `tailrace login` again.")
        check_login(login)
        seconds = float(settings.login_key_lifetime)
        key = await self._store.write(partial(create_login_key, login=login, seconds=seconds))
        return encoded_response(LoginKey(key, seconds, login.seat))

    async def _end(self, request: web.Request) -> web.Response:
        """It is no error if the login has already ended."""
        digest = digest_of(secret := _secret_in(request))

        def is_known(connection: sa.Connection) -> bool:
            return bool(pending_logins.is_pending(connection, digest) or login_with_secret(secret, connection))

        if await self._store.read(is_known):
            await self._store.write(partial(end_login, secret))
        return web.Response(status=204)


def _secret_in(request: web.Request) -> str:
    for credential in map(str.strip, credentials_in(request)):
        if credential.startswith(LOGIN_PREFIX):
            return credential
    raise APIError.new(401, f"This route needs a login's secret, which starts with {LOGIN_PREFIX}.")
