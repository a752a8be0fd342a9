"""The forms on the pages of seats: their fields' labels, and what each form does."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl

import sqlalchemy as sa

from tailrace.gateway.accounts.keys import find_key, list_keys
from tailrace.gateway.accounts.seats import Seat, seat_with_id
from tailrace.gateway.accounts.secret import digest_of
from tailrace.gateway.accounts.teams import Team
from tailrace.gateway.admin import keys, seats
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.console.context import filled_in
from tailrace.gateway.console.submissions import Result
from tailrace.gateway.store.paging import WHOLE
from tailrace.gateway.store.scope import Scope
from tailrace.problems import Conflict, NotFound
from tailrace.user_input import as_boolean

SEAT_LABELS = {
    "name": "Name",
    "budget_usd": "Budget, in dollars",
    "period": "Each",
    "budget_rule": "Budget rule",
    "team": "Team",
    "end_user_budget_usd": "Each end user's budget",
    "end_user_rpm": "Each end user's requests per minute",
    "concurrency": "Requests at once",
    "rpm": "Requests a minute",
    "models": "Models",
    "upstreams": "Upstreams",
}
NOTICES = {
    "created": "The seat is made. Give it a key.",
    "created-unlimited": "The seat is made, with no budget. Give it a key.",
    "renamed": "The seat is renamed.",
    "deleted": "The seat is deleted.",
    "limits": "The limits are saved, and apply within a second.",
    "changed": "The key's settings are saved.",
    "revoked": "The key is revoked. Its running answers finish.",
}

_KEY_LABELS = {
    "name": "Name",
    "expires_at": "Expires",
    "recovery": "Recovery mode",
    "void_thinking": "Void thinking that is cut",
    "user_turn": "Continue text by a user turn",
    "decline_threads": "Decline threads",
    "resumable": "Resumable streams",
    "end_user": "Fixed end user",
    "tags": "Fixed tags",
}
_CHECKBOXES = ("suspended", "capture")


class SeatForm(NamedTuple):
    action: Callable[[AdminTransaction, Seat, dict[str, str]], Result]
    labels: Mapping[str, str] = {}


def address_of(one: Seat | Team) -> str:
    """The id alone would not do: after a deletion or a restore, the next one that is made is given it again."""
    return f"{one.id}-{digest_of(one.created_at.isoformat())[:8]}"


def seat_at(connection: sa.Connection, address: str, scope: Scope) -> Seat:
    """A link may give the id alone, but no form is sent to such an address."""
    seat_id = address.partition("-")[0]
    with suppress(NotFound):
        seat = seat_with_id(connection, int(seat_id))
        if address in (seat_id, address_of(seat)) and seat.is_in(scope) and not seat.deleted_at:
            return seat
    raise NotFound("there is no seat at this address; it may have been deleted")


def create_seat(transaction: AdminTransaction, form: dict[str, str]) -> Result:
    seat = seats.create_seat(transaction, filled_in(form))
    return _back_to(seat, "created-unlimited" if seat.limits.budget is None else "created")


def edited_limits(form: dict[str, str]) -> dict[str, object]:
    """An empty field takes its limit off."""
    return {name: None if value == "" else value for name, value in _edited(form).items()}


def _rename_seat(transaction: AdminTransaction, seat: Seat, form: dict[str, str]) -> Result:
    return _back_to(seats.change_seat(transaction, seat.name, {"name": form.get("name", "")}), "renamed")


def _delete_seat(transaction: AdminTransaction, seat: Seat, form: dict[str, str]) -> Result:
    if form.get("key_count", "0") != str(len(list(list_keys(transaction.connection, seat, WHOLE)))):
        raise Conflict("this seat has been given a key since the page was loaded, so nothing was deleted")
    seats.delete_seat(transaction, seat.name, {"revoke_keys": True})
    return Result("seats", "deleted")


def _set_limits(transaction: AdminTransaction, seat: Seat, form: dict[str, str]) -> Result:
    return _back_to(seats.change_seat(transaction, seat.name, edited_limits(form)), "limits")


def _create_key(transaction: AdminTransaction, seat: Seat, form: dict[str, str]) -> Result:
    keys.create_key(transaction, filled_in(form) | {"seat": seat.name})
    return _back_to(seat)


def _change_key(transaction: AdminTransaction, seat: Seat, form: dict[str, str]) -> Result:
    keys.change_key(transaction, _pop_key_id(transaction, seat, form), _edited(form))
    return _back_to(seat, "changed")


def _rotate_key(transaction: AdminTransaction, seat: Seat, form: dict[str, str]) -> Result:
    keys.rotate_key(transaction, _pop_key_id(transaction, seat, form), filled_in(form))
    return _back_to(seat)


def _revoke_key(transaction: AdminTransaction, seat: Seat, form: dict[str, str]) -> Result:
    keys.revoke_key(transaction, _pop_key_id(transaction, seat, form))
    return _back_to(seat, "revoked")


def _back_to(seat: Seat, notice: str | None = None) -> Result:
    return Result(f"seats/{address_of(seat)}", notice)


def _edited(form: dict[str, str]) -> dict[str, object]:
    """Return the fields that were edited. Saving them all would undo changes made since the page was loaded."""
    was = dict(parse_qsl(form.pop("was", ""), keep_blank_values=True))
    edited = {name: now for name in was | form if (now := form.get(name, "").strip()) != was.get(name)}
    return {name: _is_ticked(value) if name in _CHECKBOXES else value for name, value in edited.items()}


def _is_ticked(value: str) -> bool:
    """A browser sends nothing for a box that is not ticked."""
    return bool(value) and as_boolean(value) is not False


def _pop_key_id(transaction: AdminTransaction, seat: Seat, form: dict[str, str]) -> str:
    """Remove the field `key` from the form, and return the id of that key if it is this seat's."""
    if (key := find_key(transaction.connection, form.pop("key", ""), transaction.scope)).seat_id != seat.id:
        raise NotFound("this seat has no such key")
    return key.id


FORMS = {
    "rename": SeatForm(_rename_seat, {"name": "New name"}),
    "delete": SeatForm(_delete_seat),
    "limits": SeatForm(_set_limits, SEAT_LABELS),
    "keys": SeatForm(_create_key, _KEY_LABELS | {"name": "What it is for"}),
    "change-key": SeatForm(_change_key, _KEY_LABELS),
    "rotate-key": SeatForm(
        _rotate_key, {"overlap": "The old key goes on working for", "expires_at": "New key expires"}
    ),
    "revoke-key": SeatForm(_revoke_key),
}
"""The forms on a seat's page, by the last part of their address."""
