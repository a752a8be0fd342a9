"""Application keys. Only a digest is stored, so a key is shown once."""

import hashlib
import hmac
import secrets
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.accounts.key_rules import KeyRules
from tailrace.accounts.seats import Seat, ensure_seat
from tailrace.problems import Problem
from tailrace.store.tables import keys, seats
from tailrace.text import one_line

KEY_PREFIX = "tr_live_"
SUBSCRIPTION_PREFIX = "sk-ant-oat"

WITH_SEAT = sa.select(keys, seats.c.name).join_from(keys, seats)


class Key(msgspec.Struct, frozen=True):
    id: str
    seat: str
    seat_id: int
    hint: str
    """Enough of the key to recognise it."""
    created_at: datetime
    revoked_at: datetime | None
    rules: KeyRules


class NewKey(msgspec.Struct, frozen=True):
    key: str
    id: str
    seat: str


def create_key(connection: sa.Connection, seat_name: str, rules: KeyRules | None = None) -> NewKey:
    seat = ensure_seat(connection, seat_name)
    new = NewKey(KEY_PREFIX + secrets.token_hex(24), f"key_{secrets.token_hex(8)}", seat.name)
    hint = f"{KEY_PREFIX}...{new.key[-4:]}"
    connection.execute(
        keys.insert().values(
            id=new.id, seat_id=seat.id, digest=digest_of(new.key), hint=hint, created_at=datetime.now(UTC)
        )
    )
    if rules:
        set_rules(connection, new.id, rules)
    return new


def set_rules(connection: sa.Connection, key_id: str, rules: KeyRules) -> None:
    connection.execute(keys.update().where(keys.c.id == key_id).values(msgspec.to_builtins(rules)))


def list_keys(connection: sa.Connection, seat: Seat | None = None) -> list[Key]:
    query = WITH_SEAT.where(keys.c.seat_id == seat.id) if seat else WITH_SEAT
    return [key_in(row) for row in connection.execute(query.order_by(keys.c.created_at))]


def revoke_key(connection: sa.Connection, id_or_key: str) -> Key:
    """Revoking a key again changes nothing. Gives the key as it was."""
    key = find_key(connection, id_or_key)
    if not key.revoked_at:
        connection.execute(keys.update().where(keys.c.id == key.id).values(revoked_at=datetime.now(UTC)))
    return key


def rotate_key(connection: sa.Connection, id_or_key: str) -> NewKey:
    old = revoke_key(connection, id_or_key)
    if old.revoked_at:
        raise Problem(f"{old.id} is already revoked; `tailrace keys create` makes a new key for its seat")
    return create_key(connection, old.seat, old.rules)


def digest_of(secret: str | bytes) -> str:
    # A key holds 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="surrogatepass") if isinstance(secret, str) else secret).hexdigest()


def key_with_digest(connection: sa.Connection, digest: str) -> Key | None:
    row = connection.execute(WITH_SEAT.where(keys.c.digest == digest)).first()
    return key_in(row) if row and hmac.compare_digest(row.digest, digest) else None


def key_in(row: sa.Row[*tuple[Any, ...]]) -> Key:
    rules = msgspec.convert(row, KeyRules, from_attributes=True)
    return Key(row.id, row.name, row.seat_id, row.hint, row.created_at, row.revoked_at, rules)


def find_key(connection: sa.Connection, id_or_key: str) -> Key:
    id_or_key = id_or_key.strip()
    if row := connection.execute(WITH_SEAT.where(keys.c.id == one_line(id_or_key).lower())).first():
        return key_in(row)
    if key := key_with_digest(connection, digest_of(id_or_key)):
        return key
    # What was typed may be a secret, so it is not repeated.
    raise Problem("there is no such key; give the key itself or its id, which `tailrace keys list` shows")
