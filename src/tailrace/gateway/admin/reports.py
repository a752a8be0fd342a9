"""Reading the filters of a search or a usage report, and making that report."""

from datetime import datetime
from functools import partial
from typing import Any, cast, get_args

import msgspec
import sqlalchemy as sa

from tailrace.billing.metering.attempt import as_name
from tailrace.gateway.accounts.keys import find_key
from tailrace.gateway.accounts.seats import Seat, find_seat, seat_named, seats_in
from tailrace.gateway.admin.fields import Given, Readers, read_choice, read_fields, read_text
from tailrace.gateway.admin.request_ids import read_own_ids
from tailrace.gateway.admin.times import read_since, read_until
from tailrace.gateway.http.queries import page_of
from tailrace.gateway.ledger.reading.lookup import OUTCOMES, Filter
from tailrace.gateway.ledger.reading.reports import Grouping, covered_by_reports, usage_by, usage_in_all
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.store.paging import Page
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import keys, seats
from tailrace.problems import BadValue, NotFound

SEARCH_FIELDS = ("seat", "since", "until", *Filter.__struct_fields__)


def read_period(given: Given) -> Selection:
    selection = Selection(**read_fields(given, {"since": read_since, "until": read_until}))
    if selection.since and selection.until and selection.until <= selection.since:
        raise BadValue("until", "it must be later than the period's start")
    return selection


def read_selection(connection: sa.Connection, given: Given, scope: Scope = EVERYTHING) -> Selection:
    """Read the fields `seat`, `since` and `until`."""
    fields = read_fields(given, dict.fromkeys(("seat", "since", "until"), read_text))
    name, period = fields.pop("seat", None), read_period(fields)
    seat_id = None if name is None else _seat_to_report_on(connection, name, scope).id
    return msgspec.structs.replace(period, seat_id=seat_id, scope=scope)


def read_search(connection: sa.Connection, given: Given, scope: Scope = EVERYTHING) -> tuple[Selection, Filter]:
    """Read the fields that `SEARCH_FIELDS` names."""
    narrowing = {name: value for name, value in given.items() if name in Filter.__struct_fields__}
    readers: Readers = {
        "key": partial(_read_key_ids, connection, scope),
        "model": lambda value: _read_name(" ".join(filter(None, read_text(value).split(" ")))),
        "outcome": partial(read_choice, OUTCOMES),
        "session": _read_name,
        "id": partial(read_own_ids, connection, scope),
    }
    others = {name: value for name, value in given.items() if name not in narrowing}
    return read_selection(connection, others, scope), Filter(**read_fields(narrowing, readers))


def read_grouping(text: str) -> Grouping:
    return cast(Grouping, read_fields({"by": text}, {"by": partial(read_choice, get_args(Grouping))})["by"])


def usage_report(connection: sa.Connection, selection: Selection, by: Grouping | None, page: Page) -> dict[str, Any]:
    covered = covered_by_reports(connection, selection)
    summary = {"since": covered.since, "until": covered.until, "totals": usage_in_all(connection, covered)}
    return summary | (page_of(usage_by(connection, covered, by, page)) if by else {})


def pruning_in_words(pruned: datetime) -> str:
    return f"Records from before {pruned:%Y-%m-%d} have been pruned. Reports count them; lists and exports do not."


def _seat_to_report_on(connection: sa.Connection, name: str, scope: Scope) -> Seat:
    """A seat that has left a team can still be named, for the records that it made there."""
    seat = seat_named(connection, name)
    if seat and (seat.is_in(scope) or usage_in_all(connection, Selection(seat.id, scope=scope)).requests):
        return seat
    return find_seat(connection, name, scope)


def _read_key_ids(connection: sa.Connection, scope: Scope, value: object) -> list[str]:
    """A name stands for every key that has it, since rotation passes a name on."""
    typed = read_text(value)
    try:
        found = [find_key(connection, typed).id]
    except NotFound:
        name = sa.func.lower(as_name(typed.strip()) or "")
        named = sa.select(keys.c.id).where((sa.func.lower(keys.c.name) == name) | (sa.func.lower(keys.c.hint) == name))
        found = list(connection.scalars(named))
    if found and not scope.is_everything:
        # As with seats, a key that has left the team is still known by its records.
        known = [*connection.scalars(sa.select(keys.c.id).join(seats).where(keys.c.id.in_(found), *seats_in(scope)))]
        used = usage_by(connection, Selection(scope=scope), "key")
        found = sorted({*known, *(row["key"] for row in used if row["key"] in found)})
    return found or [find_key(connection, typed, scope).id]


def _read_name(value: object) -> str:
    if not (name := as_name(read_text(value).strip())):
        raise ValueError("it is empty")
    return name
