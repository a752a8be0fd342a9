"""The logins of terminals.

A login is pending until a person confirms its code. It then becomes a row in `keys`, whose secret opens nothing but
gets short-lived keys. Those all stand for that one row, so totals, streams and idempotency keys outlast a renewal.
"""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from tailrace.gateway.accounts.keys import WITH_SEAT, Key, key_in
from tailrace.gateway.accounts.secret import KEY_PREFIX, LOGIN_PREFIX, digest_of, new_secret
from tailrace.gateway.store.tables import keys, login_keys

_KEYS_KEPT = 100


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
