"""Deleting old records. Their totals are kept."""

import time
from collections.abc import Callable
from datetime import datetime
from functools import partial

import msgspec
import sqlalchemy as sa

from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, read_fields
from tailrace.gateway.admin.times import read_first_day_to_keep
from tailrace.gateway.ledger.pruned_tags import days_with_too_many_tags, thinning_of
from tailrace.gateway.ledger.rows import delete_some_records
from tailrace.gateway.ledger.totals import RECORDS_AT_ONCE, SECONDS_FOR_OTHER_WRITERS, add_to_totals, move_totals
from tailrace.gateway.store.database import Store
from tailrace.gateway.streams.sql_backend import delete_some_streams


class Pruned(msgspec.Struct, frozen=True):
    before: datetime
    records: int
    dropped_tags: list[str]
    """The tags that had too many values to stay in the totals of some seat's day."""


def prune(store: Store, actor: str, given: Given) -> Pruned:
    """Delete whole days of records, in many short transactions so that a gateway can write between them."""
    before = read_fields(given, {"before": read_first_day_to_keep}, "before")["before"]
    with store.writing() as connection:
        AdminTransaction(actor, connection).audit("ledger.prune", "requests", {}, {"before": before})
    _repeat(store, lambda connection: len(add_to_totals(connection, before)))
    records = _repeat(store, partial(delete_some_records, midnight=before))
    _repeat(store, partial(delete_some_streams, ended_by=before, limit=RECORDS_AT_ONCE))
    return Pruned(before, records, sorted(_drop_tags(store, before)))


def _drop_tags(store: Store, before: datetime) -> set[str]:
    with store.reading() as connection:
        days = days_with_too_many_tags(connection, before.date())
    names: set[str] = set()
    for day in days:
        with store.reading() as connection:
            thinning = thinning_of(connection, day)
        names |= thinning.names
        for table, moves in thinning.moves.items():
            for start in range(0, len(moves), RECORDS_AT_ONCE):
                with store.writing() as connection:
                    move_totals(connection, table, "tags", moves[start : start + RECORDS_AT_ONCE])
                time.sleep(SECONDS_FOR_OTHER_WRITERS)
    return names


def _repeat(store: Store, step: Callable[[sa.Connection], int]) -> int:
    count = 0
    while True:
        with store.writing() as connection:
            count += (done := step(connection))
        if done < RECORDS_AT_ONCE:
            return count
        time.sleep(SECONDS_FOR_OTHER_WRITERS)
