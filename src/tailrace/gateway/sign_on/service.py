"""A node's single sign-on as the settings now have it: beginning a sign-in, and finishing it at any node."""

import hmac
import json
import logging
import secrets
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from tailrace.gateway.accounts.sign_on.people import Person, person_known_as
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.settings.sign_on import ProviderAccess
from tailrace.gateway.sign_on.identity import GrantRefused, ProviderFailed
from tailrace.gateway.sign_on.people import Acceptance, end_access, refusal_of, sign_in
from tailrace.gateway.store.database import Store
from tailrace.problems import BadInput, Conflict, Forbidden, NotFound
from tailrace.text import one_line

CALLBACK_PATH = "/console/callback"
SECONDS_TO_SIGN_IN = 900

_STALE = "that sign-in was not begun in this browser, took too long or has been used; try again"

_log = logging.getLogger("tailrace.sign_on")


class Attempt(NamedTuple):
    """A sign-in that is under way. Only the browser keeps it, so a stranger's attempts cost the gateway nothing."""

    state: str
    nonce: str
    verifier: str
    then: str


class SignOn:
    def __init__(self, settings: Settings, access: ProviderAccess, store: Store) -> None:
        from tailrace.gateway.sign_on.provider import Provider
        from tailrace.gateway.sign_on.sealing import Seal

        self.settings, self._store = settings, store
        self.provider = Provider(settings, access, f"{settings.public_url}{CALLBACK_PATH}")
        keys = [key for key in (settings.sso_storage_key, access.client_secret) if key]
        self.refresh_tokens, self._attempts = Seal(keys, "refresh tokens"), Seal(keys, "sign-ins")

    async def begin(self, then: str) -> tuple[str, str, str]:
        """Return where to send the browser, the state that it will come back with, and the cookie to give it."""
        attempt = Attempt(secrets.token_hex(24), secrets.token_hex(24), secrets.token_urlsafe(48), then)
        url = await self.provider.authorization_url(attempt.state, attempt.nonce, attempt.verifier)
        return url, attempt.state, self._attempts.close(json.dumps(attempt))

    def attempt_in(self, cookie: str, state: str) -> Attempt:
        opened = self._attempts.open(cookie, SECONDS_TO_SIGN_IN)
        attempt = Attempt(*json.loads(opened)) if opened else None
        if not (attempt and hmac.compare_digest(attempt.state.encode(), state.encode(errors="replace"))):
            raise BadInput(_STALE)
        return attempt

    async def finish(self, attempt: Attempt, code: str) -> Person:
        asked_at = datetime.now(UTC)
        try:
            tokens = await self.provider.redeem(code, attempt.verifier)
            identity = await self.provider.identify(tokens, nonce=attempt.nonce)
        except GrantRefused:
            raise BadInput(_STALE) from None
        except ProviderFailed as failure:
            _log.warning("a sign-in failed: %s", failure)
            raise
        sealed = self.refresh_tokens.close(tokens.refresh_token) if tokens.refresh_token else None
        acceptance = Acceptance(identity, asked_at, sealed)
        try:
            if reason := refusal_of(identity, self.settings):
                raise Forbidden(reason)
            person = await self._store.write(lambda connection: sign_in(connection, self.settings, acceptance))
        except (BadInput, Conflict, Forbidden) as refusal:
            reason = str(refusal)
            await self._store.write(lambda connection: self._note_refusal(connection, acceptance, reason))
            raise Forbidden(f"you may not sign in: {reason}") from None
        if person.problem:
            _log.warning("%s signed in, but %s", person.name, person.problem)
        return person

    def _note_refusal(self, connection: sa.Connection, acceptance: Acceptance, reason: str) -> None:
        identity = acceptance.identity
        if person := person_known_as(connection, str(self.settings.sso_issuer), identity.subject):
            end_access(AdminTransaction(person.name, connection), person, reason)
        else:
            name = one_line(identity.name if identity.name and identity.name_is_trusted else identity.subject, 100)
            AdminTransaction(name, connection).audit("person.refuse", name, {}, {"reason": one_line(reason, 500)})


class CurrentSignOn:
    """It makes a new `SignOn` after each reload."""

    def __init__(self, configuration: Current[Configuration], store: Store) -> None:
        self._configuration, self._store = configuration, store
        self._made: SignOn | None = None

    @property
    def is_set_up(self) -> bool:
        return self._configuration.now.provider is not None

    @property
    def now(self) -> SignOn:
        settings, access = self._configuration.now.settings, self._configuration.now.provider
        if not access:
            raise NotFound("this gateway has no single sign-on; ask its operator for a key")
        if not (self._made and self._made.settings is settings):
            self._made = SignOn(settings, access, self._store)
        return self._made
