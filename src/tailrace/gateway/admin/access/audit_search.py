"""Finding entries of the audit trail, and showing one as a row of a table."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.keys import find_key
from tailrace.gateway.accounts.seats import seat_named
from tailrace.gateway.accounts.teams import team_named
from tailrace.gateway.admin.audit import ACTIONS, AuditEntry
from tailrace.gateway.admin.fields import Given, Readers, read_fields, read_text
from tailrace.gateway.admin.reports import read_period
from tailrace.gateway.store.paging import Listing, Page
from tailrace.gateway.store.scope import Scope
from tailrace.gateway.store.tables import audit, keys
from tailrace.problems import NotFound
from tailrace.protocol.wire.strict_json import dumps
from tailrace.text import one_line
from tailrace.user_input import advice_on, folded, split_list

AUDIT_FILTERS = ("actor", "action", "subject", "since", "until")
AUDIT_COLUMNS = AuditEntry.__struct_fields__
KINDS_OF_ACTION = tuple(dict.fromkeys(action.partition(".")[0] for action in ACTIONS))

Conditions = Sequence[sa.ColumnElement[bool]]


def read_audit_search(connection: sa.Connection, given: Given, scope: Scope) -> Conditions:
    """Read the fields that `AUDIT_FILTERS` names."""
    readers: Readers = {
        "actor": partial(_by_actor, connection),
        "action": _by_action,
        "subject": partial(_by_subject, connection),
    }
    found = list(read_fields({name: given[name] for name in given if name in readers}, readers).values())
    period = read_period({name: given[name] for name in given if name not in readers})
    if period.since:
        found.append(audit.c.created_at >= period.since)
    if period.until:
        found.append(audit.c.created_at < period.until)
    return [*found, *scope.conditions(audit.c.team_id)]


def list_audit(connection: sa.Connection, search: Conditions, page: Page) -> Listing[AuditEntry]:
    """List the entries, newest first."""
    build, order = partial(msgspec.convert, type=AuditEntry, from_attributes=True), [audit.c.created_at, audit.c.id]
    return Listing(connection, sa.select(audit).where(*search), order, page, build, descending=True)


def changes_in_words(entry: AuditEntry) -> list[tuple[str, str, str]]:
    """Return each field with its old and its new value."""
    return [(name, _shown(change["from"]), _shown(change["to"])) for name, change in entry.changes.items()]


def entry_as_row(entry: AuditEntry) -> dict[str, Any]:
    changes = "; ".join(f"{name}: {old} -> {new}" for name, old, new in changes_in_words(entry))
    return msgspec.structs.asdict(entry) | {"changes": changes}


def _shown(value: object) -> str:
    return value if isinstance(value, str) else "none" if value is None else dumps(value).decode()


def _read_filled(value: object) -> str:
    if not (text := one_line(read_text(value).strip())):
        raise ValueError("it is empty")
    return text


def _by_actor(connection: sa.Connection, value: object) -> sa.ColumnElement[bool]:
    # SQLite folds the case of ASCII letters only, and there are few actors.
    part, actors = folded(_read_filled(value)), connection.scalars(sa.select(audit.c.actor).distinct())
    return audit.c.actor.in_([actor for actor in actors if part in folded(actor)])


def _by_action(value: object) -> sa.ColumnElement[bool]:
    """An unknown action is refused, since an empty list would say that nobody had done it."""
    wanted: list[str] = []
    for name in split_list(read_text(value).lower()):
        kind = name.removesuffix("*").removesuffix(".")
        if not (named := [action for action in ACTIONS if kind in (action, action.partition(".")[0])]):
            advice = advice_on(name[:100], [*KINDS_OF_ACTION, *ACTIONS], "actions")
            raise ValueError(f"there is none named {one_line(name, 100)}; {advice}")
        wanted += named
    if not wanted:
        raise ValueError("it is empty")
    return audit.c.action.in_(wanted)


def _by_subject(connection: sa.Connection, value: object) -> sa.ColumnElement[bool]:
    """A seat's name finds the entries of its keys too, and a key's secret stands for its id."""
    typed = _read_filled(value)
    with suppress(NotFound):
        typed = find_key(connection, typed).id
    seat, team = seat_named(connection, typed), team_named(connection, typed)
    spellings = [sa.func.lower(name) for name in (typed, *(one.name for one in (seat, team) if one))]
    is_named = sa.func.lower(audit.c.subject).in_(spellings)
    return is_named | audit.c.subject.in_(sa.select(keys.c.id).where(keys.c.seat_id == seat.id)) if seat else is_named
