"""The process that `tailrace serve --workers N` runs. It answers no request, but speaks for all of its workers."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, cast

from prometheus_client import Metric

from tailrace.gateway.server.reload import ReloadReport
from tailrace.gateway.server.workers.pool import WorkerPool
from tailrace.gateway.server.workers.process import WorkerProcess
from tailrace.gateway.server.workers.worker import Assignment
from tailrace.gateway.settings.load import SettingsSource
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.telemetry.node_health import NodeStatus, combined_status
from tailrace.gateway.telemetry.port_metrics import PortMetrics
from tailrace.hosting import first_of, listening_sockets, url_of

_SECONDS_FOR_STATUS, _SECONDS_FOR_METRICS = 0.5, 2.0
_CHECKS_PER_LEASE, _MOST_SILENT_CHECKS = 2, 6
# A worker says nothing while it starts, and may have a database to migrate.
_SECONDS_TO_START = 300


@asynccontextmanager
async def supervising(source: SettingsSource, settings: Settings) -> AsyncIterator["Supervisor"]:
    """Run the workers for as long as the block runs. They are still starting when it begins."""
    async with listening_sockets(settings.host, settings.port) as listeners:
        supervisor = Supervisor(source, settings, url_of(listeners[0].getsockname(), tls=bool(settings.tls_cert)))
        pool = supervisor.pool
        supervisor.in_background(pool.accept_from(listeners))
        supervisor.in_background(supervisor.check_workers())
        supervisor.keepers = [asyncio.create_task(pool.keep_running(one + 1)) for one in range(settings.workers)]
        try:
            yield supervisor
        finally:
            await supervisor.end_background_work()
            for listener in listeners:
                listener.close()
            pool.stop()
            await asyncio.gather(*supervisor.keepers, return_exceptions=True)


class Supervisor:
    def __init__(self, source: SettingsSource, settings: Settings, url: str) -> None:
        self.url, self._source, self._settings = url, source, settings
        handlers: dict[str, Any] = {"status": self._status, "metrics": self._collect_metrics, "reload": self.reload}
        self.pool = WorkerPool(self._assignment_for, handlers, self._note_exit)
        self.keepers: list[asyncio.Task[None]] = []
        self._metrics = PortMetrics(lambda: len(self.pool.serving))
        self._one_reload_at_a_time = asyncio.Lock()
        self._background: set[asyncio.Task[None]] = set()

    async def watch(self, announce: Callable[[str], None]) -> None:
        """Announce the URL once all workers serve. Raise a Problem if they cannot start, then or later."""
        await first_of(self._failure(), self.pool.wait_for(lambda: len(self.pool.serving) == len(self.keepers)))
        self.pool.has_started = True
        announce(self.url)
        await self._failure()

    async def _failure(self) -> None:
        done, _ = await asyncio.wait(self.keepers, return_when=asyncio.FIRST_EXCEPTION)
        for keeper in done:
            keeper.result()

    async def drain(self) -> None:
        """No worker stops before all have drained, since it may have readers of another's streams."""
        self.pool.ending.set()
        for worker in self.pool.workers:
            if not worker.node:
                worker.stop()
        await _ask_each(self.pool.running, "drain")
        await _ask_each(self.pool.running, "catch_up")

    async def reload(self, actor: str = "SIGHUP") -> ReloadReport:
        """Every worker reads the files first, and none changes unless all can. One of them then reports it."""
        async with self._one_reload_at_a_time:
            while True:
                await self.pool.wait_for(lambda: self.pool.running)
                if prepared := await _ask_each(self.pool.running, "prepare_reload"):
                    break
            report: ReloadReport
            report, settings = max(prepared.values(), key=lambda one: bool(one[0].error))
            if not report.error and any(other != settings for _, other in prepared.values()):
                report = ReloadReport(report.node, error="the settings file changed while the workers were reading it")
            if not report.error:
                self._settings = settings
                # One that was starting has read the old files.
                for worker in {*self.pool.workers} - prepared.keys():
                    worker.drain_and_stop()
            await _ask_each([*prepared], "finish_reload", report)
            self._metrics.reloads.count(len(report.needs_restart), failed=bool(report.error))
            for worker in prepared:
                if reported := await worker.ask("report_reload", actor, report):
                    return cast(ReloadReport, reported)
            return report

    async def check_workers(self) -> None:
        """Read the metrics, so that few counts die with a worker, and kill a worker that has stopped answering."""
        interval = self._settings.lease_timeout / _CHECKS_PER_LEASE
        while True:
            await asyncio.gather(asyncio.sleep(interval), self._read_metrics(interval))
            for worker in self.pool.running:
                worker.kill_if_silent(_MOST_SILENT_CHECKS)
            for worker in self.pool.workers:
                if not worker.node:
                    worker.kill_if_silent(math.ceil(_SECONDS_TO_START / interval))

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    async def end_background_work(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)

    def _assignment_for(self, number: int) -> Assignment:
        return Assignment(number, self._source, self._settings)

    def _note_exit(self, worker: WorkerProcess) -> None:
        self._metrics.retire(worker.metrics, replaced=not self.pool.ending.is_set())
        if worker.node and not self.pool.ending.is_set():
            self.in_background(self._end_leases(worker.node))

    async def _end_leases(self, node: str) -> None:
        """Its streams and its part of each limit need not wait for `lease_timeout`, since we know that it is dead."""
        await self.pool.wait_for(lambda: self.pool.serving)
        await _ask_each(self.pool.serving[:1], "end_leases", node)

    async def _status(self) -> NodeStatus | None:
        """A worker that drains by itself, or that does not answer, gets no connections and so does not count."""
        workers = self.pool.running if self.pool.ending.is_set() else self.pool.serving
        statuses = await _ask_each(workers, "status", seconds=_SECONDS_FOR_STATUS)
        return combined_status([*statuses.values()]) if statuses else None

    async def _collect_metrics(self) -> list[Metric]:
        await self._read_metrics(_SECONDS_FOR_METRICS)
        return self._metrics.total(worker.metrics for worker in self.pool.workers)

    async def _read_metrics(self, seconds: float) -> None:
        rate_limits = status.upstreams.rate_limits if (status := await self._status()) else []

        async def read(worker: WorkerProcess) -> None:
            worker.metrics = await worker.ask("metrics", rate_limits, seconds=seconds) or worker.metrics

        await asyncio.gather(*map(read, self.pool.running))


async def _ask_each(
    workers: list[WorkerProcess], name: str, *arguments: object, seconds: float | None = None
) -> dict[WorkerProcess, Any]:
    answers = await asyncio.gather(*(worker.ask(name, *arguments, seconds=seconds) for worker in workers))
    return {worker: answer for worker, answer in zip(workers, answers, strict=True) if answer is not None}
