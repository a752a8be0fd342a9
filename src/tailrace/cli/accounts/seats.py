"""`tailrace seats`."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import App, Parameter

from tailrace.cli.accounts.limits import BudgetFlags, Names, limits_in_words
from tailrace.cli.accounts.seat_import import import_
from tailrace.cli.options.data import DataOptions, given
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import Output, print_used_columns
from tailrace.gateway.accounts.keys import count_active_keys
from tailrace.gateway.accounts.limits.seat_limits import BudgetRule
from tailrace.gateway.accounts.seats import Seat
from tailrace.gateway.admin.seats import change_seat, create_seat, delete_seat, seats_of, set_seat, show_seat
from tailrace.gateway.store.paging import WHOLE

seats = App(name="seats", help="Create and list seats, set their limits and suspend them.")

_SeatName = Annotated[str, Parameter(help="The seat.")]
_SELDOM_USED = {
    "team": None,
    "budget_rule": BudgetRule.STRICT,
    "end_user_budget_usd": None,
    "end_user_rpm": None,
    "held_by_batches_usd": "0",
}
_COLUMNS = [
    *("name", "created_at", "active_keys", "budget_usd", "period", "concurrency", "rpm", "models", "suspended"),
    *("upstreams", "spent_usd", "resets_at", *_SELDOM_USED),
]
# In CSV the later columns stay last, since a script may go by their places.
_TABLE_COLUMNS = [*dict.fromkeys(("name", "team", *_COLUMNS))]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SeatFlags(BudgetFlags):
    concurrency: str | None = None
    """How many of its requests may run at once, or `none`."""
    rpm: str | None = None
    """How many requests it may start in any minute, or `none`."""
    models: Names = None
    """The models that it may use, such as claude-haiku-5-5,claude-sonnet-*, or `all`."""
    upstreams: Names = None
    """The upstreams that its requests go to, in order, or `all`."""
    end_user_budget: str | None = None
    """The US dollars that each of its end users may spend in the seat's period, or `none`."""
    end_user_rpm: str | None = None
    """How many requests each of its end users may start in any minute, or `none`."""
    team: str | None = None
    """The team that it is in, or `none`."""


_NO_FLAGS = SeatFlags()


@seats.command(name="list")
def list_(*, team: str | None = None, output: Output = Output(), data: DataOptions = DataOptions()) -> None:
    """List the seats, with their limits and what they have spent in the present period.

    Parameters
    ----------
    team
        Only this team's seats, or with `none` those that are in no team.
    """
    with data.reading() as connection:
        rows = (show_seat(connection, seat) for seat in seats_of(connection, team, WHOLE))
        columns = _TABLE_COLUMNS if output.chosen == "table" else _COLUMNS
        if not print_used_columns(rows, columns, _SELDOM_USED, output.chosen):
            note(f"There are no {'' if team is None else 'such '}seats in {data.settings().where}")


seats.command(import_, name="import")


@seats.command
def create(name: str, /, *, team: str | None = None, data: DataOptions = DataOptions()) -> None:
    """Make a seat, with no keys.

    Parameters
    ----------
    name
        The person or application.
    team
        The team that it joins. It starts with the limits that the team gives its new seats.
    """
    with data.creating() as transaction:
        seat = create_seat(transaction, given(name=name, team=team))
    _note_new(seat, data)
    if seat.team:
        note(_in_words(seat), "It has no keys. `tailrace keys create` gives it one.")
    else:
        note("It has no budget and no keys. `tailrace seats set` and `tailrace keys create` give it those.")


@seats.command(name="set")
def set_(name: str, /, *, flags: SeatFlags = _NO_FLAGS, data: DataOptions = DataOptions()) -> None:
    """Set a seat's limits or its team. What is left out stays as it is.

    Parameters
    ----------
    name
        The seat. A new name makes a new seat, unless refuse_unknown_seats is set.
    """
    changes = flags.changes()
    with data.making_seat_if_new() as transaction:
        seat, is_new = set_seat(transaction, name, changes)
        has_keys = count_active_keys(transaction.connection, seat)
    if is_new:
        _note_new(seat, data)
    note(_in_words(seat))
    if not has_keys:
        note("It has no keys, so make one, or if its name is mistyped, use `tailrace seats delete`.")
    note(*transaction.warnings)


@seats.command
def suspend(name: _SeatName, /, *, data: DataOptions = DataOptions()) -> None:
    """Refuse a seat's new requests. Its keys stay, and its running answers finish."""
    with data.changing() as transaction:
        seat = change_seat(transaction, name, {"suspended": True})
    note(f"Seat {seat.name} is suspended. `tailrace seats resume` undoes that.")


@seats.command
def resume(name: _SeatName, /, *, data: DataOptions = DataOptions()) -> None:
    """End a seat's suspension."""
    with data.changing() as transaction:
        seat = change_seat(transaction, name, {"suspended": False})
    note(f"Seat {seat.name} may make requests.")


@seats.command
def rename(name: _SeatName, new_name: str, /, *, data: DataOptions = DataOptions()) -> None:
    """Give a seat another name. Its keys, limits and records go with it.

    Parameters
    ----------
    new_name
        What it is to be called.
    """
    with data.changing() as transaction:
        seat = change_seat(transaction, name, {"name": new_name})
    note(f"The seat is now named {seat.name}.")


@seats.command
def delete(name: _SeatName, /, *, revoke_keys: bool = False, data: DataOptions = DataOptions()) -> None:
    """Delete a seat. Its records stay, and its name becomes free.

    Parameters
    ----------
    revoke_keys
        Delete it even if it has had keys, and revoke those for good.
    """
    with data.changing() as transaction:
        name, kept_as = delete_seat(transaction, name, {"revoke_keys": revoke_keys})
    note(f"Seat {name} is deleted.")
    if kept_as:
        note(f"Its keys are revoked, and its records stay under the name {kept_as}.")


def _note_new(seat: Seat, data: DataOptions) -> None:
    note(f"A new seat, {seat.name}, was made in {data.settings().where}.")


def _in_words(seat: Seat) -> str:
    team = f", of team {seat.team.name}," if seat.team else ""
    return f"Seat {seat.name}{team} has {limits_in_words(seat.limits)}{', and is suspended' * seat.limits.suspended}."
