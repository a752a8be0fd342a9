"""What the provider's word does to a person: their role, their seat and its team. Also what an operator does to one."""

import shlex
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.keys import Key, keys_made_by_leads, list_keys
from tailrace.gateway.accounts.limits.seat_limits import Limits
from tailrace.gateway.accounts.names import checked_name
from tailrace.gateway.accounts.roles import Role
from tailrace.gateway.accounts.seats import Seat, is_named_by_lead, seat_named, seat_with_id
from tailrace.gateway.accounts.sign_on import people
from tailrace.gateway.accounts.sign_on.people import Person
from tailrace.gateway.accounts.teams import Team, team_named, team_with_id
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.seats import PLAYGROUND_SEAT, ensure_seat, revoke_keys, store_changes
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.settings.sign_on import EVERYONE, ROLES
from tailrace.gateway.sign_on.identity import Identity
from tailrace.gateway.store.paging import WHOLE
from tailrace.problems import Conflict, Forbidden

PERSON_COLUMNS = [
    *("id", "name", "seat", "team", "role", "leads", "groups", "has_access", "accepted_until", "signed_in_at"),
    *("problem", "issuer", "subject", "created_at"),
]
# The provider may then be down for three quarters of `sso_access_timeout` before anyone notices.
_CHECKS_IN_TIMEOUT = 4
_NO_REFRESH_TOKEN = "the provider gave no refresh token, so they must sign in again whenever their access ends"


class Acceptance(msgspec.Struct, frozen=True):
    """The provider's word that it accepts someone."""

    identity: Identity
    asked_at: datetime
    refresh_token: str | None
    """It is encrypted."""


def next_check(settings: Settings, last: datetime) -> datetime:
    return last + timedelta(seconds=settings.sso_access_timeout / _CHECKS_IN_TIMEOUT)


def refusal_of(identity: Identity, settings: Settings) -> str | None:
    """Say why the settings do not let someone in, if they do not."""
    if _groups_of(identity, settings):
        return None
    if identity.groups_left_out:
        return "the provider left out the groups, because there are too many; it must send only this application's"
    if not identity.groups:
        return f"the provider named no group in the claim {settings.sso_groups_claim}"
    return "none of the groups that the provider named is in sso_groups"


def sign_in(connection: sa.Connection, settings: Settings, acceptance: Acceptance) -> Person:
    identity, issuer = acceptance.identity, str(settings.sso_issuer)
    person = people.person_known_as(connection, issuer, identity.subject)
    transaction = AdminTransaction(person.name if person else _first_name(identity, settings), connection)
    if not person:
        seat = _first_seat(transaction, _team_of(identity, settings))
        known = {"issuer": issuer, "subject": identity.subject, "name": transaction.actor}
        no_access = dict.fromkeys(("accepted_until", "signed_in_at"), acceptance.asked_at)
        person = people.create_person(
            connection, **known, seat_id=seat.id, role=Role.MEMBER, led_team_ids=[], groups=[], **no_access
        )
        transaction.audit("person.create", person.name, {}, {**known, "seat": seat.name}, seat.team_id)
    now = datetime.now(UTC)
    person = people.update_person(connection, accept(connection, settings, person, acceptance), signed_in_at=now)
    transaction.audit("person.sign_in", person.name, {}, {"signed_in_at": now}, person.team_id)
    return person


def accept(connection: sa.Connection, settings: Settings, person: Person, acceptance: Acceptance) -> Person:
    """Extend a person's access, and give them what their groups now do."""
    identity, transaction = acceptance.identity, AdminTransaction(person.name, connection)
    groups, team = _groups_of(identity, settings), _team_of(identity, settings)
    rules = [settings.sso_groups[group] for group in groups]
    teams = {rule.team: _existing_team(connection, rule.team) for rule in rules if rule.team}
    if team and (joined := teams[team]) and joined.id != person.team_id:
        seat = seat_with_id(connection, person.seat_id)
        _move(transaction, seat, joined, seat.limits)
    led = (teams[rule.team] for rule in rules if rule.team and rule.role == Role.TEAM_LEAD)
    # Google gives a refresh token only the first time.
    refresh_token = acceptance.refresh_token or person.refresh_token
    problems = [_no_such_team(name) for name, found in teams.items() if not found]
    changed = people.update_person(
        connection,
        person,
        name=checked_name(identity.name, "a person's") if identity.name and identity.name_is_trusted else person.name,
        role=min((rule.role for rule in rules), key=ROLES.index),
        led_team_ids=[one.id for one in led if one],
        groups=groups,
        accepted_until=acceptance.asked_at + timedelta(seconds=settings.sso_access_timeout),
        refresh_token=refresh_token,
        check_at=next_check(settings, acceptance.asked_at) if refresh_token else None,
        problem="; ".join(problems + [_NO_REFRESH_TOKEN] * (not refresh_token)) or None,
    )
    # It can name other teams, so it is not for the leads of theirs.
    transaction.audit("person.change", changed.name, _audited(connection, person), _audited(connection, changed))
    return changed


