"""`tailrace teams`."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import App, Parameter

from tailrace.cli.accounts.limits import BudgetFlags, Names, limits_in_words
from tailrace.cli.options.data import DataOptions
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import Output, print_used_columns
from tailrace.gateway.accounts.limits.seat_limits import BudgetRule, Limits
from tailrace.gateway.accounts.teams import list_teams, team_named
from tailrace.gateway.admin.teams import change_team, create_team, delete_team, limits_for_new_seats, show_team
from tailrace.gateway.store.paging import WHOLE

teams = App(name="teams", help="Group seats into teams that share a budget.")

_TeamName = Annotated[str, Parameter(help="The team.")]
_SELDOM_USED = {
    "held_by_batches_usd": "0",
    "budget_rule": BudgetRule.STRICT,
    "models": None,
    **limits_for_new_seats(Limits()),
}
_COLUMNS = ["name", "seats", "budget_usd", "period", "spent_usd", "remaining_usd", "resets_at", *_SELDOM_USED]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TeamFlags(BudgetFlags):
    models: Names = None
    """The models that any of its seats may use, such as claude-haiku-5-5,claude-sonnet-*, or `all`."""
    seat_budget: str | None = None
    """The --budget that a new seat of the team starts with."""
    seat_period: str | None = None
    """The --period that a new seat starts with."""
    seat_budget_rule: str | None = None
    """The --budget-rule that a new seat starts with."""
    seat_concurrency: str | None = None
    """The --concurrency that a new seat starts with."""
    seat_rpm: str | None = None
    """The --rpm that a new seat starts with."""
    seat_models: Names = None
    """The --models that a new seat starts with."""
    seat_upstreams: Names = None
    """The --upstreams that a new seat starts with."""
    seat_end_user_budget: str | None = None
    """The --end-user-budget that a new seat starts with."""
    seat_end_user_rpm: str | None = None
    """The --end-user-rpm that a new seat starts with."""


_NO_FLAGS = TeamFlags()


@teams.command(name="list")
def list_(*, output: Output = Output(), data: DataOptions = DataOptions()) -> None:
    """List the teams, with their limits and what they have spent in the present period."""
    with data.reading() as connection:
        rows = (show_team(connection, team) for team in list_teams(connection, WHOLE))
        if not print_used_columns(rows, _COLUMNS, _SELDOM_USED, output.chosen):
            note(f"There are no teams in {data.settings().where}")


@teams.command(name="set")
def set_(name: str, /, *, flags: TeamFlags = _NO_FLAGS, data: DataOptions = DataOptions()) -> None:
    """Make a team, or set its limits. Those that are left out stay as they are.

    Parameters
    ----------
    name
        The team. A new name makes a new team.
    """
    with data.creating() as transaction:
        if existed := team_named(transaction.connection, name):
            team = change_team(transaction, name, flags.changes())
        else:
            team = create_team(transaction, {"name": name} | ({} if flags == _NO_FLAGS else flags.changes()))
    if not existed:
        note(f"A new team, {team.name}, was made in {data.settings().where}.")
    note(f"Team {team.name} has {limits_in_words(team.limits)}.")
    if team.seat_limits != Limits():
        note(f"A new seat in it starts with {limits_in_words(team.seat_limits)}.")
    note(*transaction.warnings)


@teams.command
def rename(name: _TeamName, new_name: str, /, *, data: DataOptions = DataOptions()) -> None:
    """Give a team another name. Its seats, limits and records go with it.

    Parameters
    ----------
    new_name
        What it is to be called.
    """
    with data.changing() as transaction:
        team = change_team(transaction, name, {"name": new_name})
    note(f"The team is now named {team.name}.", *transaction.warnings)


@teams.command
def delete(name: _TeamName, /, *, release_seats: bool = False, data: DataOptions = DataOptions()) -> None:
    """Delete a team. Its records stay, and its name becomes free.

    Parameters
    ----------
    release_seats
        Delete it even if it has seats. They go on working, in no team and with only their own limits.
    """
    with data.changing() as transaction:
        name, kept_as = delete_team(transaction, name, {"release_seats": release_seats})
    note(f"Team {name} is deleted. Its records stay under the name {kept_as}.", *transaction.warnings)
