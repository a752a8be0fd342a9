"""`tailrace keys`."""

from cyclopts import App
from msgspec.structs import asdict

from tailrace.accounts.keys import NewKey, create_key, list_keys, revoke_key, rotate_key
from tailrace.accounts.seats import find_seat
from tailrace.cli.data_options import DataOptions
from tailrace.cli.tables import Format, note, print_rows
from tailrace.protocol.strict_json import dumps

keys = App(name="keys", help="Create, list, revoke and rotate keys.")

_COLUMNS = ["id", "seat", "hint", "created_at", "revoked_at"]


@keys.command
def create(*, seat: str, json: bool = False, data: DataOptions = DataOptions()) -> None:
    """Make a key. It is shown once.

    Parameters
    ----------
    seat
        The person or application that will use it. A new name makes a new seat.
    json
        Print the key, its id and its seat as JSON.
    """
    with data.store() as store, store.writing() as connection:
        new = create_key(connection, seat)
    print(dumps(asdict(new)).decode() if json else new.key)
    _shown_once(new)


@keys.command(name="list")
def list_(
    *, seat: str | None = None, format: Format = "table", json: bool = False, data: DataOptions = DataOptions()
) -> None:
    """List keys, without their secrets.

    Parameters
    ----------
    seat
        Only this seat's keys.
    format
        How to print them.
    json
        The same as --format json.
    """
    with data.store() as store, store.reading() as connection:
        found = list_keys(connection, None if seat is None else find_seat(connection, seat))
    rows = ({column: getattr(key, column) for column in _COLUMNS} for key in found)
    if not print_rows(rows, _COLUMNS, "json" if json else format):
        note(f"There are no keys in {store.data_dir}")


@keys.command
def revoke(key: str, /, *, data: DataOptions = DataOptions()) -> None:
    """Stop a key. Its records stay, and its running answers finish.

    Parameters
    ----------
    key
        The key's id, or the key itself.
    """
    with data.store() as store, store.writing() as connection:
        before = revoke_key(connection, key)
    note(f"{before.id} of seat {before.seat} {'was already' if before.revoked_at else 'is now'} revoked.")


@keys.command
def rotate(key: str, /, *, json: bool = False, data: DataOptions = DataOptions()) -> None:
    """Revoke a key and make a new one for the same seat.

    Parameters
    ----------
    key
        The old key's id, or the key itself.
    json
        Print the new key, its id and its seat as JSON.
    """
    with data.store() as store, store.writing() as connection:
        new = rotate_key(connection, key)
    print(dumps(asdict(new)).decode() if json else new.key)
    note("The old key is revoked.")
    _shown_once(new)


def _shown_once(new: NewKey) -> None:
    note(f"This is {new.id} of seat {new.seat}. Keep it now: it cannot be shown again.")
