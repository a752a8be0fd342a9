"""Browser tokens, which are short-lived and allow a part of what the application key that made them allows."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.keys import WITH_SEAT, Key, key_in
from tailrace.gateway.accounts.secret import TOKEN_PREFIX, digest_of, new_secret
from tailrace.gateway.store.tables import keys, tokens
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.attribution import Attribution, as_end_user, read_end_user, read_tags

Scope = Literal["start", "read", "cancel"]
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]

_DEFAULT_BODY_SIZE = 256 * 1024
# An expired token is kept this long, so that its holder gets "expired" and not "unknown".
_KEPT_WHEN_EXPIRED = timedelta(hours=1)


class TokenPermissions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a token may do. This is also the body with which a backend asks for one."""

    scope: Scope | Annotated[tuple[Scope, ...], msgspec.Meta(min_length=1)]
    expires_in: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 300
    # Null is refused, because a backend would send it by mistake for a user who is not signed in.
    user: _Name = ""
    end_user: _Name = ""
    tags: dict[str, str] | str = ""
    stream: _Name | None = None
    models: Annotated[tuple[_Name, ...], msgspec.Meta(min_length=1, max_length=100)] | None = None
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None = None
    max_body_size: Annotated[int, msgspec.Meta(ge=1, le=32 * 1024 * 1024)] | None = None
    max_streams: Annotated[int, msgspec.Meta(ge=1, le=1000)] | None = None

    def __post_init__(self) -> None:
        if "start" not in self.scopes:
            if not (self.stream or self.user or self.end_user):
                raise ValueError("a token to read or cancel needs stream or user")
            if self.models or self.max_tokens or self.max_body_size or self.max_streams:
                raise ValueError("a token to read or cancel takes no models, max_tokens, max_body_size or max_streams")
        elif len(self.scopes) > 1:
            raise ValueError("start stands alone, and may read and cancel the streams that it starts")
        elif self.stream or not (self.models and self.max_tokens):
            raise ValueError("a start token needs models and max_tokens, and no stream")
        if self.end_user:
            read_end_user(self.end_user)
        read_tags(self.tags)

    @property
    def attribution(self) -> Attribution:
        """The token's `user` is its end user, unless it names another."""
        return Attribution(as_end_user(self.end_user or self.user), read_tags(self.tags))

    @property
    def stream_user(self) -> str | None:
        """Several users may be billed as one end user, and must not read each other's streams."""
        return self.user or as_end_user(self.end_user)

    @property
    def scopes(self) -> list[Scope]:
        return [self.scope] if isinstance(self.scope, str) else [*dict.fromkeys(self.scope)]

    @property
    def body_limit(self) -> int:
        return self.max_body_size or _DEFAULT_BODY_SIZE


class Token(msgspec.Struct, frozen=True):
    digest: str
    permissions: TokenPermissions
    expires_at: datetime


def read_permissions(data: bytes) -> TokenPermissions:
    try:
        return msgspec.json.decode(data, type=TokenPermissions)
    except (ValueError, RecursionError) as error:
        raise APIError.new(400, f"The request for a token is not valid: {error}.") from error


def create_token(connection: sa.Connection, key_id: str, permissions: TokenPermissions) -> tuple[str, datetime]:
    """Return the new token and the time when it expires."""
    now, secret = datetime.now(UTC), new_secret(TOKEN_PREFIX)
    expires_at = now + timedelta(seconds=permissions.expires_in)
    connection.execute(tokens.delete().where(tokens.c.expires_at < now - _KEPT_WHEN_EXPIRED))
    row = {"digest": digest_of(secret), "key_id": key_id, "expires_at": expires_at}
    connection.execute(tokens.insert(), row | {"terms": msgspec.to_builtins(permissions)})
    return secret, expires_at


def delete_tokens_of_end_user(connection: sa.Connection, name: str, seat_id: int | None) -> int:
    """Delete the tokens that name this person as their user or their end user, and return how many."""
    stored = sa.select(tokens.c.digest, tokens.c.terms).join(keys)
    theirs = [
        digest
        for digest, terms in connection.execute(stored if seat_id is None else stored.where(keys.c.seat_id == seat_id))
        if name in (as_end_user(terms.get(field, "")) for field in ("user", "end_user"))
    ]
    return connection.execute(tokens.delete().where(tokens.c.digest.in_(theirs))).rowcount


def token_with_digest(connection: sa.Connection, digest: str) -> tuple[Key, Token] | None:
    query = WITH_SEAT.add_columns(tokens.c.terms, tokens.c.expires_at.label("token_expires_at")).join(tokens)
    if not (row := connection.execute(query.where(tokens.c.digest == digest)).first()):
        return None
    return key_in(row), Token(digest, msgspec.convert(row.terms, TokenPermissions), row.token_expires_at)
