"""Who is calling, and what they may do."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from tailrace.gateway.accounts.keys import Key
from tailrace.gateway.accounts.limits.spending import SeatSpending
from tailrace.gateway.accounts.secret import digest_of
from tailrace.gateway.accounts.tokens import Scope, Token, TokenPermissions
from tailrace.gateway.ledger.open_record import new_record
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.streams.backend import StreamIdentity
from tailrace.protocol.gateway_headers import TAGS
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.attribution import Attribution


class Principal(msgspec.Struct, frozen=True):
    """The application key of a request, and its browser token if it came with one that this key made."""

    key: Key
    token: Token | None
    spending: SeatSpending
    short_lived_until: datetime | None = None
    """When the key that was presented expires, if `key` is the login that it stands for."""

    def require(self, scope: Scope) -> None:
        if self.token and not {scope, "start"} & {*self.token.permissions.scopes}:
            raise APIError.new(403, f"This token may not {scope} a stream.")

    @property
    def attribution(self) -> Attribution:
        """What the key and the token fix. A token's maker holds the key, and so cannot override it either."""
        return fixed_for_token(self.key, self.token.permissions) if self.token else self.key.attribution

    def attribution_with(self, named: Attribution) -> Attribution:
        """Add what the caller says. Anyone may hold a browser token, so its holder cannot name an end user."""
        return _joined(self.attribution, Attribution(tags=named.tags) if self.token else named, TAGS)

    def new_record(self, request_id: str, session_id: str | None = None) -> Record:
        key, seat, fixed = self.key, self.spending.seat, self.attribution
        blank = new_record(request_id, key.seat, key.id, session_id)
        return replace(blank, team=seat.team_name, team_id=seat.team_id, end_user=fixed.end_user, tags=fixed.tags)

    def owns(self, stream: StreamIdentity, named_user: str | None) -> bool:
        """`named_user` is the user for whom a key's holder says that it is acting."""
        if stream.seat_id != self.key.seat_id:
            return False
        if self.token and "start" in self.token.permissions.scopes:
            return self.token.digest == stream.token_digest
        if self.token and self.token.permissions.stream:
            return self.token.permissions.stream == stream.id
        return (stream.user_digest or "").startswith(self._user_digest(named_user))

    def _user_digest(self, named_user: str | None) -> str:
        """Return the digest of the key's end user and then that of the user, or "" if there is neither.

        A key that fixes an end user may be in that end user's hands, so the users that it names are its own.
        """
        user = self.token.permissions.stream_user if self.token else named_user
        return "".join(digest_of(name) for name in dict.fromkeys((self.key.attribution.end_user, user)) if name)

    def stream_identity(
        self, stream_id: str, named_user: str | None, idempotency_key: str | None, body: bytes, *, rewind: bool = False
    ) -> StreamIdentity:
        token, user_digest = self.token, self._user_digest(named_user)
        # Many users share one key, and one of them must not get another's answer by repeating a request.
        namespace = token.digest if token else self.key.id + user_digest
        return StreamIdentity(
            stream_id,
            self.key.seat_id,
            token_digest=token.digest if token else None,
            user_digest=user_digest or None,
            idempotency_digest=digest_of(f"{namespace} {idempotency_key}") if idempotency_key else None,
            body_digest=digest_of(body) if idempotency_key else None,
            rewind=rewind,
        )


def fixed_for_token(key: Key, permissions: TokenPermissions) -> Attribution:
    return _joined(key.attribution, permissions.attribution, "The token's tags")


def _joined(fixed: Attribution, added: Attribution, where: str) -> Attribution:
    try:
        return fixed.over(added)
    except ValueError as error:
        raise APIError.new(400, f"{where}: {error}, together with those that are fixed already") from None
