"""Admin tokens, which open the operator's routes, and the console sessions that begin with one."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.roles import Operator, Role
from tailrace.gateway.accounts.secret import ADMIN_PREFIX, digest_of, issue, new_secret, row_named, row_with_digest
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, read_fields, read_label
from tailrace.gateway.store.paging import Listing, Page, Row
from tailrace.gateway.store.tables import admin_tokens, console_sessions
from tailrace.problems import NotFound

SESSION_LIFETIME = timedelta(hours=12)

_ALL = sa.select(admin_tokens)


class AdminToken(msgspec.Struct, frozen=True):
    id: str
    name: str | None
    hint: str
    created_at: datetime
    revoked_at: datetime | None

    @property
    def operator(self) -> Operator:
        return Operator(f"{self.id} ({self.name})" if self.name else self.id, Role.ADMIN)


class NewAdminToken(msgspec.Struct, frozen=True):
    token: str
    id: str


def create_admin_token(transaction: AdminTransaction, given: Given) -> NewAdminToken:
    settings = read_fields(given, {"name": read_label})
    secret = transaction.make_secret(ADMIN_PREFIX)
    new = NewAdminToken(*issue(transaction.connection, admin_tokens, secret, "admin", **settings))
    transaction.audit("token.create", new.id, {}, {"id": new.id, **settings})
    return new


def revoke_admin_token(transaction: AdminTransaction, id_or_token: str) -> AdminToken:
    if not (row := row_named(transaction.connection, _ALL, id_or_token)):
        raise NotFound("there is no such admin token; give the token itself or its id from `tailrace admin list`")
    change = {"revoked_at": row.revoked_at or datetime.now(UTC)}
    transaction.connection.execute(admin_tokens.update().where(admin_tokens.c.id == row.id).values(change))
    transaction.audit("token.revoke", row.id, {"revoked_at": row.revoked_at}, change)
    return msgspec.structs.replace(_token_in(row), **change)


def list_admin_tokens(connection: sa.Connection, page: Page) -> Listing[AdminToken]:
    return Listing(connection, _ALL, [admin_tokens.c.created_at, admin_tokens.c.id], page, _token_in)


def working_token_among(presented: Collection[str], connection: sa.Connection) -> AdminToken | None:
    rows = (row_with_digest(connection, _ALL, digest_of(credential)) for credential in presented)
    return next((_token_in(row) for row in rows if row and not row.revoked_at), None)


def begin_session(connection: sa.Connection, token_id: str) -> str:
    """Return the session's secret. It works for `SESSION_LIFETIME`, or until its admin token is revoked."""
    now, secret = datetime.now(UTC), new_secret("tr_session_")
    connection.execute(console_sessions.delete().where(console_sessions.c.expires_at <= now))
    row = {"digest": digest_of(secret), "token_id": token_id, "expires_at": now + SESSION_LIFETIME}
    connection.execute(console_sessions.insert(), row)
    return secret


def token_of_session(secret: str, connection: sa.Connection) -> AdminToken | None:
    query = sa.select(admin_tokens).join(console_sessions).where(console_sessions.c.digest == digest_of(secret))
    current = console_sessions.c.expires_at > datetime.now(UTC), admin_tokens.c.revoked_at.is_(None)
    row = connection.execute(query.where(*current)).first()
    return _token_in(row) if row else None


def end_session(secret: str, connection: sa.Connection) -> None:
    connection.execute(console_sessions.delete().where(console_sessions.c.digest == digest_of(secret)))


def _token_in(row: Row) -> AdminToken:
    return msgspec.convert(row, AdminToken, from_attributes=True)
