"""A team is a group of seats that share a budget and a list of models."""

from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.limits.seat_limits import Limits, TeamLimits
from tailrace.gateway.accounts.names import name_columns, name_once_deleted, row_with_name, unknown_name
from tailrace.gateway.store.paging import Listing, Page, Row
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import teams
from tailrace.problems import NotFound

_NOT_DELETED = teams.c.deleted_at.is_(None)
_PREFIX = "of_team_"
TEAM_COLUMNS = [column.label(_PREFIX + column.name) for column in teams.c]
"""What `team_in` reads. They are labelled, so that a query can have a seat's columns too."""
_TEAMS = sa.select(*TEAM_COLUMNS)


class Team(msgspec.Struct, frozen=True):
    id: int
    name: str
    created_at: datetime
    limits: TeamLimits
    seat_limits: Limits
    """The limits that a seat starts with when it is made in this team."""
    deleted_at: datetime | None = None
    """A deleted team is always kept, since records may refer to its id."""

    @property
    def scope(self) -> Scope:
        return Scope(team_ids=frozenset([self.id]))


def create_team(connection: sa.Connection, typed_name: str) -> Team:
    new = teams.insert().values(**name_columns(typed_name, "a team's"), created_at=datetime.now(UTC))
    return team_in(connection.execute(new.returning(*TEAM_COLUMNS)).one())


def rename_team(connection: sa.Connection, team: Team, typed_name: str) -> Team:
    return _update(connection, team, name_columns(typed_name, "a team's"))


def set_team_limits(connection: sa.Connection, team: Team, limits: TeamLimits, seat_limits: Limits) -> Team:
    return _update(connection, team, msgspec.to_builtins(limits) | {"seat_limits": msgspec.to_builtins(seat_limits)})


def mark_team_deleted(connection: sa.Connection, team: Team) -> Team:
    rename_team(connection, team, name_once_deleted(connection, teams, team.name))
    return _update(connection, team, {"deleted_at": datetime.now(UTC)})


def team_named(connection: sa.Connection, typed_name: str) -> Team | None:
    row = row_with_name(connection, teams, _TEAMS, typed_name)
    return team_in(row) if row else None


def find_team(connection: sa.Connection, typed_name: str, scope: Scope = EVERYTHING) -> Team:
    """This also finds a deleted team, by the name under which its records stay."""
    if (team := team_named(connection, typed_name)) and scope.has(team.id):
        return team
    raise unknown_name(connection, teams, typed_name, *scope.conditions(teams.c.id))


def team_with_id(connection: sa.Connection, team_id: int) -> Team:
    if row := connection.execute(_TEAMS.where(teams.c.id == team_id)).first():
        return team_in(row)
    raise NotFound("there is no such team")


def list_teams(connection: sa.Connection, page: Page, scope: Scope = EVERYTHING) -> Listing[Team]:
    query = _TEAMS.where(_NOT_DELETED, *scope.conditions(teams.c.id))
    return Listing(connection, query, [teams.c.folded_name], page, team_in)


def has_teams(connection: sa.Connection) -> bool:
    return connection.execute(sa.select(teams.c.id).where(_NOT_DELETED).limit(1)).first() is not None


def team_in(row: Row) -> Team:
    columns = {column.name.removeprefix(_PREFIX): getattr(row, column.name) for column in TEAM_COLUMNS}
    return msgspec.convert(columns | {"limits": columns}, Team)


def _update(connection: sa.Connection, team: Team, columns: dict[str, Any]) -> Team:
    update = teams.update().where(teams.c.id == team.id).values(columns)
    return team_in(connection.execute(update.returning(*TEAM_COLUMNS)).one())
