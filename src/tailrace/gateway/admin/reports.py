"""Reading the filters of a search or a usage report, and making that report."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.billing.metering.attempt import as_name
from tailrace.gateway.accounts.keys import find_key
from tailrace.gateway.accounts.seats import Seat, find_seat, seat_named, seats_in
from tailrace.gateway.accounts.teams import find_team
from tailrace.gateway.admin.fields import Given, Readers, read_choice, read_fields, read_text, read_words
from tailrace.gateway.admin.limits.values import read_team_name
from tailrace.gateway.admin.request_ids import read_own_ids
from tailrace.gateway.admin.times import read_since, read_until, read_whole_month
from tailrace.gateway.http.queries import page_of
from tailrace.gateway.ledger.causes.comparison import Comparison, compare_with_period_before
from tailrace.gateway.ledger.reading.lookup import OUTCOMES, Filter
from tailrace.gateway.ledger.reading.reports import GROUPINGS, TAG, Grouping, usage_by, usage_in_all
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.ledger.reading.sums import covered_by_reports
from tailrace.gateway.store.paging import WHOLE, Listing, Page
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import NO_TEAM, keys, seats
from tailrace.problems import BadValue, NotFound
from tailrace.protocol.request.attribution import as_end_user, read_tag_name, read_tags

FILTER_FIELDS = ("seat", "team", "key", "end_user", "tag", "session", "model", "upstream", "since", "until")
SEARCH_FIELDS = (*FILTER_FIELDS, *Filter.__struct_fields__)
USAGE_FIELDS = ("by", "sort", *FILTER_FIELDS)
STATEMENT_FIELDS = ("month", "team")
EXPLAIN_FIELDS = ("since", "until", "seat", "team")

_MOST_GROUPINGS = 6
_USUALLY_COMPARED, _LONGEST_COMPARED = timedelta(days=7), timedelta(days=3660)
_IN_SELECTION = {"seat": "seat_id", "team": "team_id", "key": "key_id", "session": "session_id", "tag": "tags"}


class UsageQuery(msgspec.Struct, frozen=True):
    selection: Selection
    by: Grouping | None
    costliest_first: bool

    def rows(self, connection: sa.Connection, page: Page = WHOLE) -> Listing[dict[str, Any]]:
        assert self.by
        return usage_by(connection, self.selection, self.by, page, costliest_first=self.costliest_first)


def read_period(given: Given) -> Selection:
    selection = Selection(**read_fields(given, {"since": read_since, "until": read_until}))
    if selection.since and selection.until and selection.until <= selection.since:
        raise BadValue("until", "it must be later than the period's start")
    return selection


def read_selection(connection: sa.Connection, given: Given, scope: Scope = EVERYTHING) -> Selection:
    """Read the fields that `FILTER_FIELDS` names."""
    readers: Readers = {
        **dict.fromkeys(("since", "until"), lambda value: value),
        "seat": lambda value: _seat_to_report_on(connection, read_text(value), scope).id,
        "team": lambda value: find_team(connection, name, scope).id if (name := read_team_name(value)) else NO_TEAM,
        "key": partial(_read_key_ids, connection, scope),
        "end_user": read_end_user_name,
        "tag": _read_tag_filter,
        "session": _read_name,
        "model": lambda value: _read_name(" ".join(filter(None, read_text(value).split(" ")))),
        "upstream": _read_name,
    }
    fields = read_fields(given, readers)
    period = read_period(_taken(fields, "since", "until"))
    return replace(period, **{_IN_SELECTION.get(name, name): value for name, value in fields.items()}, scope=scope)


def read_search(connection: sa.Connection, given: Given, scope: Scope = EVERYTHING) -> tuple[Selection, Filter]:
    """Read the fields that `SEARCH_FIELDS` names."""
    readers: Readers = {
        "outcome": partial(read_choice, OUTCOMES),
        "id": partial(read_own_ids, connection, scope),
        "sort": partial(read_choice, ("time", "cost")),
    }
    own = _taken(filters := dict(given), *readers)
    return read_selection(connection, filters, scope), Filter(**read_fields(own, readers))


def read_usage_query(connection: sa.Connection, given: Given, scope: Scope = EVERYTHING) -> UsageQuery:
    """Read the fields that `USAGE_FIELDS` names."""
    readers: Readers = {"by": read_grouping, "sort": partial(read_choice, ("name", "cost"))}
    own = read_fields(_taken(filters := dict(given), *readers), readers)
    return UsageQuery(read_selection(connection, filters, scope), own.get("by"), own.get("sort") == "cost")


def read_month(connection: sa.Connection, given: Given, scope: Scope = EVERYTHING) -> Selection:
    """Read the fields that `STATEMENT_FIELDS` names."""
    month = read_fields({"month": "last month"} | _taken(filters := dict(given), "month"), {"month": read_whole_month})
    since, until = month["month"]
    return replace(read_selection(connection, filters, scope), since=since, until=until)


def read_grouping(value: object) -> Grouping:
    words = read_words(re.sub(r"(?i)\bend user", "end-user", re.sub(r"\s*:\s*", ":", " ".join(read_words(value)))))
    names = [*dict.fromkeys(map(_read_group, words))]
    if not 0 < len(names) <= _MOST_GROUPINGS:
        raise ValueError(f"expected 1 to {_MOST_GROUPINGS} groupings, such as team,model")
    return ",".join(names)


def read_end_user_name(value: object) -> str:
    """It takes a name as a request sent it, and as a report shows it."""
    if not (name := as_end_user(read_text(value))):
        raise ValueError("it is empty")
    return name


def usage_report(connection: sa.Connection, query: UsageQuery, page: Page) -> dict[str, Any]:
    covered = covered_by_reports(connection, query.selection)
    summary = {"since": covered.since, "until": covered.until, "totals": usage_in_all(connection, covered)}
    return summary | (page_of(query.rows(connection, page)) if query.by else {})


def explanation_of(connection: sa.Connection, given: Given, scope: Scope = EVERYTHING) -> Comparison:
    """Read the fields that `EXPLAIN_FIELDS` names, and compare that period with the one before it."""
    selection, now = read_selection(connection, given, scope), datetime.now(UTC)
    since = selection.since or min(selection.until or now, now) - _USUALLY_COMPARED
    if not now - _LONGEST_COMPARED < since < now:
        raise BadValue("since" if selection.since else "until", "expected a time in the last ten years, such as 7d")
    return compare_with_period_before(connection, replace(selection, since=since), now)


def pruning_in_words(pruned: datetime) -> str:
    return f"Records from before {pruned:%Y-%m-%d} have been pruned. Reports count them; lists and exports do not."


def _taken(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: fields.pop(name) for name in names if name in fields}


def _read_group(word: str) -> str:
    if word.lower().startswith(TAG):
        return TAG + read_tag_name(word[len(TAG) :])
    try:
        return read_choice(GROUPINGS, word)
    except ValueError:
        raise ValueError(f"expected one of {', '.join(GROUPINGS).replace('_', '-')}, {TAG}NAME") from None


def _read_tag_filter(value: object) -> dict[str, str]:
    if not (tags := read_tags(",".join(value) if isinstance(value, list) else value)):
        raise ValueError("it is empty")
    return tags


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