def end_access(transaction: AdminTransaction, person: Person, reason: str) -> Person:
    """End their sessions and logins for good. Their own keys stop until they sign in again."""
    people.end_sessions(transaction.connection, person)
    seat, keys = _seat_and_keys(transaction, person)
    revoke_keys(transaction, seat, [key for key in keys if key.is_login and key.works])
    transaction.audit("person.sign_out", person.name, {}, {"reason": reason}, person.team_id)
    ended = {"accepted_until": min(person.accepted_until, datetime.now(UTC)), "refresh_token": None, "check_at": None}
    return people.update_person(transaction.connection, person, **ended, problem=reason)


def sign_out_person(transaction: AdminTransaction, name: str) -> Person:
    person = end_access(transaction, people.find_person(transaction.connection, name), "signed out by an operator")
    _, keys = _seat_and_keys(transaction, person)
    if others := [key.id for key in keys if key.works and not key.personal]:
        transaction.warnings.append(f"The seat's keys that an operator made still work: {', '.join(others)}.")
    return person


def remove_person(transaction: AdminTransaction, name: str) -> Person:
    """Their seat stays, with its records, and is free for the next person of that name."""
    person = sign_out_person(transaction, name)
    seat, keys = _seat_and_keys(transaction, person)
    revoke_keys(transaction, seat, [key for key in keys if key.personal])
    people.delete_person(transaction.connection, person)
    transaction.audit("person.remove", person.name, {"seat": person.seat}, {"seat": None}, person.team_id)
    return person


def show_person(connection: sa.Connection, person: Person) -> dict[str, Any]:
    leads = sorted(team_with_id(connection, team_id).name for team_id in person.led_team_ids)
    return {name: leads if name == "leads" else getattr(person, name) for name in PERSON_COLUMNS}


def _audited(connection: sa.Connection, person: Person) -> dict[str, Any]:
    shown = show_person(connection, person)
    return {name: shown[name] for name in ("name", "role", "leads", "groups")}


def _seat_and_keys(transaction: AdminTransaction, person: Person) -> tuple[Seat, list[Key]]:
    seat = seat_with_id(transaction.connection, person.seat_id)
    return seat, list(list_keys(transaction.connection, seat, WHOLE))


def _groups_of(identity: Identity, settings: Settings) -> list[str]:
    """They are in the order of the settings, but for `*`, which comes last wherever it is written."""
    named = [group for group in settings.sso_groups if group in identity.groups - {EVERYONE}]
    return named + [EVERYONE] * (EVERYONE in settings.sso_groups)


def _team_of(identity: Identity, settings: Settings) -> str | None:
    return next(filter(None, (settings.sso_groups[group].team for group in _groups_of(identity, settings))), None)


def _existing_team(connection: sa.Connection, name: str) -> Team | None:
    team = team_named(connection, name)
    return team if team and not team.deleted_at else None


def _move(transaction: AdminTransaction, seat: Seat, team: Team, limits: Limits) -> Seat:
    # No operator makes this move, so none would see the warning about these keys.
    revoke_keys(transaction, seat, keys_made_by_leads(transaction.connection, seat))
    return store_changes(transaction, seat, team, limits)


def _no_such_team(name: str) -> str:
    return f"sso_groups names the team {name}, which does not exist; `tailrace teams set` makes it"


def _first_name(identity: Identity, settings: Settings) -> str:
    """An unproven name could take the seat that was imported for someone else, or their place in the audit trail."""
    if not identity.name:
        raise Forbidden(f"the provider sent no claim {settings.sso_name_claim}; the operator can set sso_name_claim")
    if not identity.name_is_trusted:
        raise Forbidden(
            f"the provider does not say that {identity.name} is a verified email address; verify it there, or "
            "ask the operator to set sso_trust_names if people cannot choose their own names there"
        )
    if (name := checked_name(identity.name, "a person's")) != identity.name:
        raise Forbidden(f"the name {identity.name!a} has invisible characters or an unusual form")
    return name


def _first_seat(transaction: AdminTransaction, team: str | None) -> Seat:
    connection, name = transaction.connection, transaction.actor
    # A seat that was made outside its team would be outside the team's budget.
    joined = _existing_team(connection, team) if team else None
    if team and not joined:
        raise Conflict(_no_such_team(team))
    seat = seat_named(connection, name)
    if seat and people.person_with_seat(connection, seat.id):
        raise Conflict(f"the seat {seat.name} belongs to another account; `tailrace people remove` frees it")
    # Seats' names are compared loosely, but straße@ and strasse@ are two people's addresses.
    is_another = seat and (seat.deleted_at or seat.name.encode().lower() != name.encode().lower())
    if is_another or name.lower() == PLAYGROUND_SEAT:
        raise Conflict(f"the name {name} is too like that of another seat; the operator can rename that seat")
    if seat and is_named_by_lead(connection, seat):
        return _taken_from_lead(transaction, seat, joined)
    return ensure_seat(transaction, name, team)


def _taken_from_lead(transaction: AdminTransaction, seat: Seat, team: Team | None) -> Seat:
    """A lead could otherwise draw anyone into their team, or choose the limits of another team's seat."""
    if not team:
        confirm = shlex.join(["tailrace", "seats", "set", seat.name, "--team", str(seat.team_name)])
        raise Conflict(
            f"a lead of the team {seat.team_name} gave a seat your name, but your groups name no team; "
            f"an admin can confirm it with `{confirm}`, or rename that seat"
        )
    if team.id == seat.team_id:
        return seat
    limits = msgspec.structs.replace(team.seat_limits, suspended=seat.limits.suspended)
    return _move(transaction, seat, team, limits)
