"""Erasing one end user's name. A random name takes its place, so every total stays as it was."""

import secrets
import time
from datetime import UTC, date, datetime

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.authenticator import KEY_CACHE_SECONDS
from tailrace.gateway.accounts.seats import find_seat
from tailrace.gateway.accounts.secret import digest_of
from tailrace.gateway.accounts.tokens import delete_tokens_of_end_user
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, read_fields, read_text
from tailrace.gateway.admin.reports import read_end_user_name
from tailrace.gateway.ledger.reading.selection import DAY, Selection
from tailrace.gateway.ledger.reading.sums import rows_to_sum
from tailrace.gateway.ledger.totals import SECONDS_FOR_OTHER_WRITERS, move_totals
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.tables import end_user_totals, keys, requests, streams


class Erased(msgspec.Struct, frozen=True):
    kept_as: str | None
    """The name under which reports now show the spending. It is None if nothing had the name."""
    records: int
    keys: int
    tokens: int


def erase_end_user(store: Store, actor: str, given: Given) -> Erased:
    """Each day has a transaction of its own, so that a gateway can write between them."""
    fields = read_fields(given, {"end_user": read_end_user_name, "seat": read_text}, "end_user")
    name, kept_as = fields["end_user"], f"erased-{secrets.token_hex(6)}"
    with store.writing() as connection:
        seat = find_seat(connection, fields["seat"]) if "seat" in fields else None
        theirs = Selection(seat.id if seat else None, end_user=name)
        fixing = keys.update().where(*theirs.groups_in(dict(keys.c.items()))).values(end_user=kept_as)
        changed_keys = connection.execute(fixing).rowcount
        tokens = delete_tokens_of_end_user(connection, name, theirs.seat_id)
    if changed_keys or tokens:
        # Until then, a gateway that remembers the key or the token still puts the name on new records.
        time.sleep(KEY_CACHE_SECONDS + SECONDS_FOR_OTHER_WRITERS)
    with store.writing() as connection:
        started = Selection(theirs.seat_id).groups_in(dict(streams.c.items()))
        connection.execute(
            streams.update().where(streams.c.user_digest.contains(digest_of(name)), *started).values(user_digest=None)
        )
    with store.reading() as connection:
        days = connection.scalars(sa.select(rows_to_sum(connection, theirs, ["day"]).c.day).distinct()).all()
    if not (days or changed_keys or tokens):
        return Erased(None, 0, 0, 0)
    with store.writing() as connection:
        scope = {"seat": seat.name if seat else None, "erased": True}
        AdminTransaction(actor, connection).audit("end_user.erase", kept_as, {}, scope)
    records = 0
    for day in days:
        with store.writing() as connection:
            records += _rename_on(connection, day, theirs, kept_as)
        time.sleep(SECONDS_FOR_OTHER_WRITERS)
    store.empty_log()
    return Erased(kept_as, records, changed_keys, tokens)


def _rename_on(connection: sa.Connection, day: date, theirs: Selection, kept_as: str) -> int:
    midnight = datetime(day.year, day.month, day.day, tzinfo=UTC)
    records = [*msgspec.structs.replace(theirs, since=midnight, until=midnight + DAY).conditions()]
    totals = {"month": f"{day:%Y-%m}", "day": day} | {name: getattr(theirs, name) for name in theirs.groups}
    move_totals(connection, end_user_totals, "end_user", [totals | {"to": kept_as}])
    return connection.execute(requests.update().where(*records).values(end_user=kept_as)).rowcount
