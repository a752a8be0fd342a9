"""Which records a list or a report covers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.ledger.measures import GROUPS, Columns
from tailrace.gateway.store.dialects import Position
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import NO_TEAM, requests
from tailrace.protocol.wire.strict_json import as_text

DAY = timedelta(days=1)

_Condition = sa.ColumnElement[bool]
_EQUAL = ("seat_id", "team_id", "end_user", "session_id", "upstream")


class Selection(msgspec.Struct, frozen=True):
    """A field that is None selects everything. Times are in UTC, and `until` is exclusive."""

    seat_id: int | None = None
    since: datetime | None = None
    until: datetime | None = None
    team_id: int | None = None
    """The team that the records' seats were in at the time, or `NO_TEAM`."""
    key_id: Sequence[str] | None = None
    """Any of these."""
    end_user: str | None = None
    tags: Mapping[str, str] | None = None
    """All of these."""
    session_id: str | None = None
    model: str | None = None
    """A name, or part of one: see `_is_named`."""
    upstream: str | None = None
    scope: Scope = EVERYTHING
    """What the reader may see. It applies as well as the other fields, so no filter can widen it."""

    @property
    def groups(self) -> set[str]:
        """The groups that totals must have for this selection."""
        own = {name for name in (*_EQUAL, "key_id", "tags", "model") if getattr(self, name) is not None}
        bounds = {"seat_id": self.scope.seat_id, "team_id": self.scope.team_ids}
        return own | {name for name, value in bounds.items() if value is not None}

    def conditions(self, *more: _Condition) -> list[_Condition]:
        """Return these and the others for a list of records, in the form that makes the best use of the indexes."""
        columns: dict[str, Any] = dict(requests.c.items())
        if more or self.groups - {"seat_id", "team_id"} or self.team_id == NO_TEAM:
            # This keeps the planner off the seat's and the team's index, with which it would read all their records.
            columns |= {"seat_id": requests.c.seat_id + 0, "team_id": GROUPS["team_id"]}
        found = [*msgspec.structs.replace(self, model=None).groups_in(columns), *self.times(), *more]
        if self.model:
            found.append(_is_named(requests.c.model, self.model) | _is_named(requests.c.requested_model, self.model))
        return [requests.c.tags.is_not(None), *found] if self.tags else found

    def groups_in(self, columns: Columns) -> Iterator[_Condition]:
        for name in _EQUAL:
            if (value := getattr(self, name)) is not None:
                yield columns[name] == value
        if self.key_id is not None:
            yield columns["key_id"].in_(self.key_id)
        if self.model:
            yield _is_named(columns["model"], self.model)
        for name, value in (self.tags or {}).items():
            # A quote inside a value is escaped, so this text can only be that tag. It is quicker than parsing.
            yield Position(columns["tags"], as_text({name: value})[1:-1]) > 0
        if not self.scope.is_everything:
            yield from self.scope.conditions(columns["team_id"], columns.get("seat_id"))

    def times(self) -> Iterator[_Condition]:
        if self.since:
            yield requests.c.created_at >= self.since
        if self.until:
            yield requests.c.created_at < self.until


def midnight_before(time: datetime) -> datetime:
    return time.replace(hour=0, minute=0, second=0, microsecond=0)


def midnight_after(time: datetime) -> datetime:
    """Midnight itself stays as it is."""
    return time if time == midnight_before(time) else midnight_before(time) + DAY


def _is_named(model: sa.ColumnElement[str], typed: str) -> _Condition:
    """A version must end the name, or come before its date, so that `sonnet-5` does not find `sonnet-5-6` too."""
    escaped = re.sub(r"[\\%]", r"\\\g<0>", typed)
    ending = "%" + re.sub(r"[ .-]", "_", escaped).replace("*", "%")
    anywhere, at_end, before_date = (model.ilike(ending + rest, escape="\\") for rest in ("%", "", "-20______"))
    return anywhere & (at_end | before_date) if re.search("[0-9]", typed) else anywhere
