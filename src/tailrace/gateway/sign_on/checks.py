"""Asking the provider, in the background, whether it still accepts each person.

A refresh token may work only once. So one node claims a check in the database, and stores the next token before it does
anything else. Its result counts only if that token is still the person's: a sign-in or a sign-out since then is newer.
"""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from time import monotonic

import sqlalchemy as sa

from tailrace.gateway.accounts.sign_on.people import Person, people_due, person_known_as, update_person
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.sign_on.identity import GrantRefused, ProviderFailed
from tailrace.gateway.sign_on.people import Acceptance, accept, end_access, next_check, refusal_of
from tailrace.gateway.sign_on.service import CurrentSignOn, SignOn
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.problems import BadInput

_AT_ONCE = 8
# This is longer than the calls of one check and the tries to store its token can take.
_CLAIM = timedelta(minutes=3)
_SECONDS_TO_STORE = 60
_SECONDS_TO_RETRY = 30
_SECONDS_BETWEEN_WARNINGS = 600
_UNREADABLE = "the refresh token was encrypted with another client secret or sso_storage_key; they must sign in again"

_log = logging.getLogger("tailrace.sign_on")


class Checks:
    def __init__(self, sign_on: CurrentSignOn, store: Store, count: Callable[[str], None]) -> None:
        self._sign_on, self._store, self._count = sign_on, store, count
        self._quiet_until: dict[str, float] = {}

    async def check_due(self) -> bool:
        """Return whether more may be due."""
        if not self._sign_on.is_set_up:
            return False
        sign_on = self._sign_on.now
        due = partial(people_due, issuer=str(sign_on.settings.sso_issuer), limit=_AT_ONCE)

        def claim(connection: sa.Connection) -> list[Person]:
            return [update_person(connection, one, check_at=datetime.now(UTC) + _CLAIM) for one in due(connection)]

        claimed = await self._store.write(claim) if await self._store.read(due) else []
        # One check's error must not cancel another, which may hold a new token.
        for error in await asyncio.gather(*(self._check(sign_on, one) for one in claimed), return_exceptions=True):
            if error:
                raise error
        return len(claimed) == _AT_ONCE

    async def _check(self, sign_on: SignOn, person: Person) -> None:
        check = _Check(sign_on, self._store, person)
        try:
            self._count("accepted" if await check.is_accepted() else "refused")
        except (ProviderFailed, BadInput) as failure:
            self._count("failed")
            # The provider's words may be new each time.
            self._quiet_until = {said: until for said, until in self._quiet_until.items() if until > monotonic()}
            if (problem := str(failure)) not in self._quiet_until:
                self._quiet_until[problem] = monotonic() + _SECONDS_BETWEEN_WARNINGS
                _log.warning("people lose access if they cannot be checked within sso_access_timeout: %s", problem)
            await check.put_off(problem)


class _Check:
    def __init__(self, sign_on: SignOn, store: Store, person: Person) -> None:
        self._sign_on, self._settings, self._store, self._person = sign_on, sign_on.settings, store, person
        self._sealed = person.refresh_token

    async def is_accepted(self) -> bool:
        """Ask the provider, and act on its answer."""
        provider, seal, asked_at = self._sign_on.provider, self._sign_on.refresh_tokens, datetime.now(UTC)
        if not (refresh_token := seal.open(self._sealed or "")):
            raise ProviderFailed(_UNREADABLE)
        try:
            tokens = await provider.refresh(refresh_token)
        except GrantRefused:
            await self._write(partial(_end, "the provider no longer accepts their sign-in"))
            return False
        # The same token is encrypted anew too, which moves it to a new `sso_storage_key`.
        await self._store_token(seal.close(tokens.refresh_token or refresh_token))
        acceptance = Acceptance(await provider.identify(tokens, subject=self._person.subject), asked_at, None)
        if reason := refusal_of(acceptance.identity, self._settings):
            await self._write(partial(_end, reason))
        else:
            await self._write(lambda connection, person: accept(connection, self._settings, person, acceptance))
        return not reason

    async def put_off(self, problem: str) -> None:
        now = datetime.now(UTC)
        soon = now + timedelta(seconds=min(_SECONDS_TO_RETRY, self._settings.sso_access_timeout / 20))
        # A check that has failed for so long is unlikely to work in a moment.
        check_at = soon if now < self._person.accepted_until + timedelta(days=1) else next_check(self._settings, now)
        await self._write(partial(update_person, problem=problem, check_at=check_at))

    async def _store_token(self, sealed: str) -> None:
        """It waits for a database that is down, since the token that is stored there may now be spent."""
        deadline = monotonic() + _SECONDS_TO_STORE
        while True:
            try:
                await self._write(partial(update_person, refresh_token=sealed))
                break
            except StoreError:
                if monotonic() > deadline:
                    raise
                await asyncio.sleep(1)
        self._sealed = sealed

    async def _write(self, change: Callable[[sa.Connection, Person], object]) -> None:
        sealed = self._sealed

        def unless_overtaken(connection: sa.Connection) -> None:
            person = person_known_as(connection, self._person.issuer, self._person.subject)
            if person and person.refresh_token == sealed:
                change(connection, person)

        await self._store.write(unless_overtaken)


def _end(reason: str, connection: sa.Connection, person: Person) -> None:
    end_access(AdminTransaction(person.name, connection), person, reason)
