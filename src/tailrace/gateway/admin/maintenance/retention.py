"""What a gateway deletes by itself: the rows of expired streams, old alerts, and records after `record_retention`."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import sqlalchemy as sa

from tailrace.gateway.admin.maintenance.pruning import Pruned, audit_pruning, pruning_steps
from tailrace.gateway.ledger.old_records import OldRecords
from tailrace.gateway.ledger.reading.selection import midnight_before
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.ids import new_id
from tailrace.gateway.store.old_rows import OldRows
from tailrace.gateway.store.tables import alerts, pruning_claim
from tailrace.gateway.streams.sql_backend import streams_expired_before

SECONDS_BETWEEN_CLEANUPS = 60

# A request's record waits for the write lock while one step runs.
ROWS_AT_ONCE = 100
_EXPIRED_STREAMS_KEPT = timedelta(days=7)
# An alert's row keeps it from being raised again, so it must outlast the longest period of a budget.
_ALERTS_KEPT = timedelta(days=90)
_CLAIM_LASTS = timedelta(minutes=1)


async def delete_old_rows(store: Store) -> bool:
    """Return whether more may be due."""
    now, more = datetime.now(UTC), False
    old_alerts = OldRows(alerts.c.id, alerts.c.created_at < now - _ALERTS_KEPT)
    for rows in (streams_expired_before(now - _EXPIRED_STREAMS_KEPT), old_alerts):
        if await store.read(rows.exist):
            more |= await store.write(partial(rows.delete_some, limit=ROWS_AT_ONCE)) == ROWS_AT_ONCE
    return more


class RecordRetention:
    """Prunes once a day, on the node that claims that day. If the node dies, another goes on when the claim lapses."""

    def __init__(
        self, store: Store, configuration: Current[Configuration], old_records: OldRecords, log: Callable[[str], None]
    ) -> None:
        self._store, self._configuration, self._old_records, self._log = store, configuration, old_records, log
        self._holder = new_id("pruner")
        self._finished: datetime | None = None
        self._under_way: tuple[Pruned, Iterator[int]] | None = None

    async def prune_some(self) -> bool:
        """Return whether more is due."""
        # Steps that have raised an error yield no more, which must not pass for their end.
        under_way, self._under_way = self._under_way, None
        before = self._first_day_to_keep()
        # The totals lack the upstreams and the causes of an earlier version's records until those are filled in.
        if not before or before == self._finished or not self._old_records.are_filled:
            return False
        if not (await self._store.read(partial(self._is_free, before)) and await self._claim(before)):
            return False
        if not under_way or under_way[0].before != before:
            under_way = (pruned := Pruned(before)), pruning_steps(self._store, pruned, ROWS_AT_ONCE)
        pruned, steps = under_way
        if await asyncio.to_thread(next, steps, 0):
            self._under_way = under_way
            return True
        await self._store.write(self._release)
        if pruned.records:
            self._log(f"record_retention deleted {pruned.records:,} records from before {before:%Y-%m-%d}.")
        if pruned.dropped_tags:
            self._log(pruned.dropped_tags_in_words())
        return False

    def _first_day_to_keep(self) -> datetime | None:
        settings = self._configuration.now.settings
        if not settings.record_retention:
            return None
        # A stream that can still be read needs its record.
        kept = timedelta(seconds=max(settings.record_retention, settings.stream_retention))
        return midnight_before(datetime.now(UTC) - kept)

    def _is_free(self, before: datetime, connection: sa.Connection) -> bool:
        if not (claim := connection.execute(sa.select(pruning_claim)).first()):
            return True
        if claim.held_until:
            return bool(claim.holder == self._holder or claim.held_until < datetime.now(UTC))
        if claim.before >= before:
            self._finished = before
        return before != self._finished

    async def _claim(self, before: datetime) -> bool:
        def claim(connection: sa.Connection) -> bool:
            if is_free := self._is_free(before, connection):
                if connection.scalar(pruning_claim.delete().returning(pruning_claim.c.before)) != before:
                    audit_pruning(connection, "record_retention", before)
                held_until = datetime.now(UTC) + _CLAIM_LASTS
                connection.execute(
                    pruning_claim.insert().values(before=before, holder=self._holder, held_until=held_until)
                )
            return is_free

        return await self._store.write(claim)

    def _release(self, connection: sa.Connection) -> None:
        connection.execute(pruning_claim.update().where(pruning_claim.c.holder == self._holder).values(held_until=None))
