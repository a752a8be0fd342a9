"""The forms on the pages of teams: their fields' labels, and what each form does."""

from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa

from tailrace.gateway.accounts.seats import count_seats
from tailrace.gateway.accounts.teams import Team, team_with_id
from tailrace.gateway.admin import teams
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.limits.overall_budget import change_overall_budget
from tailrace.gateway.console.context import filled_in
from tailrace.gateway.console.pages.seat_forms import SEAT_LABELS, address_of, edited_limits
from tailrace.gateway.console.submissions import Result
from tailrace.gateway.store.scope import Scope
from tailrace.problems import Conflict, NotFound

TEAM_LABELS = SEAT_LABELS | {f"seat_{name}": label for name, label in SEAT_LABELS.items()}
NOTICES = {
    "created": "The team is made. Make its seats here, or move one in from that seat's page.",
    "renamed": "The team is renamed.",
    "deleted": "The team is deleted.",
    "limits": "The limits are saved, and apply within a second.",
    "new-seats": "The limits for new seats are saved. The seats that the team has now keep theirs.",
    "budget": "The overall budget is saved, and applies within a second.",
}


def team_at(connection: sa.Connection, address: str, scope: Scope) -> Team:
    with suppress(NotFound):
        team = team_with_id(connection, int(address.partition("-")[0]))
        if address == address_of(team) and not team.deleted_at and scope.has(team.id):
            return team
    raise NotFound("there is no team at this address; it may have been deleted")


def create_team(transaction: AdminTransaction, form: dict[str, str]) -> Result:
    return _back_to(teams.create_team(transaction, filled_in(form)), "created")


def set_overall_budget(transaction: AdminTransaction, form: dict[str, str]) -> Result:
    change_overall_budget(transaction, edited_limits(form))
    return Result("teams", "budget")


def _rename(transaction: AdminTransaction, team: Team, form: dict[str, str]) -> Result:
    return _back_to(teams.change_team(transaction, team.name, {"name": form.get("name", "")}), "renamed")


def _delete(transaction: AdminTransaction, team: Team, form: dict[str, str]) -> Result:
    if form.get("seat_count", "0") != str(count_seats(transaction.connection, team)):
        raise Conflict("this team's seats have changed since the page was loaded, so nothing was deleted")
    teams.delete_team(transaction, team.name, {"release_seats": True})
    return Result("teams", "deleted")


def _set_limits(transaction: AdminTransaction, team: Team, form: dict[str, str]) -> Result:
    return _back_to(teams.change_team(transaction, team.name, edited_limits(form)), "limits")


def _set_limits_of_new_seats(transaction: AdminTransaction, team: Team, form: dict[str, str]) -> Result:
    return _back_to(teams.change_team(transaction, team.name, edited_limits(form)), "new-seats")


def _back_to(team: Team, notice: str) -> Result:
    return Result(f"teams/{address_of(team)}", notice)


FORMS: dict[str, Callable[[AdminTransaction, Team, dict[str, str]], Result]] = {
    "rename": _rename,
    "delete": _delete,
    "limits": _set_limits,
    "new-seats": _set_limits_of_new_seats,
}
"""The forms on a team's page, by the last part of their address."""
