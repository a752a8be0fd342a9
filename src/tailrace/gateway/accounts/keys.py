"""Storing and finding application keys."""

from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.key_rules import KeyRules
from tailrace.gateway.accounts.seats import Seat, seats_in
from tailrace.gateway.accounts.secret import LOGIN_PREFIX, issue, row_named, row_with_digest
from tailrace.gateway.store.paging import WHOLE, Listing, Page, Row, columns_of
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import keys, people, seats
from tailrace.problems import NotFound
from tailrace.protocol.request.attribution import Attribution

WITH_SEAT = sa.select(keys, seats.c.name.label("seat"), people.c.accepted_until).select_from(
    keys.join(seats).outerjoin(people)
)


class Key(msgspec.Struct, frozen=True):
    id: str
    seat: str
    seat_id: int
    hint: str
    """The key's prefix and last characters, by which a person can recognise it."""
    created_at: datetime
    revoked_at: datetime | None
    rules: KeyRules
    name: str | None
    expires_at: datetime | None
    replaced_by: str | None
    capture: bool
    """Whether the upstream's responses to this key's requests are captured."""
    attribution: Attribution
    """What the key fixes for all its requests."""
    personal: bool
    """Whether the seat's person made it for themselves, so that it works only while the provider accepts them."""
    accepted_until: datetime | None
    made_by_lead: bool
    """Whether a team lead made it for another's seat, and so has seen its secret."""

    @property
    def is_login(self) -> bool:
        return self.hint.startswith(LOGIN_PREFIX)

    @property
    def paused(self) -> bool:
        return self.personal and (self.accepted_until is None or self.accepted_until <= datetime.now(UTC))

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)

    @property
    def works(self) -> bool:
        return not (self.revoked_at or self.expired)


class NewKey(msgspec.Struct, frozen=True):
    key: str
    id: str
    seat: str
    seat_created: bool = False
    """Whether its seat was made with it."""


def create_key(connection: sa.Connection, seat: Seat, secret: str, **columns: Any) -> NewKey:
    key_id = issue(
        connection, keys, secret, "key", is_limited=columns.get("personal", False), seat_id=seat.id, **columns
    )
    return NewKey(secret, key_id, seat.name)


def update_key(connection: sa.Connection, key_id: str, **columns: Any) -> None:
    connection.execute(keys.update().where(keys.c.id == key_id).values(columns))


def list_keys(connection: sa.Connection, seat: Seat | None, page: Page, scope: Scope = EVERYTHING) -> Listing[Key]:
    query = WITH_SEAT.where(keys.c.seat_id == seat.id) if seat else WITH_SEAT
    return Listing(connection, query.where(*seats_in(scope)), [keys.c.created_at, keys.c.id], page, key_in)


def keys_made_by_leads(connection: sa.Connection, seat: Seat) -> list[Key]:
    """If the seat moves, these would let its former leads spend another team's budget."""
    return [key for key in list_keys(connection, seat, WHOLE) if key.made_by_lead and key.works]


def count_active_keys(connection: sa.Connection, seat: Seat | None = None, scope: Scope = EVERYTHING) -> int:
    unexpired = keys.c.expires_at.is_(None) | (keys.c.expires_at > datetime.now(UTC))
    query = (
        sa.select(sa.func.count())
        .join_from(keys, seats)
        .where(keys.c.revoked_at.is_(None), unexpired, *seats_in(scope))
    )
    return connection.execute(query.where(keys.c.seat_id == seat.id) if seat else query).scalar_one()


def key_with_digest(connection: sa.Connection, digest: str) -> Key | None:
    row = row_with_digest(connection, WITH_SEAT, digest)
    return key_in(row) if row else None


def key_in(row: Row) -> Key:
    columns = columns_of(row)
    return msgspec.convert(columns | {"rules": columns, "attribution": columns}, Key)


def find_key(connection: sa.Connection, id_or_key: str, scope: Scope = EVERYTHING) -> Key:
    if row := row_named(connection, WITH_SEAT.where(*seats_in(scope)), id_or_key):
        return key_in(row)
    # What was typed may be a secret, so it is not repeated.
    raise NotFound("there is no such key; give the key itself or its id, which `tailrace keys list` shows")
