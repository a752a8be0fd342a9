"""A seat is a person or an application. It owns keys, and usage is counted against it."""

from datetime import UTC, datetime

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts import names
from tailrace.gateway.accounts.limits.seat_limits import Limits, TeamLimits
from tailrace.gateway.accounts.teams import TEAM_COLUMNS, Team, team_in
from tailrace.gateway.store.paging import Listing, Page, Row
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import seats, teams
from tailrace.problems import NotFound

_NOT_DELETED = seats.c.deleted_at.is_(None)
SECOND_SEAT = sa.select(seats.c.id).where(_NOT_DELETED).offset(1).limit(1)
_WITH_TEAM = sa.select(seats, *TEAM_COLUMNS).outerjoin_from(seats, teams)
_WITH_ID = _WITH_TEAM.where(seats.c.id == sa.bindparam("id"))
# An import runs these for each row while it holds the lock, and building a statement takes longer than running it.
_INSERT = seats.insert().returning(seats.c.id)
_UPDATE = seats.update().where(seats.c.id == sa.bindparam("seat_id"))
_NO_LIMITS = Limits()


class Seat(msgspec.Struct, frozen=True):
    id: int
    name: str
    created_at: datetime
    limits: Limits
    deleted_at: datetime | None = None
    """A deleted seat is kept only if it has had a key, since records may then refer to it."""
    team: Team | None = None

    @property
    def team_id(self) -> int | None:
        return self.team.id if self.team else None

    @property
    def team_name(self) -> str | None:
        return self.team.name if self.team else None

    def may_use(self, model: str) -> bool:
        return all(limits.allows(model) for limits in self.model_lists)

    def is_in(self, scope: Scope) -> bool:
        return scope.has(self.team_id, self.id)

    @property
    def model_lists(self) -> list[TeamLimits]:
        """Its own limits and its team's, where they list models. A model must be in each of those lists."""
        return [limits for limits in (self.limits, self.team and self.team.limits) if limits and limits.models]

    @property
    def listed_models(self) -> list[str]:
        return [name for limits in self.model_lists for name in limits.models or ()]


def create_seat(
    connection: sa.Connection, typed_name: str, team: Team | None = None, limits: Limits = _NO_LIMITS
) -> Seat:
    named, now = names.name_columns(typed_name, "a seat's"), datetime.now(UTC)
    seat_id = connection.execute(_INSERT, {**named, "created_at": now, **_columns_of(team, limits)}).scalar_one()
    return Seat(seat_id, named["name"], now, limits, team=team)


def rename_seat(connection: sa.Connection, seat: Seat, typed_name: str) -> Seat:
    columns = names.name_columns(typed_name, "a seat's")
    connection.execute(seats.update().where(seats.c.id == seat.id).values(columns))
    return msgspec.structs.replace(seat, name=columns["name"])


def is_named_by_lead(connection: sa.Connection, seat: Seat) -> bool:
    """Whether only a team lead has said that someone of this name belongs in its team."""
    return bool(connection.scalar(sa.select(seats.c.named_by_lead).where(seats.c.id == seat.id)))


def set_named_by_lead(connection: sa.Connection, seat: Seat, named_by_lead: bool) -> None:
    connection.execute(_UPDATE, {"seat_id": seat.id, "named_by_lead": named_by_lead})


def delete_seat(connection: sa.Connection, seat: Seat) -> None:
    connection.execute(seats.delete().where(seats.c.id == seat.id))


def mark_deleted(connection: sa.Connection, seat: Seat) -> Seat:
    rename_seat(connection, seat, names.name_once_deleted(connection, seats, seat.name))
    # Suspending it also stops a key that is being made at this very moment.
    connection.execute(seats.update().where(seats.c.id == seat.id).values(deleted_at=datetime.now(UTC), suspended=True))
    return seat_with_id(connection, seat.id)


def seat_named(connection: sa.Connection, typed_name: str) -> Seat | None:
    row = names.row_with_name(connection, seats, _WITH_TEAM, typed_name)
    return _seat_in(row) if row else None


def find_seat(connection: sa.Connection, typed_name: str, scope: Scope = EVERYTHING) -> Seat:
    if (seat := seat_named(connection, typed_name)) and seat.is_in(scope):
        return seat
    raise names.unknown_name(connection, seats, typed_name, *seats_in(scope))


def seats_in(scope: Scope) -> list[sa.ColumnElement[bool]]:
    return scope.conditions(seats.c.team_id, seats.c.id)


def similar_name(connection: sa.Connection, typed_name: str) -> str | None:
    """Return the name of another seat that this one could be a typo of."""
    return names.similar_name_in(connection, seats, typed_name)


def seat_with_id(connection: sa.Connection, seat_id: int) -> Seat:
    if row := connection.execute(_WITH_ID, {"id": seat_id}).first():
        return _seat_in(row)
    raise NotFound("there is no such seat")


def list_seats(
    connection: sa.Connection,
    page: Page,
    containing: str = "",
    scope: Scope = EVERYTHING,
    *,
    without_team: bool = False,
) -> Listing[Seat]:
    query = _WITH_TEAM.where(_NOT_DELETED, names.name_contains(seats, containing), *seats_in(scope))
    if without_team:
        query = query.where(seats.c.team_id.is_(None))
    return Listing(connection, query, [seats.c.folded_name], page, _seat_in)


def seats_by_folded_name(connection: sa.Connection) -> dict[str, Seat]:
    """Deleted seats are among them, under the names that they are kept by."""
    return {row.folded_name: _seat_in(row) for row in connection.execute(_WITH_TEAM)}


def count_seats(connection: sa.Connection, team: Team) -> int:
    return connection.execute(sa.select(sa.func.count()).where(_NOT_DELETED, seats.c.team_id == team.id)).scalar_one()


def seat_names(connection: sa.Connection, limit: int, scope: Scope) -> list[str]:
    query = sa.select(seats.c.name).where(*seats_in(scope))
    return list(connection.scalars(query.order_by(seats.c.folded_name).limit(limit)))


def save_seat(connection: sa.Connection, seat: Seat) -> None:
    """Store its limits and its team."""
    connection.execute(_UPDATE, {"seat_id": seat.id, **_columns_of(seat.team, seat.limits)})


def _columns_of(team: Team | None, limits: Limits) -> dict[str, object]:
    return {"team_id": team.id if team else None, **msgspec.to_builtins(limits)}


def _seat_in(row: Row) -> Seat:
    limits = msgspec.convert(row, Limits, from_attributes=True)
    return Seat(row.id, row.name, row.created_at, limits, row.deleted_at, team_in(row) if row.team_id else None)
