"""Deleting old records, for `tailrace prune` and for `record_retention`. Their totals are kept."""

import time
from collections.abc import Callable, Iterator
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
from tailrace.gateway.streams.sql_backend import streams_expired_before

_TAGS_NAMED = 10


class Pruned(msgspec.Struct):
    before: datetime
    records: int = 0
    dropped_tags: list[str] = []
    """The tags that had too many values to stay in the totals of some seat's day."""

    def dropped_tags_in_words(self) -> str:
        names = self.dropped_tags
        more = f" and {len(names) - _TAGS_NAMED:,} more" if len(names) > _TAGS_NAMED else ""
        return f"Those days lose these tags, which had too many values: {', '.join(names[:_TAGS_NAMED])}{more}."


def prune(store: Store, actor: str, given: Given) -> Pruned:
    pruned = Pruned(read_fields(given, {"before": read_first_day_to_keep}, "before")["before"])
    with store.writing() as connection:
        audit_pruning(connection, actor, pruned.before)
    for _ in pruning_steps(store, pruned, RECORDS_AT_ONCE):
        time.sleep(SECONDS_FOR_OTHER_WRITERS)
    return pruned


def audit_pruning(connection: sa.Connection, actor: str, before: datetime) -> None:
    AdminTransaction(actor, connection).audit("ledger.prune", "requests", {}, {"before": before})


def pruning_steps(store: Store, pruned: Pruned, at_once: int) -> Iterator[int]:
    """Delete the days before `pruned.before`, and count them in `pruned`.

    Each step is one short transaction, and yields its number of rows. The caller then pauses, so that others can write.
    It may also stop after any step, since a later run does the rest.
    """
    before = pruned.before
    yield from _repeat(store, lambda connection: len(add_to_totals(connection, before)))
    for deleted in _repeat(store, partial(delete_some_records, midnight=before, limit=at_once)):
        pruned.records += deleted
        yield deleted
    yield from _repeat(store, partial(streams_expired_before(before).delete_some, limit=at_once))
    yield from _drop_tags(store, pruned, at_once)


def _drop_tags(store: Store, pruned: Pruned, at_once: int) -> Iterator[int]:
    with store.reading() as connection:
        days = days_with_too_many_tags(connection, pruned.before.date())
    for day in days:
        with store.reading() as connection:
            thinning = thinning_of(connection, day)
        pruned.dropped_tags = sorted({*pruned.dropped_tags, *thinning.names})
        for table, moves in thinning.moves.items():
            for start in range(0, len(moves), at_once):
                with store.writing() as connection:
                    move_totals(connection, table, "tags", some := moves[start : start + at_once])
                yield len(some)


def _repeat(store: Store, step: Callable[[sa.Connection], int]) -> Iterator[int]:
    while True:
        with store.writing() as connection:
            done = step(connection)
        if not done:
            return
        yield done
