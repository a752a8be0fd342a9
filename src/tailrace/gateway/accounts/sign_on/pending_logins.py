"""The logins that wait for a person to confirm their code. Anyone can start one, so their number has a limit."""

import secrets
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.secret import LOGIN_PREFIX, digest_of, hint_of, new_secret
from tailrace.gateway.store.tables import pending_logins
from tailrace.user_input import folded

CODE_LIFETIME = timedelta(minutes=10)
_MAX_PENDING = 1000
# With no vowels, a code spells no word and has no letter that looks like a digit.
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"
_CODE_LENGTH = 8


class PendingLogin(msgspec.Struct, frozen=True):
    digest: str
    hint: str
    code: str
    machine: str
    """The name that the terminal gave, which proves nothing."""
    expires_at: datetime


class Source(NamedTuple):
    """The addresses from which a login was started. Only `peer` cannot be made up, but it may be a proxy's."""

    peer: str
    forwarded_for: str


def as_code(typed: str) -> str | None:
    """Letter case, spaces and dashes make no difference."""
    letters = "".join(filter(str.isalnum, folded(typed[:100]))).upper()
    return f"{letters[:4]}-{letters[4:]}" if len(letters) == _CODE_LENGTH and {*letters} <= {*_LETTERS} else None


def has_room_for(source: Source, connection: sa.Connection) -> bool:
    return _busiest_if_full(connection) != source


def start_login(machine: str, source: Source, connection: sa.Connection) -> tuple[str, str] | None:
    """Return its secret and its code. At the limit, the source that has the most gets None or gives up its oldest."""
    connection.execute(pending_logins.delete().where(~_is_current()))
    if (busiest := _busiest_if_full(connection)) == source:
        return None
    if busiest:
        theirs = sa.select(pending_logins.c.digest).filter_by(**busiest._asdict()).order_by(pending_logins.c.expires_at)
        delete_pending(connection, connection.execute(theirs.limit(1)).scalar_one())
    code, secret = None, new_secret(LOGIN_PREFIX)
    while not code or pending_with_code(connection, code):
        code = as_code("".join(secrets.choice(_LETTERS) for _ in range(_CODE_LENGTH)))
    pending = PendingLogin(digest_of(secret), hint_of(secret), code, machine, datetime.now(UTC) + CODE_LIFETIME)
    connection.execute(pending_logins.insert().values(msgspec.structs.asdict(pending) | source._asdict()))
    return secret, code


def pending_with_code(connection: sa.Connection, code: str) -> PendingLogin | None:
    row = connection.execute(sa.select(pending_logins).where(pending_logins.c.code == code, _is_current())).first()
    return msgspec.convert(row, PendingLogin, from_attributes=True) if row else None


def is_pending(connection: sa.Connection, digest: str) -> bool:
    query = sa.select(pending_logins.c.code).where(pending_logins.c.digest == digest, _is_current())
    return connection.execute(query).first() is not None


def delete_pending(connection: sa.Connection, digest: str) -> None:
    connection.execute(pending_logins.delete().where(pending_logins.c.digest == digest))


def _busiest_if_full(connection: sa.Connection) -> Source | None:
    """The peer is chosen first, so that addresses which a caller makes up all count against that caller."""
    source = pending_logins.c.peer, pending_logins.c.forwarded_for
    counts = sa.select(*source, sa.func.count().label("logins")).where(_is_current()).group_by(*source)
    rows = connection.execute(counts.order_by(sa.func.min(pending_logins.c.expires_at))).all()
    of_peer: Counter[str] = Counter()
    for row in rows:
        of_peer[row.peer] += row.logins
    if of_peer.total() < _MAX_PENDING:
        return None
    busiest = max(rows, key=lambda row: (of_peer[row.peer], row.logins))
    return Source(busiest.peer, busiest.forwarded_for)


def _is_current() -> sa.ColumnElement[bool]:
    return pending_logins.c.expires_at > datetime.now(UTC)
