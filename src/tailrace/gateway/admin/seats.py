"""Making seats, setting their limits, and showing what they have spent."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from tailrace.billing.prices.money import exact
from tailrace.config.values import read_switch
from tailrace.gateway.accounts import seats
from tailrace.gateway.accounts.keys import Key, count_active_keys, keys_made_by_leads, list_keys, update_key
from tailrace.gateway.accounts.limits.seat_limits import Limits
from tailrace.gateway.accounts.limits.spending import Load, SeatSpending, describe
from tailrace.gateway.accounts.names import checked_name
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import Seat
from tailrace.gateway.accounts.sign_on.people import delete_person, person_with_seat
from tailrace.gateway.accounts.teams import Team, find_team, team_with_id
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, Readers, read_fields, read_text
from tailrace.gateway.admin.limits.values import SEAT_LIMITS, read_team_name, says_no_team, with_changes
from tailrace.gateway.admin.model_names import model_warnings, team_model_warnings
from tailrace.gateway.store.paging import WHOLE, Listing, Page
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.problems import BadValue, Conflict, NotFound
from tailrace.user_input import folded

PLAYGROUND_SEAT = "console-playground"
SEAT_FIELDS: Readers = {"name": read_text, "team": read_team_name, **SEAT_LIMITS}


def create_seat(transaction: AdminTransaction, given: Given) -> Seat:
    changes = read_fields(given, SEAT_FIELDS, "name")
    _check_is_free(transaction, name := changes.pop("name"))
    team = changes.pop("team") if "team" in changes else _team_by_default(transaction)
    seat = ensure_seat(transaction, name, team)
    seats.set_named_by_lead(transaction.connection, seat, transaction.is_by_lead)
    return update_seat(transaction, seat, changes)


def existing_or_new_seat(transaction: AdminTransaction, name: str, team: str | None = None) -> tuple[Seat, bool]:
    """Return the seat and whether it is new. With `refuse_unknown_seats`, an unknown name raises NotFound.

    It does so for a team lead too, for whom a new name must look the same as another team's seat.
    """
    checked_name(name, "a seat's")
    if not transaction.scope.is_everything:
        return _seat_to_change(transaction, name), False
    if seat := seats.seat_named(transaction.connection, name):
        return _unless_deleted(seat), False
    if transaction.rules.refuse_unknown_seats:
        how = "With refuse_unknown_seats, make a seat first: by `tailrace seats create`, POST seats or the console"
        similar = seats.similar_name(transaction.connection, name)
        raise NotFound(f"there is no seat named {name!r}{f'; did you mean {similar}?' if similar else '.'} {how}")
    return ensure_seat(transaction, name, team), True


def ensure_seat(transaction: AdminTransaction, name: str, team: str | None = None) -> Seat:
    """Return the seat of that name. A new one is made even with `refuse_unknown_seats`.

    A new one joins `team` and starts with the limits that the team gives its new seats.
    """
    checked_name(name, "a seat's")
    if seat := seats.seat_named(transaction.connection, name):
        return seat
    if team is None:
        transaction.require(Permission.MANAGE_TEAMS, "make a seat that is in no team")
    joined = _team_to_join(transaction, team)
    return add_seat(transaction, name, joined, limits_of_new_seat(joined))


def limits_of_new_seat(team: Team | None) -> Limits:
    return team.seat_limits if team else Limits()


def add_seat(transaction: AdminTransaction, name: str, team: Team | None, limits: Limits) -> Seat:
    """Make a seat whose name, team and limits have been checked."""
    seat = seats.create_seat(transaction.connection, name, team, limits)
    transaction.audit("seat.create", seat.name, asdict(Limits()), {"name": seat.name, **fields_of(seat)}, seat.team_id)
    return seat


def set_seat(transaction: AdminTransaction, name: str, given: Given) -> tuple[Seat, bool]:
    """Change a seat, or make it if the name is new. Return it, and whether it is new."""
    changes = read_fields(given, SEAT_FIELDS)
    seat, is_new = existing_or_new_seat(transaction, name, changes.get("team"))
    return update_seat(transaction, seat, changes), is_new


def change_seat(transaction: AdminTransaction, name: str, given: Given) -> Seat:
    changes = read_fields(given, SEAT_FIELDS)
    seat = _seat_to_change(transaction, name)
    if (new_name := changes.pop("name", None)) is not None:
        _check_is_free(transaction, new_name, seat)
        renamed = seats.rename_seat(transaction.connection, seat, new_name)
        if folded(renamed.name) != folded(seat.name):
            seats.set_named_by_lead(transaction.connection, seat, transaction.is_by_lead)
        transaction.audit("seat.change", renamed.name, {"name": seat.name}, {"name": renamed.name}, seat.team_id)
        if folded(renamed.name) != folded(seat.name) in transaction.rules.seats_with_aliases:
            transaction.warnings.append(
                f"model_aliases still names the seat {seat.name}, so it has lost its own aliases until that is changed."
            )
        seat = renamed
    return update_seat(transaction, seat, changes)


def update_seat(transaction: AdminTransaction, seat: Seat, changes: dict[str, Any]) -> Seat:
    """Apply values of `SEAT_FIELDS` that have been read, other than the name."""
    limits = dict(changes)
    team = _team_to_join(transaction, limits.pop("team")) if "team" in limits else seat.team
    if team != seat.team:
        transaction.require(Permission.MANAGE_TEAMS, "move a seat into or out of a team")
    elif "team" in changes and not transaction.is_by_lead and seats.is_named_by_lead(transaction.connection, seat):
        seats.set_named_by_lead(transaction.connection, seat, False)
        transaction.audit("seat.change", seat.name, {}, {"confirmed_in_team": seat.team_name}, seat.team_id)
    if limits.get("upstreams", seat.limits.upstreams) != seat.limits.upstreams:
        transaction.require(Permission.MANAGE_GATEWAY, "change the upstreams that a seat is pinned to")
    transaction.rules.check_pin(limits.get("upstreams") or ())
    transaction.warnings.extend(model_warnings(limits.get("models") or (), transaction.rules.models))
    changed = store_changes(transaction, seat, team, with_changes(seat.limits, limits))
    if {"team", "models"} & {*changes}:
        transaction.warnings.extend(team_model_warnings([changed], transaction.rules.models))
    if limits.get("upstreams"):
        transaction.warnings.extend(transaction.rules.pin_warnings())
    return changed


def store_changes(transaction: AdminTransaction, seat: Seat, team: Team | None, limits: Limits) -> Seat:
    """Give the seat a team and limits that have been checked."""
    changed = replace(seat, team=team, limits=limits)
    if changed.team_id != seat.team_id:
        seats.set_named_by_lead(transaction.connection, seat, False)
        if ids := ", ".join(key.id for key in keys_made_by_leads(transaction.connection, seat)):
            transaction.warnings.append(f"Seat {seat.name} has working keys that a team lead made: {ids}.")
    if changed != seat:
        seats.save_seat(transaction.connection, changed)
        # The entry of a move between two teams names both, so it is for the leads of neither.
        team_ids = {seat.team_id, changed.team_id} - {None}
        team_id = team_ids.pop() if len(team_ids) == 1 else None
        transaction.audit("seat.change", seat.name, fields_of(seat), fields_of(changed), team_id)
    return changed


def usable_team(transaction: AdminTransaction, name: str) -> Team:
    if (team := find_team(transaction.connection, name, transaction.scope)).deleted_at:
        raise Conflict(f"team {team.name} is deleted, and is kept only for its records")
    return team


def delete_seat(transaction: AdminTransaction, name: str, given: Given) -> tuple[str, str | None]:
    """Return the seat's name and, if it has had a key, the name under which its records stay."""
    confirmed = read_fields(given, {"revoke_keys": read_switch}).get("revoke_keys")
    connection = transaction.connection
    seat = _seat_to_change(transaction, name)
    if (keys := list(list_keys(connection, seat, WHOLE))) and not confirmed:
        raise Conflict(
            f"seat {seat.name} has had keys; suspend it, or delete it with --revoke-keys or ?revoke_keys=true, "
            "which revokes them for good and keeps its records"
        )
    if person := person_with_seat(connection, seat.id):
        # The seat that they would get by signing in again may be in no team.
        transaction.require(Permission.MANAGE_ACCESS, "delete a person's seat; suspend it instead")
        delete_person(connection, person)
        transaction.audit("person.remove", person.name, {"seat": seat.name}, {"seat": None}, seat.team_id)
        transaction.warnings.append(f"{person.name} is signed out, and gets a new seat by signing in again.")
    kept_as = None
    if keys:
        revoke_keys(transaction, seat, keys)
        kept_as = seats.mark_deleted(connection, seat).name
    else:
        seats.delete_seat(connection, seat)
    transaction.audit("seat.delete", seat.name, {"name": seat.name}, {"name": kept_as}, seat.team_id)
    return seat.name, kept_as


