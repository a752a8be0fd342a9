"""A person is someone who has signed in with the provider. Issuer and subject identify them, and they have one seat."""

from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.roles import Operator, Role
from tailrace.gateway.accounts.seats import seat_named
from tailrace.gateway.accounts.secret import digest_of
from tailrace.gateway.store.ids import new_id
from tailrace.gateway.store.paging import Listing, Page, Row, columns_of
from tailrace.gateway.store.tables import console_sessions, people, seats, teams
from tailrace.problems import Conflict, NotFound
from tailrace.text import one_line

_PEOPLE = sa.select(people, seats.c.name.label("seat"), seats.c.team_id, teams.c.name.label("team")).select_from(
    people.join(seats).outerjoin(teams)
)


class Person(msgspec.Struct, frozen=True):
    id: str
    issuer: str
    subject: str
    name: str
    seat_id: int
    seat: str
    team_id: int | None
    team: str | None
    role: Role
    led_team_ids: frozenset[int]
    groups: tuple[str, ...]
    """Only those that the settings name."""
    created_at: datetime
    signed_in_at: datetime
    accepted_until: datetime
    """Their sessions, logins and own keys work until then. Each check with the provider moves it on."""
    refresh_token: str | None
    """It is encrypted."""
    check_at: datetime | None
    problem: str | None
    """Why they were signed out, or why the last check failed."""
    wrong_codes: int
    wrong_codes_until: datetime | None

    @property
    def has_access(self) -> bool:
        return self.accepted_until > datetime.now(UTC)

    @property
    def operator(self) -> Operator:
        return Operator(self.name, self.role, self.led_team_ids, self.seat_id)


def create_person(connection: sa.Connection, **columns: Any) -> Person:
    connection.execute(people.insert().values(id=(new := new_id("person")), created_at=datetime.now(UTC), **columns))
    return find_person(connection, new)


def update_person(connection: sa.Connection, person: Person, **columns: Any) -> Person:
    connection.execute(people.update().where(people.c.id == person.id).values(columns))
    return find_person(connection, person.id)


def delete_person(connection: sa.Connection, person: Person) -> None:
    end_sessions(connection, person)
    connection.execute(people.delete().where(people.c.id == person.id))


def end_sessions(connection: sa.Connection, person: Person) -> None:
    connection.execute(console_sessions.delete().where(console_sessions.c.person_id == person.id))


def person_known_as(connection: sa.Connection, issuer: str, subject: str) -> Person | None:
    return _first(connection, people.c.issuer == issuer, people.c.subject == subject)


def person_with_seat(connection: sa.Connection, seat_id: int | None) -> Person | None:
    return _first(connection, people.c.seat_id == seat_id)


def person_of_session(secret: str, connection: sa.Connection) -> Person | None:
    current = console_sessions.c.digest == digest_of(secret), console_sessions.c.expires_at > datetime.now(UTC)
    person = _first(connection, people.c.id.in_(sa.select(console_sessions.c.person_id).where(*current)))
    return person if person and person.has_access else None


def find_person(connection: sa.Connection, typed: str) -> Person:
    """`typed` is their id, their name or their seat's name."""
    text = one_line(typed.strip())
    if person := _first(connection, people.c.id == text.lower()):
        return person
    seat = seat_named(connection, typed)
    is_named = sa.func.lower(people.c.name) == sa.func.lower(text)
    rows = connection.execute(_PEOPLE.where(is_named | (people.c.seat_id == (seat and seat.id)))).all()
    if len(rows) > 1:
        raise Conflict(f"{typed!r} could be {' or '.join(row.id for row in rows)}; give the id")
    if not rows:
        raise NotFound(f"there is no person named {typed!r}; `tailrace people list` shows them")
    return _person_in(rows[0])


def list_people(connection: sa.Connection, page: Page) -> Listing[Person]:
    return Listing(connection, _PEOPLE, [seats.c.folded_name], page, _person_in)


def people_due(connection: sa.Connection, issuer: str, limit: int) -> list[Person]:
    """Return those whose check with the provider is due, the longest due first."""
    due = _PEOPLE.where(people.c.check_at <= datetime.now(UTC), people.c.issuer == issuer)
    return [_person_in(row) for row in connection.execute(due.order_by(people.c.check_at).limit(limit))]


def _first(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Person | None:
    row = connection.execute(_PEOPLE.where(*conditions)).first()
    return _person_in(row) if row else None


def _person_in(row: Row) -> Person:
    return msgspec.convert(columns_of(row), Person)
