"""The jobs that a node repeats in the background, such as updating the totals and delivering alerts."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import aiohttp
import sqlalchemy as sa

from tailrace.config.proxies import proxy_for
from tailrace.gateway.accounts.limits import alerts
from tailrace.gateway.accounts.limits.cluster import SECONDS_BETWEEN_REPORTS, ClusterLimits
from tailrace.gateway.admin.maintenance.retention import SECONDS_BETWEEN_CLEANUPS, RecordRetention, delete_old_rows
from tailrace.gateway.capacity.node import Capacity
from tailrace.gateway.captures.store import CaptureStore
from tailrace.gateway.ledger.old_records import OldRecords
from tailrace.gateway.ledger.totals import RECORDS_AT_ONCE, SECONDS_FOR_OTHER_WRITERS, add_to_totals
from tailrace.gateway.relay.takeover import Takeover
from tailrace.gateway.server.due_work import DueWork
from tailrace.gateway.server.spike_alerts import SECONDS_BETWEEN_CHECKS, SpikeAlerts
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.streams.backend import StreamBackend
from tailrace.gateway.streams.log import StreamLog
from tailrace.gateway.streams.sql_backend import SQLBackend
from tailrace.gateway.telemetry.logs import log_for_operator
from tailrace.gateway.telemetry.metrics import Metrics

_SECONDS_TO_FINISH = 2

_log = logging.getLogger("tailrace.ledger")


class Job(NamedTuple):
    run: Callable[[], Awaitable[bool | None]]
    """It returns True if more work is waiting, and then runs again almost at once."""
    interval: Callable[[], float] = lambda: 0.5


def storage_jobs(
    store: Store,
    due: DueWork,
    configuration: Current[Configuration],
    captures: CaptureStore,
    streams: StreamLog,
    cluster_limits: ClusterLimits | None,
    metrics: Metrics,
) -> Iterator[Job]:
    spikes = SpikeAlerts(store, configuration, metrics)
    yield Job(due.only_if(lambda found: found.records_to_total, partial(_update_totals, store, configuration, spikes)))
    yield Job(spikes.check, lambda: SECONDS_BETWEEN_CHECKS)
    old_records = OldRecords(store)
    yield Job(old_records.fill_some)
    yield Job(RecordRetention(store, configuration, old_records, log_for_operator).prune_some)
    yield Job(partial(delete_old_rows, store), lambda: SECONDS_BETWEEN_CLEANUPS)
    yield Job(partial(_delete_captures, due, captures))
    yield Job(streams.delete_expired, streams.sweep_interval)
    yield Job(partial(_deliver_alert, store, configuration))
    if cluster_limits:
        yield Job(cluster_limits.report_active_accounts, lambda: SECONDS_BETWEEN_REPORTS)


def takeover_jobs(takeover: Takeover, due: DueWork, streams: StreamBackend) -> Iterator[Job]:
    yield Job(due.only_if(lambda found: found.records_of_other_nodes, takeover.settle_orphaned_records))
    if isinstance(streams, SQLBackend):
        yield Job(due.only_if(lambda found: found.running_streams, takeover.take_over_streams))
    else:
        yield Job(takeover.take_over_streams)


async def note_seats(due: DueWork, capacity: Capacity) -> None:
    capacity.has_several_seats = (await due.find()).second_seat


@asynccontextmanager
async def running_jobs(*jobs: Job) -> AsyncIterator[None]:
    stopping = asyncio.Future[None]()
    tasks = [asyncio.create_task(_repeat(job, stopping)) for job in jobs]
    try:
        yield
    finally:
        stopping.set_result(None)
        # Jobs get a moment to finish, since an alert that is cut off on its way would be sent again.
        _, late = await asyncio.wait(tasks, timeout=_SECONDS_TO_FINISH)
        for task in late:
            task.cancel()


async def _repeat(job: Job, stopping: asyncio.Future[None]) -> None:
    failing = False
    while not stopping.done():
        more = False
        try:
            more, failing = bool(await job.run()), False
        except Exception as error:
            # No error loses anything, since the work stays due in the database.
            if not failing:
                _log.error(
                    "a background job failed, and will be tried again: %s",
                    error,
                    exc_info=not isinstance(error, StoreError),
                )
            failing = True
        pause = SECONDS_FOR_OTHER_WRITERS
        if not more:
            # Jobs run at multiples of their intervals, so that the node wakes once for all of them.
            pause += -(asyncio.get_running_loop().time() + pause) % job.interval()
        await asyncio.wait([stopping], timeout=pause)


async def _update_totals(store: Store, configuration: Current[Configuration], spikes: SpikeAlerts) -> bool:
    def add(connection: sa.Connection) -> list[int]:
        added = add_to_totals(connection)
        if configuration.now.settings.budget_webhook:
            alerts.raise_alerts(connection, added)
        return [seat_id for seat_id, _ in added]

    seat_ids = await store.write(add)
    spikes.note_spending(seat_ids)
    return len(seat_ids) == RECORDS_AT_ONCE


async def _delete_captures(due: DueWork, captures: CaptureStore) -> bool:
    return await captures.delete_expired(any_expired=(await due.find()).expired_captures)


async def _deliver_alert(store: Store, configuration: Current[Configuration]) -> bool:
    if not (webhook := configuration.now.settings.budget_webhook):
        return False
    if not (await store.read(alerts.next_due) and (alert := await store.write(alerts.claim_next))):
        return False
    if failure := await _post(webhook, alert):
        _log.warning("budget_webhook did not take %s: %s", alert.id, failure)
    await store.write(partial(alerts.note_undelivered if failure else alerts.note_delivered, alert=alert))
    return True


async def _post(webhook: str, alert: alerts.Alert) -> str | None:
    """Return what went wrong, if anything. It leaves out the URL, which is often a secret."""
    timeout = aiohttp.ClientTimeout(total=alerts.SECONDS_TO_DELIVER)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as session,
            session.post(webhook, json=alert.body, allow_redirects=False, proxy=proxy_for(webhook)) as response,
        ):
            return None if response.status < 300 else f"HTTP {response.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return type(error).__name__
