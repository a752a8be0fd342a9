"""Admin tokens, which open the operator's routes, and the console sessions that begin with one."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.roles import Operator, Role
from tailrace.gateway.accounts.secret import (
    ADMIN_PREFIX,
    digest_of,
    holds_digest,
    issue,
    limited,
    new_secret,
    row_named,
    row_with_digest,
)
from tailrace.gateway.accounts.teams import Team
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, Readers, read_choice, read_fields, read_label
from tailrace.gateway.admin.limits.values import read_team_name
from tailrace.gateway.admin.seats import usable_team
from tailrace.gateway.admin.times import read_expiry
from tailrace.gateway.store.paging import Listing, Page, Row
from tailrace.gateway.store.tables import admin_tokens, console_sessions, teams
from tailrace.problems import BadValue, NotFound

SESSION_LIFETIME = timedelta(hours=12)

TOKEN_COLUMNS = ("id", "name", "hint", "created_at", "revoked_at", "role", "team", "expires_at")

_ALL = sa.select(admin_tokens, teams.c.name.label("team")).outerjoin_from(admin_tokens, teams)
_FIELDS: Readers = {
    "name": read_label,
    "role": lambda value: read_choice((Role.ADMIN, Role.VIEWER, Role.TEAM_LEAD), str(value).replace(" ", "")),
    "team": read_team_name,
    "expires_at": read_expiry,
}


class AdminToken(msgspec.Struct, frozen=True):
    id: str
    name: str | None
    hint: str
    created_at: datetime
    revoked_at: datetime | None
    role: Role
    team: str | None
    team_id: int | None
    expires_at: datetime | None

    @property
    def works(self) -> bool:
        return not (self.revoked_at or (self.expires_at and self.expires_at <= datetime.now(UTC)))

    @property
    def operator(self) -> Operator:
        team_ids = frozenset(() if self.team_id is None else (self.team_id,))
        return Operator(f"{self.id} ({self.name})" if self.name else self.id, self.role, team_ids)


class NewAdminToken(msgspec.Struct, frozen=True):
    token: str
    id: str
    role: Role
    team: str | None
    expires_at: datetime | None


def create_admin_token(transaction: AdminTransaction, given: Given) -> NewAdminToken:
    settings = read_fields(given, _FIELDS)
    # Someone who names a team does not mean a token that opens every team.
    role = settings.setdefault("role", Role.TEAM_LEAD if "team" in settings else Role.ADMIN)
    team = _team_to_lead(transaction, role, settings.pop("team", None))
    team_id, team_name = (team.id, team.name) if team else (None, None)
    secret = transaction.make_secret(ADMIN_PREFIX)
    columns = settings | {"team_id": team_id}
    is_limited = _is_limited(role, settings.get("expires_at"))
    token_id = issue(transaction.connection, admin_tokens, secret, "admin", is_limited=is_limited, **columns)
    transaction.audit("token.create", token_id, {}, {"id": token_id, **settings, "team": team_name})
    return NewAdminToken(secret, token_id, role, team_name, settings.get("expires_at"))


def revoke_admin_token(transaction: AdminTransaction, id_or_token: str) -> AdminToken:
    if not (row := row_named(transaction.connection, _ALL, id_or_token)):
        raise NotFound("there is no such admin token; give the token itself or its id from `tailrace admin list`")
    change = {"revoked_at": row.revoked_at or datetime.now(UTC)}
    transaction.connection.execute(admin_tokens.update().where(admin_tokens.c.id == row.id).values(change))
    transaction.audit("token.revoke", row.id, {"revoked_at": row.revoked_at}, change)
    return msgspec.structs.replace(_token_in(row), **change)


def revoke_tokens_of_leads(transaction: AdminTransaction, team: Team) -> list[str]:
    """Return their ids."""
    theirs = transaction.connection.execute(_ALL.where(admin_tokens.c.team_id == team.id)).all()
    return [revoke_admin_token(transaction, row.id).id for row in theirs if _token_in(row).works]


def list_admin_tokens(connection: sa.Connection, page: Page) -> Listing[AdminToken]:
    return Listing(connection, _ALL, [admin_tokens.c.created_at, admin_tokens.c.id], page, _token_in)


def show_admin_token(token: AdminToken) -> dict[str, object]:
    return {name: getattr(token, name) for name in TOKEN_COLUMNS}


def working_token_among(presented: Collection[str], connection: sa.Connection) -> AdminToken | None:
    rows = (row_with_digest(connection, _ALL, digest_of(credential)) for credential in presented)
    return next((token for row in rows if row and (token := _token_in(row)).works), None)


def begin_session(connection: sa.Connection, **owner: str) -> str:
    """Return the session's secret. It works for `SESSION_LIFETIME`, while its `token_id` or `person_id` has access."""
    now, secret = datetime.now(UTC), new_secret("tr_session_")
    connection.execute(console_sessions.delete().where(console_sessions.c.expires_at <= now))
    token = connection.execute(_ALL.where(admin_tokens.c.id == owner.get("token_id"))).first()
    digest = limited(digest_of(secret)) if token and _is_limited(token.role, token.expires_at) else digest_of(secret)
    row = {"digest": digest, **owner, "expires_at": now + SESSION_LIFETIME}
    connection.execute(console_sessions.insert(), row)
    return secret


def token_of_session(secret: str, connection: sa.Connection) -> AdminToken | None:
    current = _is_session(secret), console_sessions.c.expires_at > datetime.now(UTC)
    row = connection.execute(_ALL.join_from(admin_tokens, console_sessions).where(*current)).first()
    return token if row and (token := _token_in(row)).works else None


def end_session(secret: str, connection: sa.Connection) -> None:
    connection.execute(console_sessions.delete().where(_is_session(secret)))


def _is_session(secret: str) -> sa.ColumnElement[bool]:
    return holds_digest(console_sessions.c.digest, digest_of(secret))


def _is_limited(role: Role, expires_at: datetime | None) -> bool:
    return role != Role.ADMIN or expires_at is not None


def _team_to_lead(transaction: AdminTransaction, role: Role, name: str | None) -> Team | None:
    if role is not Role.TEAM_LEAD:
        if name:
            raise BadValue("team", f"only a team-lead has one; the role {role} covers every team")
        return None
    if not name:
        raise BadValue("team", "it is missing; a team-lead leads one team")
    if (team := usable_team(transaction, name)).limits.budget is None:
        transaction.warnings.append(f"Team {team.name} has no budget, so its lead can give its seats any budget.")
    return team


def _token_in(row: Row) -> AdminToken:
    return msgspec.convert(row, AdminToken, from_attributes=True)
