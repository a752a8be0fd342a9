"""Making, changing, rotating and revoking application keys."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from tailrace.config.values import read_switch
from tailrace.gateway.accounts import keys
from tailrace.gateway.accounts.key_rules import KeyRules, Resumable
from tailrace.gateway.accounts.keys import Key, NewKey
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import Seat, find_seat, seat_with_id
from tailrace.gateway.accounts.secret import KEY_PREFIX
from tailrace.gateway.admin.audit import Action, AdminTransaction
from tailrace.gateway.admin.fields import (
    Given,
    Readers,
    read_choice,
    read_fields,
    read_label,
    read_text,
    read_words,
    says_none,
)
from tailrace.gateway.admin.limits.values import read_team_name
from tailrace.gateway.admin.seats import PLAYGROUND_SEAT, ensure_seat, existing_or_new_seat, usable_team
from tailrace.gateway.admin.times import read_expiry, read_overlap
from tailrace.gateway.store.paging import WHOLE, Listing, Page
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.problems import BadInput, Conflict
from tailrace.protocol.request.attribution import read_end_user, read_tags
from tailrace.recovery.policy import Mode
from tailrace.user_input import as_boolean

KEY_COLUMNS = [
    *("id", "seat", "hint", "created_at", "revoked_at", "recovery", "forbidden_recovery", "resumable"),
    *("name", "expires_at", "replaced_by", "capture", "void_thinking", "user_turn", "decline_threads"),
    *("end_user", "tags", "paused"),
]
_SOON = timedelta(days=7)


def create_key(transaction: AdminTransaction, given: Given) -> NewKey:
    settings = read_fields(given, {"seat": read_text, "team": read_team_name, **_SETTINGS}, "seat")
    _check_rules(asdict(KeyRules()) | settings)
    _check_capture(transaction, settings, was_on=False)
    team = settings.pop("team", None)
    seat, is_new = existing_or_new_seat(transaction, settings.pop("seat"), team)
    if team and (asked := usable_team(transaction, team)) != seat.team:
        raise Conflict(f"seat {seat.name} exists, and is not in team {asked.name}; `tailrace seats set` moves it")
    return replace(_create(transaction, seat, settings), seat_created=is_new)


def change_key(transaction: AdminTransaction, id_or_key: str, given: Given) -> Key:
    changes, key = read_fields(given, _SETTINGS), keys.find_key(transaction.connection, id_or_key, transaction.scope)
    _check_rules(show_key(key) | changes)
    _check_capture(transaction, changes, was_on=key.capture)
    is_prolonged = "expires_at" in changes and not _ends_no_later(key, changes["expires_at"])
    if key.is_login and is_prolonged:
        raise Conflict(f"{key.id} is a login, which cannot be made to last longer; `tailrace login` makes a new one")
    if key.replaced_by:
        if is_prolonged:
            raise Conflict(f"{key.id} has been replaced by {key.replaced_by}, so it cannot be made to work for longer")
        transaction.warnings.append(f"{key.id} has been replaced by {key.replaced_by}, which was not changed.")
    return _update(transaction, "key.change", key, changes)


def revoke_key(transaction: AdminTransaction, id_or_key: str) -> Key:
    """Revoking a key again changes nothing."""
    key = keys.find_key(transaction.connection, id_or_key, transaction.scope)
    if key.replaced_by and keys.find_key(transaction.connection, key.replaced_by).works:
        transaction.warnings.append(f"{key.id} had been replaced by {key.replaced_by}, which still works.")
    return _update(transaction, "key.revoke", key, {"revoked_at": key.revoked_at or datetime.now(UTC)})


def rotate_key(transaction: AdminTransaction, id_or_key: str, given: Given) -> tuple[Key, NewKey]:
    """Return the old key as it now is, and a new key with the same settings."""
    changes = read_fields(given, {"overlap": read_overlap, "expires_at": read_expiry})
    old, overlap = keys.find_key(transaction.connection, id_or_key, transaction.scope), changes.pop("overlap", None)
    if old.is_login:
        raise Conflict(f"{old.id} is a login, whose keys renew themselves; revoke it, and run `tailrace login` again")
    if old.revoked_at:
        raise Conflict(f"{old.id} is already revoked; `tailrace keys create` makes a new key for its seat")
    if old.replaced_by:
        raise Conflict(f"{old.id} has already been replaced by {old.replaced_by}; rotate that one")
    if old.expired and "expires_at" not in changes:
        raise Conflict(f"{old.id} has expired; say when its replacement expires, or never")
    settings = {name: value for name, value in show_key(old).items() if name in _SETTINGS}
    new = _create(transaction, seat_with_id(transaction.connection, old.seat_id), settings | changes, old.personal)
    now = datetime.now(UTC)
    transaction.warnings.extend(_rotation_warnings(old, (settings | changes)["expires_at"], now, overlap))
    ending = {"expires_at": min(now + overlap, old.expires_at or now + overlap)} if overlap else {"revoked_at": now}
    return _update(transaction, "key.rotate", old, {"replaced_by": new.id, **ending}), new


def playground_key_id(transaction: AdminTransaction, *, capture: bool) -> str:
    """The key is made on first use. Nobody is shown its secret, so it is only ever used through browser tokens."""
    own = list(keys.list_keys(transaction.connection, ensure_seat(transaction, PLAYGROUND_SEAT), WHOLE))
    if working := [key for key in own if key.works]:
        return working[0].id
    if own:
        raise Conflict(f"the playground's key is revoked; to use it again, create a key for the seat {PLAYGROUND_SEAT}")
    return create_key(transaction, {"seat": PLAYGROUND_SEAT, "name": "playground", "capture": capture}).id


def keys_of(connection: sa.Connection, seat_name: str | None, page: Page, scope: Scope = EVERYTHING) -> Listing[Key]:
    seat = None if seat_name is None else find_seat(connection, seat_name, scope)
    return keys.list_keys(connection, seat, page, scope)


def show_key(key: Key) -> dict[str, Any]:
    fields = asdict(key) | asdict(key.rules) | asdict(key.attribution) | {"paused": key.works and key.paused}
    return {name: fields[name] for name in KEY_COLUMNS}


def _create(transaction: AdminTransaction, seat: Seat, settings: dict[str, Any], personal: bool = False) -> NewKey:
    is_own = transaction.operator is not None and transaction.operator.seat_id == seat.id
    if personal or is_own:
        settings = settings | {"personal": True}
    secret, by_lead = transaction.make_secret(KEY_PREFIX), transaction.is_by_lead and not is_own
    new = keys.create_key(transaction.connection, seat, secret, **settings, made_by_lead=by_lead)
    defaults = asdict(KeyRules()) | {"capture": False, "tags": {}}
    transaction.audit("key.create", new.id, defaults, {"seat": seat.name, **_without_name(settings)}, seat.team_id)
    return new


def _update(transaction: AdminTransaction, action: Action, key: Key, changes: dict[str, Any]) -> Key:
    if changes:
        keys.update_key(transaction.connection, key.id, **changes)
        team_id = seat_with_id(transaction.connection, key.seat_id).team_id
        transaction.audit(action, key.id, _without_name(show_key(key)), _without_name(changes, key), team_id)
    return keys.find_key(transaction.connection, key.id)


def _without_name(settings: dict[str, Any], before: Key | None = None) -> dict[str, Any]:
    """The audit trail is never changed, so an end user's name could not be erased from it."""
    if not (name := settings.get("end_user")):
        return settings
    is_another = before and before.attribution.end_user not in (None, name)
    return settings | {"end_user": "another name" if is_another else "a name"}


