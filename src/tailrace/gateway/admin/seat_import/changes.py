"""Working out what a file would change, and then changing it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import asdict

from tailrace.gateway.accounts.limits.seat_limits import Limits
from tailrace.gateway.accounts.names import checked_name
from tailrace.gateway.accounts.seats import Seat, seats_by_folded_name
from tailrace.gateway.accounts.teams import Team
from tailrace.gateway.admin.audit import AdminTransaction, differences
from tailrace.gateway.admin.limits.values import with_changes
from tailrace.gateway.admin.model_names import model_warnings, team_model_warnings
from tailrace.gateway.admin.seat_import.cells import read_cell
from tailrace.gateway.admin.seat_import.sheet import Sheet, SheetRow
from tailrace.gateway.admin.seats import add_seat, fields_of, limits_of_new_seat, store_changes, usable_team
from tailrace.problems import BadInput, BadValue, Conflict, NotFound
from tailrace.text import one_line
from tailrace.user_input import folded

_NOT_A_NAME = re.compile(r"(?:grand |sub)?totals?:?|sum|#n/a|#[a-z/0]+[!?]|[\W_]+", re.IGNORECASE)
_MAX_MODELS_CHECKED = 200
_ROWS_NAMED = 5
_UNSET = asdict(Limits())


class SeatChange(NamedTuple):
    row: int
    name: str
    seat: Seat | None
    """As it is now, or None if it is new."""
    team: Team | None
    limits: Limits

    @property
    def differences(self) -> dict[str, dict[str, Any]]:
        before = fields_of(self.seat) if self.seat else _UNSET
        return differences(before, {"team": self.team.name if self.team else None, **asdict(self.limits)})


class ImportPlan(NamedTuple):
    changes: list[SeatChange]
    unchanged: int
    warnings: list[str]


def plan_import(transaction: AdminTransaction, sheet: Sheet) -> ImportPlan:
    """This only reads. Raises BadRows with all that is wrong."""
    planner = _Planner(transaction, sheet)
    planned = [change for row in sheet.rows if (change := planner.plan(row))]
    sheet.problems.raise_if_any()
    changes = [change for change in planned if not change.seat or change.differences]
    return ImportPlan(changes, len(planned) - len(changes), list(planner.warnings(changes)))


def apply_import(transaction: AdminTransaction, plan: ImportPlan) -> None:
    """The plan must have been made in this transaction."""
    for change in plan.changes:
        if change.seat:
            store_changes(transaction, change.seat, change.team, change.limits)
        else:
            add_seat(transaction, change.name, change.team, change.limits)


class _Planner:
    def __init__(self, transaction: AdminTransaction, sheet: Sheet) -> None:
        self._transaction, self._rules = transaction, transaction.rules
        self._delimiter, self._problems = sheet.delimiter, sheet.problems
        self._seats = seats_by_folded_name(transaction.connection)
        self._teams: dict[str, Team] = {}
        self._row_of: dict[str, int] = {}
        self._kept_by_blanks: list[int] = []

    def plan(self, row: SheetRow) -> SeatChange | None:
        try:
            name, seat = self._seat_in(row)
        except BadInput as problem:
            self._problems.add(row.number, str(problem))
            self._values_in(row, None)
            return None
        values = self._values_in(row, seat)
        team = values.pop("team", seat.team if seat else None)
        if seat and any(row.cells.get(field) == "" for field in _removable(seat)):
            self._kept_by_blanks.append(row.number)
        start = seat.limits if seat else limits_of_new_seat(team)
        return SeatChange(row.number, name, seat, team, with_changes(start, values))

    def warnings(self, changes: list[SeatChange]) -> Iterator[str]:
        rows_with: dict[tuple[str, ...], list[int]] = {}
        for change in changes:
            if change.limits.models and "models" in change.differences:
                rows_with.setdefault(change.limits.models, []).append(change.row)
        # A suggestion is slow to find.
        to_check = _MAX_MODELS_CHECKED
        for models, rows in rows_with.items():
            if (to_check := to_check - len(models)) >= 0:
                yield from (f"{_in_rows(rows)}: {warning}" for warning in model_warnings(models, self._rules.models))
        yield from team_model_warnings(changes, self._rules.models)
        if any(change.limits.upstreams and "upstreams" in change.differences for change in changes):
            yield from self._rules.pin_warnings()
        if self._kept_by_blanks:
            yield (
                f"{_in_rows(self._kept_by_blanks)}: a blank cell keeps what the seat has. "
                "To take that off, write none, or all for a list."
            )

    def _seat_in(self, row: SheetRow) -> tuple[str, Seat | None]:
        if not (typed := row.cells["name"]):
            raise BadInput("the seat's name is missing")
        name = checked_name(typed, "a seat's")
        seat = self._seats.get(folded(typed)) or self._seats.get(folded(name))
        if seat and seat.deleted_at:
            raise BadInput(f"seat {seat.name} is kept only for its records, and cannot be changed")
        if not seat and _NOT_A_NAME.fullmatch(name):
            raise BadInput(f"{name} does not look like a seat; remove the row, or make it by `tailrace seats create`")
        name = seat.name if seat else name
        if (first := self._row_of.setdefault(folded(name), row.number)) != row.number:
            raise BadInput(f"seat {name} is also in row {first}; keep one")
        return name, seat

    def _values_in(self, row: SheetRow, seat: Seat | None) -> dict[str, Any]:
        values = {}
        for field, cell in row.cells.items():
            if cell and field != "name":
                try:
                    values[field] = self._value(field, cell, seat)
                except (ValueError, BadInput, NotFound, Conflict) as error:
                    reason = error.reason if isinstance(error, BadValue) else error
                    self._problems.add(row.number, f"{field.removesuffix('_usd')} is {one_line(cell, 60)!r}: {reason}")
        return values

    def _value(self, field: str, cell: str, seat: Seat | None) -> Any:
        value: Any = read_cell(field, cell, self._delimiter, self._rules.upstreams)
        if field == "team" and value:
            if value not in self._teams:
                self._teams[value] = usable_team(self._transaction, checked_name(value, "a team's"))
            return self._teams[value]
        # A seat may keep a pin to an upstream that has left the settings.
        if field == "upstreams" and value and not (seat and value == seat.limits.upstreams):
            self._rules.check_pin(value)
        return value


def _removable(seat: Seat) -> list[str]:
    """Return the fields that are set, and could be taken off."""
    return [field for field, value in fields_of(seat).items() if value is not None and _UNSET.get(field) is None]


def _in_rows(rows: list[int]) -> str:
    more = f" and {len(rows) - _ROWS_NAMED:,} more" if len(rows) > _ROWS_NAMED else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:_ROWS_NAMED]))}{more}"
