"""Starts the metrics, the request log and the traces that the settings ask for, and serves `/metrics`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from aiohttp import web
from prometheus_client import Metric

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.console.access import CachedAdminCheck
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.store.database import Store
from tailrace.gateway.telemetry.logs import log_settled
from tailrace.gateway.telemetry.metrics import CONTENT_TYPE, Metrics, exposition
from tailrace.problems import BadInput

if TYPE_CHECKING:
    from tailrace.gateway.telemetry.traces import Traces

_Report = Callable[[Record, str | None], None]

_log = logging.getLogger("tailrace.server")


class Telemetry:
    def __init__(self, metrics: Metrics, reports: list[_Report]) -> None:
        self.metrics, self._reports = metrics, reports

    def report(self, record: Record, traceparent: str | None) -> None:
        """Report a settled request. The node that ends the request calls this once. It never raises."""
        for report in self._reports:
            try:
                report(record, traceparent)
            except Exception:
                _log.exception("%s could not be reported", record.id, extra={"request_id": record.id})


def metrics_route(store: Store, collect: Callable[[], Awaitable[list[Metric]]]) -> web.RouteDef:
    admins = CachedAdminCheck(store)

    async def scrape(request: web.Request) -> web.Response:
        (await admins.operator_of(request)).scope_of(Permission.READ_GATEWAY)
        return web.Response(body=await exposition(await collect()), headers={"content-type": CONTENT_TYPE})

    return web.get("/metrics", scrape)


@asynccontextmanager
async def running_telemetry(configuration: Current[Configuration], node: str) -> AsyncIterator[Telemetry]:
    metrics = Metrics(configuration, node)
    reports: list[_Report] = [lambda record, _: metrics.count(record)]
    if configuration.now.settings.log_format == "json":
        reports.append(lambda record, _: log_settled(record))
    async with AsyncExitStack() as at_exit:
        if endpoint := configuration.now.settings.otlp_endpoint:
            traces = import_traces()(endpoint, configuration, node)
            at_exit.push_async_callback(traces.close)
            reports.append(traces.add)
        at_exit.callback(asyncio.create_task(metrics.sample_lag()).cancel)
        yield Telemetry(metrics, reports)


def import_traces() -> type["Traces"]:
    try:
        from tailrace.gateway.telemetry.traces import Traces
    except ImportError as error:
        raise BadInput("otlp_endpoint needs the otel extra: pip install 'tailrace[otel]'") from error
    return Traces
