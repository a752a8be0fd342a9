"""The part of the gateway's data that someone may see or change."""

import msgspec
import sqlalchemy as sa


class Scope(msgspec.Struct, frozen=True):
    """Some teams, or one seat. With neither, it is everything."""

    team_ids: frozenset[int] | None = None
    seat_id: int | None = None

    @property
    def is_everything(self) -> bool:
        return self == EVERYTHING

    def has(self, team_id: int | None, seat_id: int | None = None) -> bool:
        """Whether it includes a team, or a seat or record that has these ids."""
        return (self.team_ids is None or team_id in self.team_ids) and self.seat_id in (None, seat_id)

    def conditions(
        self, team_id: sa.ColumnElement[int], seat_id: sa.ColumnElement[int] | None = None
    ) -> list[sa.ColumnElement[bool]]:
        """Return what `has` does, as the conditions of a query."""
        conditions: list[sa.ColumnElement[bool]] = []
        if self.team_ids is not None:
            conditions.append(team_id.in_(sorted(self.team_ids)))
        if self.seat_id is not None:
            conditions.append(sa.false() if seat_id is None else seat_id == self.seat_id)
        return conditions


EVERYTHING = Scope()