def seats_of(
    connection: sa.Connection, team_name: str | None, page: Page, scope: Scope = EVERYTHING, containing: str = ""
) -> Listing[Seat]:
    """List the seats of a team, or those in no team if its name is `none`, or else all."""
    if team_name is not None and says_no_team(team_name):
        return seats.list_seats(connection, page, containing, scope, without_team=True)
    within = scope if team_name is None else find_team(connection, team_name, scope).scope
    return seats.list_seats(connection, page, containing, within)


def show_seat(connection: sa.Connection, seat: Seat, load: Load | None = None) -> dict[str, object]:
    about = {"name": seat.name, "created_at": seat.created_at, "active_keys": count_active_keys(connection, seat)}
    spending = SeatSpending.of(connection, seat)
    held = {"held_by_batches_usd": exact(spending.held_by_batches)}
    return about | {"team": seat.team_name} | describe(spending, load) | held


def fields_of(seat: Seat) -> dict[str, Any]:
    return {"team": seat.team_name, **asdict(seat.limits)}


def revoke_keys(transaction: AdminTransaction, seat: Seat, keys: list[Key]) -> None:
    now = datetime.now(UTC)
    for key in keys:
        if not key.revoked_at:
            update_key(transaction.connection, key.id, revoked_at=now)
            transaction.audit("key.revoke", key.id, {}, {"revoked_at": now}, seat.team_id)