def _ends_no_later(key: Key, expiry: datetime | None) -> bool:
    end = key.revoked_at or key.expires_at
    return end is None or (expiry is not None and expiry <= end)


def _rotation_warnings(
    old: Key, new_expiry: datetime | None, now: datetime, overlap: timedelta | None
) -> Iterator[str]:
    overlap_end = now + (overlap or timedelta())
    if overlap and old.expires_at and old.expires_at < overlap_end:
        yield f"The overlap is cut short by the old key's own expiry, at {old.expires_at:%Y-%m-%d %H:%M} UTC."
    if new_expiry and new_expiry <= max(overlap_end, now + _SOON):
        together = ", together with the old one" if new_expiry == old.expires_at and new_expiry <= overlap_end else ""
        yield (
            f"The new key expires at {new_expiry:%Y-%m-%d %H:%M} UTC{together}. "
            "Give it a later expiry if it is to go on working."
        )


def _check_capture(transaction: AdminTransaction, settings: dict[str, Any], *, was_on: bool) -> None:
    if settings.get("capture", was_on) != was_on:
        transaction.require(Permission.USE_CAPTURES, "turn captures on or off")


def _check_rules(settings: dict[str, Any]) -> None:
    try:
        KeyRules(**{name: settings[name] for name in KeyRules.__struct_fields__})
    except ValueError as error:
        raise BadInput(str(error)) from error


def _read_forbidden(value: object) -> tuple[Mode, ...]:
    names = [name.lower() for name in read_words([] if value is None else value)]
    return () if names == ["none"] else tuple(dict.fromkeys(map(Mode.read, names)))


def _says_default(value: object) -> bool:
    return value is None or str(value).strip().lower() == "default"


def _read_switch_or_default(value: object) -> bool | None:
    if (switch := as_boolean(value)) is None and not _says_default(value):
        raise ValueError("expected on, off or default")
    return switch


_SETTINGS: Readers = {
    "name": read_label,
    "expires_at": read_expiry,
    "recovery": lambda value: None if _says_default(value) else Mode.read(value),
    "forbidden_recovery": _read_forbidden,
    "resumable": partial(read_choice, Resumable),
    "capture": read_switch,
    "void_thinking": _read_switch_or_default,
    "user_turn": _read_switch_or_default,
    "decline_threads": _read_switch_or_default,
    "end_user": lambda value: None if value in (None, "") else read_end_user(value),
    "tags": lambda value: {} if says_none(value) else read_tags(value),
}
