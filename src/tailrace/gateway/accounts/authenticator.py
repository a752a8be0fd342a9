"""Finding the key or browser token that a request presents."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache, partial
from typing import NamedTuple

import sqlalchemy as sa

from tailrace.gateway.accounts.keys import Key, key_with_digest
from tailrace.gateway.accounts.limits.spending import SeatSpending
from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.accounts.seats import seat_with_id
from tailrace.gateway.accounts.secret import ADMIN_PREFIX, KEY_PREFIX, SUBSCRIPTION_PREFIX, TOKEN_PREFIX, digest_of
from tailrace.gateway.accounts.sign_on.logins import login_with_key
from tailrace.gateway.accounts.tokens import token_with_digest
from tailrace.gateway.store.database import Store
from tailrace.protocol.message.api_error import APIError

# For this long a revoked key, or a seat's old limits, can still apply.
KEY_CACHE_SECONDS = 1.0
_READ_AT_ONCE = 50
_PAUSED = (
    "is paused, because its owner was signed out or the sign-on provider has not confirmed them lately. "
    "It works again once they sign in to the gateway's console."
)


class _Lookup(NamedTuple):
    digest: str
    is_token: bool
    result: asyncio.Future[Principal | None]


class Authenticator:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lookups: dict[str, asyncio.Future[Principal | None]] = {}
        self._unread: list[_Lookup] = []
        self._reading: asyncio.Task[None] | None = None

    async def check(self, presented: Iterable[str]) -> Principal:
        """Return who is calling, or raise a 401 that says what is wrong and never repeats a credential."""
        credential = _tailrace_credential_among(presented)
        lookup = self._look_up(credential)
        principal = lookup.result() if lookup.done() else await asyncio.shield(lookup)
        if credential.startswith(TOKEN_PREFIX):
            if not (principal and principal.token):
                raise _refusal("This gateway does not know that token. It may have expired long ago.")
            if principal.token.expires_at <= datetime.now(UTC):
                raise _refusal("That token has expired. Ask the application for a new one.")
            if principal.key.revoked_at:
                raise _refusal("The key that made that token has been revoked.")
            if principal.key.expired:
                raise _refusal("The key that made that token has expired.")
            if principal.key.paused:
                raise _refusal("The key that made that token is paused.")
        elif principal is None:
            raise _refusal(
                "This gateway does not know that key. Check that it was copied whole, and that it was made with "
                "the same data_dir or database_url as the gateway has, or with --demo for a demo."
            )
        elif principal.short_lived_until:
            check_login(principal.key)
            if principal.short_lived_until <= datetime.now(UTC):
                raise _refusal("That short-lived key has expired. `tailrace token` prints a new one.")
        elif principal.key.revoked_at:
            raise _refusal("That key has been revoked. Ask the gateway's operator for a new one.")
        elif principal.key.expired:
            how = "was replaced, and stopped working" if principal.key.replaced_by else "expired"
            when = f"{principal.key.expires_at:%Y-%m-%d %H:%M} UTC"
            raise _refusal(f"That key {how} at {when}. Ask the gateway's operator for a new one.")
        elif principal.key.paused:
            raise _refusal(f"That key {_PAUSED}")
        return principal

    async def check_key(self, presented: Iterable[str]) -> Principal:
        principal = await self.check(presented)
        if principal.token:
            raise APIError.new(403, "A browser token cannot use this route; it needs an application key.")
        return principal

    def forget(self) -> None:
        """Have a change to a key or a seat apply at once."""
        self._lookups.clear()

    def _look_up(self, credential: str) -> asyncio.Future[Principal | None]:
        if (digest := digest_of(credential)) not in self._lookups:
            self._lookups[digest] = result = asyncio.Future[Principal | None]()
            self._unread.append(_Lookup(digest, credential.startswith(TOKEN_PREFIX), result))
            if not self._reading or self._reading.done():
                self._reading = asyncio.create_task(self._read_unread())
        return self._lookups[digest]

    async def _read_unread(self) -> None:
        """Lookups that wait together share a transaction, since thousands of readers may return at once."""
        loop = asyncio.get_running_loop()
        while lookups := self._unread[:_READ_AT_ONCE]:
            expires_at = loop.time() + KEY_CACHE_SECONDS
            try:
                principals = await self._store.read(partial(_principals_of, lookups))
            except Exception as error:
                # All of them fail, so that their waits for a database that is down do not add up.
                failed, self._unread = self._unread, []
                for lookup in failed:
                    self._lookups.pop(lookup.digest, None)
                    lookup.result.set_exception(error)
                return
            del self._unread[: len(lookups)]
            for lookup, principal in zip(lookups, principals, strict=True):
                lookup.result.set_result(principal)
                # A miss is not cached, so strangers cannot fill the memory, and a new key works at once.
                if principal:
                    loop.call_at(expires_at, self._lookups.pop, lookup.digest, None)
                else:
                    self._lookups.pop(lookup.digest, None)


def check_login(login: Key) -> None:
    if not login.works:
        how = "has been ended" if login.revoked_at else "has expired"
        raise _refusal(f"This login {how}. Run `tailrace login` again.")
    if login.paused:
        raise _refusal(f"This login {_PAUSED}")


def _principals_of(lookups: list[_Lookup], connection: sa.Connection) -> list[Principal | None]:
    spending_of = cache(lambda seat_id: SeatSpending.of(connection, seat_with_id(connection, seat_id)))
    return [_principal_of(lookup, spending_of, connection) for lookup in lookups]


def _principal_of(
    lookup: _Lookup, spending_of: Callable[[int], SeatSpending], connection: sa.Connection
) -> Principal | None:
    token, until = None, None
    if lookup.is_token:
        key, token = token_with_digest(connection, lookup.digest) or (None, None)
    elif not (key := key_with_digest(connection, lookup.digest)):
        key, until = login_with_key(connection, lookup.digest) or (None, None)
    return Principal(key, token, spending_of(key.seat_id), until) if key else None


def _tailrace_credential_among(presented: Iterable[str]) -> str:
    credentials = {credential.strip() for credential in presented} - {""}
    # A client may fill one header with our key and the other with whatever its environment holds.
    ours = {credential for credential in credentials if credential.startswith((KEY_PREFIX, TOKEN_PREFIX))}
    if len(ours) == 1:
        return ours.pop()
    if ours:
        raise _refusal("The request holds two different Tailrace keys. Send one.")
    if not credentials:
        raise _refusal(f"The key is missing. Send a {KEY_PREFIX} key as x-api-key or as Authorization: Bearer.")
    if any(credential.startswith(SUBSCRIPTION_PREFIX) for credential in credentials):
        raise _refusal(
            "That is a Claude subscription token, which this gateway neither takes nor passes on. "
            f"Set ANTHROPIC_AUTH_TOKEN or ANTHROPIC_API_KEY to a {KEY_PREFIX} key."
        )
    if any(credential.startswith(ADMIN_PREFIX) for credential in credentials):
        raise _refusal(f"That is an admin token, which opens only the admin routes. Send a {KEY_PREFIX} key.")
    raise _refusal(f"That is not a Tailrace key. This gateway takes only its own keys, which start with {KEY_PREFIX}.")


def _refusal(message: str) -> APIError:
    return APIError.new(401, message)
