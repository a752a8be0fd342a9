"""A seat is a person or an application. It owns keys, and usage is counted against it."""

import unicodedata
from datetime import UTC, datetime

import msgspec
import sqlalchemy as sa

from tailrace.problems import BadInput, Problem
from tailrace.store.tables import keys, seats
from tailrace.text import one_line

_MAX_NAME = 100


class Seat(msgspec.Struct, frozen=True):
    id: int
    name: str


class SeatSummary(msgspec.Struct, frozen=True):
    name: str
    created_at: datetime
    active_keys: int


def ensure_seat(connection: sa.Connection, typed_name: str) -> Seat:
    """The seat of that name, made if it is new."""
    name = _tidy(typed_name)
    if not 0 < len(name) <= _MAX_NAME or one_line(name) != name:
        raise BadInput(f"a seat's name has 1 to {_MAX_NAME} characters, and no control characters")
    if seat := _lookup(connection, name):
        return seat
    new = seats.insert().values(name=name, folded_name=_folded(name), created_at=datetime.now(UTC))
    return Seat(connection.execute(new.returning(seats.c.id)).scalar_one(), name)


def find_seat(connection: sa.Connection, typed_name: str) -> Seat:
    if seat := _lookup(connection, one_line(_tidy(typed_name))):
        return seat
    raise Problem(f"there is no seat named {typed_name!r}; `tailrace seats list` shows them")


def list_seats(connection: sa.Connection) -> list[SeatSummary]:
    active = sa.select(sa.func.count()).where(keys.c.seat_id == seats.c.id, keys.c.revoked_at.is_(None))
    query = sa.select(seats.c.name, seats.c.created_at, active.scalar_subquery()).order_by(seats.c.folded_name)
    return [SeatSummary(*row) for row in connection.execute(query)]


def _lookup(connection: sa.Connection, name: str) -> Seat | None:
    row = connection.execute(sa.select(seats.c.id, seats.c.name).where(seats.c.folded_name == _folded(name))).first()
    return Seat(*row) if row else None


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