def _seat_to_change(transaction: AdminTransaction, name: str) -> Seat:
    return _unless_deleted(seats.find_seat(transaction.connection, name, transaction.scope))


def _unless_deleted(seat: Seat) -> Seat:
    if seat.deleted_at:
        raise Conflict(f"seat {seat.name} is kept only for its records, and cannot be changed")
    return seat


def _check_is_free(transaction: AdminTransaction, name: str, except_for: Seat | None = None) -> None:
    taken, new_name = seats.seat_named(transaction.connection, name), checked_name(name, "a seat's")
    if taken and taken != except_for:
        is_shown = taken.is_in(transaction.scope)
        raise Conflict(f"there is already a seat named {taken.name!r}" if is_shown else "that name is taken")
    # These names have a meaning to the gateway: a seat's aliases go by its name, and so do the playground's prompts.
    given_or_freed = {folded(new_name)} ^ ({folded(except_for.name)} if except_for else set())
    if given_or_freed & {PLAYGROUND_SEAT, *transaction.rules.seats_with_aliases}:
        transaction.require(Permission.MANAGE_GATEWAY, "give or free a seat's name that the gateway itself uses")


def _team_by_default(transaction: AdminTransaction) -> str | None:
    if (team_ids := transaction.scope.team_ids) is None:
        return None
    if len(team_ids) > 1:
        raise BadValue("team", "it is missing; say which of your teams the seat is for")
    return team_with_id(transaction.connection, *team_ids).name


def _team_to_join(transaction: AdminTransaction, name: str | None) -> Team | None:
    return None if name is None else usable_team(transaction, name)
