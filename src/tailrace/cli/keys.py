"""`tailrace keys`."""

from cyclopts import App
from msgspec.structs import asdict

from tailrace.accounts.key_rules import KeyRules, Resumable
from tailrace.accounts.keys import Key, NewKey, create_key, find_key, list_keys, revoke_key, rotate_key, set_rules
from tailrace.accounts.seats import find_seat
from tailrace.cli.data_options import DataOptions
from tailrace.cli.tables import Format, Row, note, print_rows
from tailrace.problems import BadInput
from tailrace.protocol.strict_json import dumps
from tailrace.recovery.policy import Mode
from tailrace.store.database import Store

keys = App(name="keys", help="Create, list, change, revoke and rotate keys.")

_COLUMNS = ["id", "seat", "hint", "created_at", "revoked_at"]
_RULES = KeyRules.__struct_fields__


@keys.command
def create(
    *,
    seat: str,
    recovery: str | None = None,
    forbid_recovery: list[str] | None = None,
    resumable: Resumable | None = None,
    json: bool = False,
    data: DataOptions = DataOptions(),
) -> None:
    """Make a key. It is shown once.

    Parameters
    ----------
    seat
        The person or application that will use it. A new name makes a new seat.
    recovery
        The mode of its requests that name none: off, safe, continue or atomic.
    forbid_recovery
        Modes that its requests may not ask for, such as continue,atomic.
    resumable
        When its streams are resumable; on-request unless you say otherwise.
    json
        Print the key, its id and its seat as JSON.
    """
    rules = _changed(KeyRules(), recovery, forbid_recovery, resumable)
    with data.store() as store, store.writing() as connection:
        new = create_key(connection, seat, rules)
    _show_once(new, store, as_json=json)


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
    if not print_rows(map(_row, found), [*_COLUMNS, *_RULES], "json" if json else format):
        note(f"There are no keys in {store.data_dir}")


@keys.command(name="set")
def set_(
    key: str,
    /,
    *,
    recovery: str | None = None,
    forbid_recovery: list[str] | None = None,
    resumable: Resumable | None = None,
    data: DataOptions = DataOptions(),
) -> None:
    """Change a key's settings.

    Parameters
    ----------
    key
        The key's id, or the key itself.
    recovery
        The mode of its requests that name none; `default` leaves that to the gateway.
    forbid_recovery
        Modes that its requests may not ask for; `none` allows them all.
    resumable
        When its streams are resumable.
    """
    if recovery is None and forbid_recovery is None and resumable is None:
        raise BadInput("there is nothing to change; give --recovery, --forbid-recovery or --resumable")
    with data.store() as store, store.writing() as connection:
        found = find_key(connection, key)
        set_rules(connection, found.id, _changed(found.rules, recovery, forbid_recovery, resumable))
    note(f"{found.id} of seat {found.seat} is changed.")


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
    note("The old key is revoked.")
    _show_once(new, store, as_json=json)


def _changed(
    rules: KeyRules, recovery: str | None, forbid_recovery: list[str] | None, resumable: Resumable | None
) -> KeyRules:
    default, forbidden = rules.recovery, rules.forbidden_recovery
    if recovery is not None:
        default = None if recovery.strip().lower() == "default" else _mode("--recovery", recovery)
    if forbid_recovery is not None:
        names = ",".join(forbid_recovery).lower().replace(",", " ").split()
        forbidden = () if names == ["none"] else tuple({_mode("--forbid-recovery", name): None for name in names})
    try:
        return KeyRules(default, forbidden, resumable or rules.resumable)
    except ValueError as error:
        raise BadInput(str(error)) from error


def _mode(flag: str, name: str) -> Mode:
    try:
        return Mode.read(name)
    except ValueError as error:
        raise BadInput(f"{flag}: {error}") from error


def _row(key: Key) -> Row:
    return {column: getattr(key, column) for column in _COLUMNS} | asdict(key.rules)


def _show_once(new: NewKey, store: Store, *, as_json: bool) -> None:
    print(dumps(asdict(new)).decode() if as_json else new.key)
    note(f"This is {new.id} of seat {new.seat}, in {store.data_dir}. Keep it now: it cannot be shown again.")
