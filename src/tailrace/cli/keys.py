"""`tailrace keys`."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import asdict

from tailrace.cli.accounts.limits import limits_in_words
from tailrace.cli.options.data import DataOptions, given
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import Output, print_used_columns
from tailrace.gateway.accounts.keys import NewKey, find_key
from tailrace.gateway.accounts.seats import find_seat, seat_with_id, similar_name
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.keys import KEY_COLUMNS, change_key, create_key, keys_of, revoke_key, rotate_key, show_key
from tailrace.gateway.store.paging import WHOLE
from tailrace.problems import BadInput
from tailrace.protocol.wire.strict_json import dumps

keys = App(name="keys", help="Create, list, change, revoke and rotate keys.")

_KeyOrId = Annotated[str, Parameter(help="The key's id, or the key itself.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class KeySettings:
    name: str | None = None
    """What the key is for, such as laptop. An empty name removes it."""
    expires: str | None = None
    """When it stops working: a time from now such as 30d, its last day such as 2027-01-31 (UTC), or `never`."""
    recovery: str | None = None
    """The mode of its requests that name none: auto, off, safe, continue or atomic. `default` is the gateway's."""
    forbid_recovery: list[str] | None = None
    """Modes that its requests may not ask for, such as continue,atomic. `none` allows them all."""
    resumable: str | None = None
    """When its streams are resumable: on-request (as a new key's are), by-default, always or never."""
    capture: str | None = None
    """Whether to keep its answers as the upstream sent them, for `tailrace captures`: on or off."""
    void_thinking: str | None = None
    """Whether an answer that is cut in thinking is finished by voiding it: on or off. `default` is the gateway's."""
    user_turn: str | None = None
    """Whether a user turn may ask for the rest of a text: on or off. `default` is on, unless continue is forbidden."""
    decline_threads: str | None = None
    """Whether to make the SDKs do without threads, which limit recovery: on or off. `default` is the gateway's."""
    end_user: str | None = None
    """The end user of all its requests, whatever they say. An empty name leaves it to them again."""
    tags: str | None = None
    """Tags that all its requests get and cannot override, such as env=prod,app=search. `none` removes them."""

    def as_fields(self) -> dict[str, object]:
        rules = given(recovery=self.recovery, forbidden_recovery=self.forbid_recovery, resumable=self.resumable)
        switches = given(
            capture=self.capture,
            void_thinking=self.void_thinking,
            user_turn=self.user_turn,
            decline_threads=self.decline_threads,
        )
        return given(name=self.name, expires_at=self.expires, end_user=self.end_user, tags=self.tags) | rules | switches


_NO_SETTINGS = KeySettings()


@keys.command
def create(
    *,
    seat: str,
    team: str | None = None,
    settings: KeySettings = _NO_SETTINGS,
    json: bool = False,
    data: DataOptions = DataOptions(),
) -> None:
    """Make a key. It is shown once.

    Parameters
    ----------
    seat
        The person or application that will use it. A new name makes a new seat, unless refuse_unknown_seats is set.
    team
        The team of a new seat, which starts with the limits that the team gives its new seats.
    json
        Print the key, its id, its seat and whether that is new as JSON.
    """
    with data.making_seat_if_new() as transaction:
        new = create_key(transaction, given(seat=seat, team=team) | settings.as_fields())
        remarks = _remarks_on(transaction, new.id)
        similar = similar_name(transaction.connection, new.seat) if new.seat_created else None
        its_seat = find_seat(transaction.connection, new.seat)
    _show_once(new, remarks, data, as_json=json)
    if new.seat_created:
        where = f" in team {its_seat.team_name}" if its_seat.team else ""
        advice = "" if its_seat.team else " `tailrace seats set` gives it limits."
        note(f"A new seat, {new.seat}, was made for it{where}, with {limits_in_words(its_seat.limits)}.{advice}")
    if similar:
        note(f"If you meant the seat {similar}, undo this with `tailrace keys revoke {new.id}`.")


@keys.command(name="list")
def list_(*, seat: str | None = None, output: Output = Output(), data: DataOptions = DataOptions()) -> None:
    """List keys, without their secrets.

    Parameters
    ----------
    seat
        Only this seat's keys.
    """
    with data.reading() as connection:
        found = keys_of(connection, seat, WHOLE)
        if not print_used_columns(map(show_key, found), KEY_COLUMNS, {"paused": False}, output.chosen):
            note(f"There are no keys in {data.settings().where}")


@keys.command(name="set")
def set_(key: _KeyOrId, /, *, settings: KeySettings = _NO_SETTINGS, data: DataOptions = DataOptions()) -> None:
    """Change a key's settings."""
    if not (changes := settings.as_fields()):
        raise BadInput(
            "there is nothing to change; give --name, --expires, --recovery, --forbid-recovery, --resumable, "
            "--capture, --void-thinking, --user-turn, --decline-threads, --end-user or --tags"
        )
    with data.changing() as transaction:
        found = change_key(transaction, key, changes)
        remarks = _remarks_on(transaction, found.id)
    note(f"{found.id} of seat {found.seat} is changed.{remarks}", *transaction.warnings)


@keys.command
def revoke(key: _KeyOrId, /, *, data: DataOptions = DataOptions()) -> None:
    """Stop a key. Its records stay, and its running answers finish."""
    with data.changing() as transaction:
        before = find_key(transaction.connection, key)
        revoke_key(transaction, key)
    note(f"{before.id} of seat {before.seat} {'was already' if before.revoked_at else 'is now'} revoked.")
    note(*transaction.warnings)


@keys.command
def rotate(
    key: str,
    /,
    *,
    overlap: str | None = None,
    expires: str | None = None,
    json: bool = False,
    data: DataOptions = DataOptions(),
) -> None:
    """Replace a key with a new one that has the same seat and settings.

    Parameters
    ----------
    key
        The old key's id, or the key itself.
    overlap
        How long the old key goes on working, such as 1h or 7d. Without this it is revoked at once.
    expires
        When the new key stops working, or `never`. Without this, when the old one would have.
    json
        Print the new key, its id and its seat as JSON.
    """
    with data.changing() as transaction:
        old, new = rotate_key(transaction, key, given(overlap=overlap, expires_at=expires))
        remarks = _remarks_on(transaction, new.id)
    note(
        "The old key is revoked."
        if old.revoked_at
        else f"The old key works until {old.expires_at:%Y-%m-%d %H:%M:%S} UTC."
    )
    _show_once(new, remarks, data, as_json=json)
    note(*transaction.warnings)


def _remarks_on(transaction: AdminTransaction, key_id: str) -> str:
    """Return whatever about the key would surprise someone who expects it simply to work."""
    key = find_key(transaction.connection, key_id)
    remarks = [
        key.revoked_at and "It is revoked.",
        key.paused and "It is paused until its owner signs in again.",
        key.expires_at and f"It expires at {key.expires_at:%Y-%m-%d %H:%M} UTC.",
        key.rules.forbids_auto_implicitly and "Its forbidden modes rule out auto too, unless its recovery is auto.",
        key.capture and "Its answers are captured.",
        seat_with_id(transaction.connection, key.seat_id).limits.suspended and "Its seat is suspended.",
    ]
    return "".join(f" {remark}" for remark in remarks if remark)


def _show_once(new: NewKey, remarks: str, data: DataOptions, *, as_json: bool) -> None:
    print(dumps(asdict(new)).decode() if as_json else new.key)
    folder = data.settings().where
    note(f"This is {new.id} of seat {new.seat}, in {folder}. Keep it now: it cannot be shown again.{remarks}")
