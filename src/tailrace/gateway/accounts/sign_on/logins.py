"""The logins of terminals.

A login is pending until a person confirms its code. It then becomes a row in `keys`, whose secret opens nothing but
gets short-lived keys. Those all stand for that one row, so totals, streams and idempotency keys outlast a renewal.
"""

import secrets
from datetime import UTC, datetime, timedelta

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.keys import WITH_SEAT, Key, key_in
from tailrace.gateway.accounts.secret import KEY_PREFIX, LOGIN_PREFIX, digest_of, hint_of, new_secret
from tailrace.gateway.store.tables import keys, login_keys, pending_logins
from tailrace.user_input import folded

CODE_LIFETIME = timedelta(minutes=10)
MAX_PENDING = 1000
# With no vowels, a code spells no word and has no letter that looks like a digit.
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
_CODE_LENGTH = 8
_KEYS_KEPT = 100


class PendingLogin(msgspec.Struct, frozen=True):
    digest: str
    hint: str
    code: str
    machine: str
    """The name that the terminal gave, which proves nothing."""
    expires_at: datetime


def as_code(typed: str) -> str | None:
    """Letter case, spaces and dashes make no difference."""
    letters = "".join(filter(str.isalnum, folded(typed[:100]))).upper()
    return f"{letters[:4]}-{letters[4:]}" if len(letters) == _CODE_LENGTH and {*letters} <= {*_LETTERS} else None


def has_room_for_login(connection: sa.Connection) -> bool:
    return connection.execute(sa.select(sa.func.count()).where(_is_current())).scalar_one() < MAX_PENDING


def start_login(connection: sa.Connection, machine: str) -> tuple[str, str]:
    """Return its secret and its code."""
    connection.execute(pending_logins.delete().where(~_is_current()))
    code, secret = None, new_secret(LOGIN_PREFIX)
    while not code or pending_with_code(connection, code):
        code = as_code("".join(secrets.choice(_LETTERS) for _ in range(_CODE_LENGTH)))
    pending = PendingLogin(digest_of(secret), hint_of(secret), code, machine, datetime.now(UTC) + CODE_LIFETIME)
    connection.execute(pending_logins.insert().values(msgspec.structs.asdict(pending)))
    return secret, code


def pending_with_code(connection: sa.Connection, code: str) -> PendingLogin | None:
    row = connection.execute(sa.select(pending_logins).where(pending_logins.c.code == code, _is_current())).first()
    return msgspec.convert(row, PendingLogin, from_attributes=True) if row else None


def is_pending(connection: sa.Connection, digest: str) -> bool:
    query = sa.select(pending_logins.c.code).where(pending_logins.c.digest == digest, _is_current())
    return connection.execute(query).first() is not None


def delete_pending(connection: sa.Connection, digest: str) -> None:
    connection.execute(pending_logins.delete().where(pending_logins.c.digest == digest))


def count_logins_since(connection: sa.Connection, seat_id: int, since: datetime) -> int:
    recent = keys.c.seat_id == seat_id, keys.c.created_at > since, keys.c.hint.startswith(LOGIN_PREFIX, autoescape=True)
    return connection.execute(sa.select(sa.func.count()).where(*recent)).scalar_one()


def create_login_key(connection: sa.Connection, login: Key, seconds: float) -> str:
    """Only a login's newest keys are kept. One that has expired then still gets "expired" and not "unknown"."""
    secret, own = new_secret(KEY_PREFIX), login_keys.c.key_id == login.id
    newest = sa.select(login_keys.c.digest).where(own).order_by(login_keys.c.expires_at.desc()).limit(_KEYS_KEPT - 1)
    long_expired = login_keys.c.expires_at < datetime.now(UTC) - timedelta(days=1)
    connection.execute(login_keys.delete().where(own, login_keys.c.digest.not_in(newest)))
    connection.execute(login_keys.delete().where(long_expired))
    expires_at = datetime.now(UTC) + timedelta(seconds=seconds)
    connection.execute(login_keys.insert().values(digest=digest_of(secret), key_id=login.id, expires_at=expires_at))
    return secret


def login_with_key(connection: sa.Connection, digest: str) -> tuple[Key, datetime] | None:
    """Return the login that a short-lived key stands for, and when that key expires."""
    query = WITH_SEAT.add_columns(login_keys.c.expires_at.label("key_expires_at")).join(login_keys)
    row = connection.execute(query.where(login_keys.c.digest == digest)).first()
    return (key_in(row), row.key_expires_at) if row else None


def _is_current() -> sa.ColumnElement[bool]:
    return pending_logins.c.expires_at > datetime.now(UTC)
