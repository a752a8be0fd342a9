"""Making teams, setting their limits, and showing what they have spent."""

from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict

from tailrace.config.values import read_switch
from tailrace.gateway.accounts import teams
from tailrace.gateway.accounts.limits.seat_limits import Limits
from tailrace.gateway.accounts.limits.spending import Level, Load, Spender, read_figures
from tailrace.gateway.accounts.names import checked_name
from tailrace.gateway.accounts.seats import count_seats, list_seats
from tailrace.gateway.accounts.teams import Team
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, Readers, read_fields, read_text
from tailrace.gateway.admin.limits.values import SEAT_LIMITS, TEAM_LIMITS, says_no_team, with_changes
from tailrace.gateway.admin.model_names import model_warnings, team_model_warnings
from tailrace.gateway.admin.seats import update_seat, usable_team
from tailrace.gateway.admin.tokens import revoke_tokens_of_leads
from tailrace.gateway.store.paging import WHOLE
from tailrace.problems import BadInput, Conflict
from tailrace.user_input import folded

_FOR_NEW_SEATS = {f"seat_{name}": name for name in SEAT_LIMITS if name != "suspended"}
_FIELDS: Readers = {
    "name": read_text,
    **TEAM_LIMITS,
    **{field: SEAT_LIMITS[name] for field, name in _FOR_NEW_SEATS.items()},
}


def create_team(transaction: AdminTransaction, given: Given) -> Team:
    limits = read_fields(given, _FIELDS, "name")
    _check_is_free(transaction, name := limits.pop("name"))
    team = teams.create_team(transaction.connection, name)
    transaction.audit("team.create", team.name, {}, {"name": team.name}, team.id)
    return _with_limits(transaction, team, limits)


def change_team(transaction: AdminTransaction, name: str, given: Given) -> Team:
    changes, team = read_fields(given, _FIELDS), usable_team(transaction, name)
    if (new_name := changes.pop("name", None)) is not None:
        _check_is_free(transaction, new_name, team)
        renamed = teams.rename_team(transaction.connection, team, new_name)
        transaction.audit("team.change", renamed.name, {"name": team.name}, {"name": renamed.name}, team.id)
        if folded(renamed.name) != folded(team.name):
            _warn_if_in_settings(transaction, team)
        team = renamed
    return _with_limits(transaction, team, changes)


def delete_team(transaction: AdminTransaction, name: str, given: Given) -> tuple[str, str]:
    """Return the team's name, and the name under which its records stay."""
    confirmed = read_fields(given, {"release_seats": read_switch}).get("release_seats")
    team = usable_team(transaction, name)
    if (seats := list(list_seats(transaction.connection, WHOLE, scope=team.scope))) and not confirmed:
        raise Conflict(
            f"team {team.name} still has seats; move them, or delete it with --release-seats or ?release_seats=true, "
            "which leaves them in no team, with only their own limits"
        )
    for seat in seats:
        update_seat(transaction, seat, {"team": None})
    if revoked := revoke_tokens_of_leads(transaction, team):
        transaction.warnings.append(f"The admin tokens of its leads are revoked: {', '.join(revoked)}.")
    kept_as = teams.mark_team_deleted(transaction.connection, team).name
    transaction.audit("team.delete", team.name, {"name": team.name}, {"name": kept_as}, team.id)
    _warn_if_in_settings(transaction, team)
    return team.name, kept_as


def show_team(connection: sa.Connection, team: Team, load: Load | None = None) -> dict[str, object]:
    about = {"name": team.name, "created_at": team.created_at, "seats": count_seats(connection, team)}
    return about | _limits_of(team) | read_figures(connection, Spender(Level.TEAM, team.id), team.limits, load)


def team_warnings(connection: sa.Connection, team: Team, known_models: Collection[str]) -> Iterator[str]:
    yield from model_warnings(team.limits.models or (), known_models, "The team")
    yield from model_warnings(team.seat_limits.models or (), known_models, "A new seat")
    if team.limits.models:
        yield from team_model_warnings(list_seats(connection, WHOLE, scope=team.scope), known_models)


def limits_for_new_seats(limits: Limits) -> dict[str, Any]:
    """Return them as a team's fields."""
    return {field: getattr(limits, name) for field, name in _FOR_NEW_SEATS.items()}


def _limits_of(team: Team) -> dict[str, Any]:
    return asdict(team.limits) | limits_for_new_seats(team.seat_limits)


def _warn_if_in_settings(transaction: AdminTransaction, team: Team) -> None:
    if folded(team.name) in transaction.rules.teams_of_groups:
        transaction.warnings.append(
            f"sso_groups still names the team {team.name}, so until that is changed, its group's new members "
            "cannot sign in and its leads lose their team."
        )


def _check_is_free(transaction: AdminTransaction, name: str, except_for: Team | None = None) -> None:
    if says_no_team(checked_name(name, "a team's")):
        raise BadInput("a team cannot be named none, since that word takes a seat out of its team")
    if (taken := teams.team_named(transaction.connection, name)) and taken != except_for:
        raise Conflict(f"there is already a team named {taken.name!r}")


def _with_limits(transaction: AdminTransaction, team: Team, changes: dict[str, Any]) -> Team:
    for_seats = {name: changes.pop(field) for field, name in _FOR_NEW_SEATS.items() if field in changes}
    transaction.rules.check_pin(for_seats.get("upstreams") or (), "seat_upstreams")
    changed = teams.set_team_limits(
        transaction.connection, team, with_changes(team.limits, changes), with_changes(team.seat_limits, for_seats)
    )
    transaction.audit("team.change", team.name, _limits_of(team), _limits_of(changed), team.id)
    if for_seats.get("upstreams"):
        transaction.warnings.extend(transaction.rules.pin_warnings())
    if "models" in changes | for_seats:
        transaction.warnings.extend(team_warnings(transaction.connection, changed, transaction.rules.models))
    return changed
