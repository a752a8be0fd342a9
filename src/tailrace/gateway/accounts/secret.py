"""Making and looking up keys and tokens. Only a digest of each is stored, so it can be shown only once."""

import hashlib
import hmac
import secrets
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tailrace.gateway.store.paging import Row
from tailrace.text import one_line

KEY_PREFIX = "tr_live_"
TOKEN_PREFIX = "tr_token_"
ADMIN_PREFIX = "tr_admin_"
LOGIN_PREFIX = "tr_login_"
SUBSCRIPTION_PREFIX = "sk-ant-oat"

_SECRET_BYTES = 24
_LIMITED = "limited:"
_Query = sa.Select[*tuple[Any, ...]]


def new_secret(prefix: str) -> str:
    return prefix + secrets.token_hex(_SECRET_BYTES)


def derived_secret(seed: str, salt: str, prefix: str) -> str:
    """Return a secret that can be made again only by someone who has both the seed and the salt."""
    return prefix + hmac.digest(seed.encode(), salt.encode(), "sha256")[:_SECRET_BYTES].hex()


def digest_of(secret: str | bytes) -> str:
    # A key holds 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="surrogatepass") if isinstance(secret, str) else secret).hexdigest()


def limited(digest: str) -> str:
    """Return a digest in a form that versions without roles and people cannot find.

    During an upgrade, their nodes would take any token for an admin's and any key for one that is never paused.
    """
    return _LIMITED + digest


def holds_digest(column: sa.ColumnElement[str], digest: str) -> sa.ColumnElement[bool]:
    return (column == digest) | (column == limited(digest))


def hint_of(secret: str) -> str:
    return f"{secret[: -2 * _SECRET_BYTES]}...{secret[-4:]}"


def issue(
    connection: sa.Connection, table: sa.Table, secret: str, kind: str, *, is_limited: bool, **columns: Any
) -> str:
    """Store the row of a new key or admin token, and return its id."""
    digest = limited(digest_of(secret)) if is_limited else digest_of(secret)
    return insert_issued(connection, table, kind, digest, hint_of(secret), **columns)


def insert_issued(connection: sa.Connection, table: sa.Table, kind: str, digest: str, hint: str, **columns: Any) -> str:
    row = {"id": f"{kind}_{secrets.token_hex(8)}", "digest": digest, "hint": hint}
    connection.execute(table.insert().values(**row, **columns, created_at=datetime.now(UTC)))
    return row["id"]


def row_with_digest(connection: sa.Connection, query: _Query, digest: str) -> Row | None:
    row = connection.execute(query.where(holds_digest(query.selected_columns.digest, digest))).first()
    return row if row and hmac.compare_digest(row.digest.removeprefix(_LIMITED), digest) else None


def row_named(connection: sa.Connection, query: _Query, id_or_secret: str) -> Row | None:
    typed = id_or_secret.strip()
    by_id = connection.execute(query.where(query.selected_columns.id == one_line(typed).lower())).first()
    return by_id or row_with_digest(connection, query, digest_of(typed))
