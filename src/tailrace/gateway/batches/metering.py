"""Meters each batch when it ends, whether a caller or the poll is the first to see that."""

import asyncio
import logging
from collections.abc import Coroutine
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

from tailrace.gateway.batches import records, rows
from tailrace.gateway.batches.accounting import BatchAccounting
from tailrace.gateway.batches.results import ModelUsage, Results
from tailrace.gateway.batches.rows import OpenBatch
from tailrace.gateway.objects.forwarder import Answer, Forwarder
from tailrace.gateway.objects.ownership import upstream_of
from tailrace.gateway.objects.rows import Kind, OwnedObject
from tailrace.gateway.relay.faults import log_fault
from tailrace.gateway.relay.services import Services
from tailrace.gateway.settings.current import Current
from tailrace.gateway.store.errors import StoreError
from tailrace.platforms.call import BATCHES, Call
from tailrace.protocol.errors import StreamError
from tailrace.protocol.message.api_error import APIError
from tailrace.recovery.fault import Ending, Fault

_RUNS_FOR = timedelta(hours=24)
RESULTS_ARE_KEPT_FOR = timedelta(days=29)
_POLLED_AT_ONCE = 4

_log = logging.getLogger("tailrace.ledger")


def has_ended(answer: Answer) -> bool:
    return answer.fields.get("processing_status") == "ended"


class BatchMetering:
    """Nothing is written until all of a batch's results are read, so work that is cut off is simply done again."""

    def __init__(self, services: Current[Services], accounting: BatchAccounting) -> None:
        self._services, self._accounting, self._store = services, accounting, services.now.store
        self._polling: dict[str, asyncio.Task[None]] = {}
        self._metering: dict[str, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in (*self._polling.values(), *self._metering.values()):
            task.cancel()

    async def find_open(self, batch_id: str) -> OpenBatch | None:
        return await self._store.read(partial(rows.find_open, batch_id=batch_id))

    def meter(self, batch: OpenBatch, ended: Answer) -> asyncio.Task[None]:
        """Start to meter the batch, unless this node is doing so. Others share the task, so do not cancel it."""
        return self._metering.get(batch.id) or _start(self._metering, batch, self._meter(batch, ended))

    async def poll_next(self) -> bool:
        """This is a background job. It returns whether more work may be waiting."""
        if len(self._polling) >= _POLLED_AT_ONCE:
            return False
        again_at = datetime.now(UTC) + timedelta(seconds=self._services.now.settings.batch_poll_interval)
        batch = await self._store.write(partial(rows.claim_next, again_at=again_at))
        if batch and batch.id not in self._polling:
            _start(self._polling, batch, self._poll(batch))
        return batch is not None

    async def _poll(self, batch: OpenBatch) -> None:
        services = self._services.now
        try:
            answer = await _forwarder(services).ask(_upstream_of(batch, services), _call(batch))
        except Fault as fault:
            await self._settle_if_lost(batch, fault)
        else:
            if has_ended(answer):
                await asyncio.wait([self.meter(batch, answer)])

    async def _meter(self, batch: OpenBatch, ended: Answer) -> None:
        counts = records.counts_in(ended.fields)
        # Counts that do not add up prove nothing, so the results are read then too.
        is_free = not counts["succeeded"] and sum(counts.values()) == batch.terms.requests
        try:
            by_model = {} if is_free else await self._read_results(batch)
        except Fault as fault:
            await self._settle_if_lost(batch, fault)
        else:
            await self._accounting.settle(batch, records.ended(batch.record, ended.fields, by_model), ended.body)

    async def _read_results(self, batch: OpenBatch) -> dict[str, ModelUsage]:
        services = self._services.now
        upstream, forwarder = _upstream_of(batch, services), _forwarder(services)
        results = Results(batch.terms, services.pricing[upstream], services.settings.max_body_size)

        async def own_what_was_made() -> None:
            if made := [OwnedObject(found.id, found.kind, batch.seat_id, upstream) for found in results.made]:
                results.made.clear()
                await services.ownership.add(made)

        async with forwarder.open(upstream, _call(batch, "/results")) as response:
            try:
                async for chunk in forwarder.read(response):
                    await asyncio.to_thread(results.feed, chunk)
                    await own_what_was_made()
                results.finish(batch.terms.requests)
            except StreamError as error:
                raise response.explain(error) from error
        await own_what_was_made()
        return results.by_model

    async def _settle_if_lost(self, batch: OpenBatch, fault: Fault) -> None:
        """Charge the estimate if the results will never be read. Otherwise raise, and the poll tries again."""
        # A 404 may also come of a wrong key, which the operator is given a day to mend.
        patience = _RUNS_FOR if fault.error.status == 404 else RESULTS_ARE_KEPT_FOR
        if datetime.now(UTC) - batch.record.created_at < patience:
            raise fault
        log_fault(batch.record.id, fault)
        await self._accounting.settle(batch, [records.lost(batch.record, batch.terms.estimate)], None)


def _start(
    running: dict[str, asyncio.Task[None]], batch: OpenBatch, work: Coroutine[Any, Any, None]
) -> asyncio.Task[None]:
    def forget(task: asyncio.Task[None]) -> None:
        del running[batch.id]
        if isinstance(error := None if task.cancelled() else task.exception(), Fault):
            log_fault(batch.record.id, error)
        elif error:
            cause = None if isinstance(error, StoreError) else error
            _log.error("%s could not be metered, and will be tried again: %s", batch.record.id, error, exc_info=cause)

    running[batch.id] = task = asyncio.create_task(work)
    task.add_done_callback(forget)
    return task


def _upstream_of(batch: OpenBatch, services: Services) -> str:
    """A pin that the seat was given later does not excuse it from paying."""
    owned = OwnedObject(batch.id, Kind.BATCH, batch.seat_id, batch.record.attempts[0].upstream)
    try:
        return upstream_of(owned, services.upstreams.access, None)
    except APIError as error:
        raise Fault(Ending.UNREACHABLE, error) from None


def _forwarder(services: Services) -> Forwarder:
    return Forwarder(services.upstreams, services.settings)


def _call(batch: OpenBatch, suffix: str = "") -> Call:
    """The path is our own: only the settings choose an upstream's address, and never its `results_url`."""
    return Call("GET", f"{BATCHES}/{batch.id}{suffix}", "", batch.terms.headers)
