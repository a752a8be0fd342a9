"""Which records a list or a report covers."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.ledger.measures import GROUPS, Columns
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import NO_TEAM, requests

DAY = timedelta(days=1)


class Selection(msgspec.Struct, frozen=True):
    """A field that is None selects everything. Times are in UTC, and `until` is exclusive."""

    seat_id: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    team_ids: frozenset[int] | None = None
    """The teams that the records' seats were in at the time. `NO_TEAM` may be among them."""
    end_user: str | None = None
    scope: Scope = EVERYTHING
    """What the reader may see. It applies as well as the other fields, so no filter can widen it."""

    @property
    def groups(self) -> set[str]:
        """The groups that totals must have for this selection."""
        values = {"seat_id": self.seat_id, "team_id": self.team_ids, "end_user": self.end_user}
        bounds = {"seat_id": self.scope.seat_id, "team_id": self.scope.team_ids}
        return {name for name, value in (*values.items(), *bounds.items()) if value is not None}

    def conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        """Return the conditions for a list of records, in the form that can use an index."""
        columns: dict[str, Any] = dict(requests.c.items())
        if NO_TEAM in (self.team_ids or ()):
            columns["team_id"] = GROUPS["team_id"]
        yield from self.groups_in(columns)
        yield from self.times()

    def groups_in(self, columns: Columns) -> Iterator[sa.ColumnElement[bool]]:
        if self.seat_id is not None:
            yield columns["seat_id"] == self.seat_id
        if self.team_ids is not None:
            yield columns["team_id"].in_(sorted(self.team_ids))
        if self.end_user is not None:
            yield columns["end_user"] == self.end_user
        if not self.scope.is_everything:
            yield from self.scope.conditions(columns["team_id"], columns["seat_id"])

    def times(self) -> Iterator[sa.ColumnElement[bool]]:
        if self.since:
            yield requests.c.created_at >= self.since
        if self.until:
            yield requests.c.created_at < self.until


def midnight_before(time: datetime) -> datetime:
    return time.replace(hour=0, minute=0, second=0, microsecond=0)


def midnight_after(time: datetime) -> datetime:
    """Midnight itself stays as it is."""
    return time if time == midnight_before(time) else midnight_before(time) + DAY
