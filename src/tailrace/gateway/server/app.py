"""Starts the gateway's parts in order. They stop in the reverse order, which loses no record."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

from aiohttp import web
from prometheus_client import Metric

from tailrace.gateway.accounts.authenticator import Authenticator
from tailrace.gateway.accounts.limits.admission import Admission
from tailrace.gateway.admin.seat_rules import save_seat_rules
from tailrace.gateway.api.browsers import serve_browsers
from tailrace.gateway.api.error_envelope import in_error_envelope
from tailrace.gateway.api.logins import LoginRoutes
from tailrace.gateway.api.pending import add_rate_limit_headers
from tailrace.gateway.api.resources.batches import BatchRoutes
from tailrace.gateway.api.routes import Routes
from tailrace.gateway.batches.accounting import BatchAccounting
from tailrace.gateway.batches.metering import BatchMetering
from tailrace.gateway.capacity.node import Capacity
from tailrace.gateway.captures.store import CaptureStore
from tailrace.gateway.console.access import (
    admin_only,
    check_routes_name_permissions,
)
from tailrace.gateway.console.admin_api.ledger import LedgerRoutes
from tailrace.gateway.console.admin_api.operators import OperatorRoutes
from tailrace.gateway.console.admin_api.seats import SeatRoutes
from tailrace.gateway.console.admin_api.teams import TeamRoutes
from tailrace.gateway.console.app import console_app
from tailrace.gateway.console.context import ConsoleContext, Demo
from tailrace.gateway.http.request_ids import add_request_id
from tailrace.gateway.http.server_connections import drop_callers, listening_with_limits
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.objects.ownership import Ownership
from tailrace.gateway.relay.running import RunningRelays
from tailrace.gateway.relay.services import Services
from tailrace.gateway.relay.takeover import Takeover
from tailrace.gateway.server.background_jobs import Job, note_seats, running_jobs, storage_jobs, takeover_jobs
from tailrace.gateway.server.due_work import DueWork
from tailrace.gateway.server.reload import ConfigurationSource, Reloader, ReloadReport
from tailrace.gateway.server.stores import SharedStores, open_shared_stores
from tailrace.gateway.server.telemetry import metrics_route, running_telemetry
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.sign_on.checks import Checks
from tailrace.gateway.sign_on.service import CurrentSignOn
from tailrace.gateway.store.database import Store
from tailrace.gateway.streams.log import StreamLog
from tailrace.gateway.telemetry.node_health import NodeHealth, NodeStatus, readiness_route
from tailrace.gateway.upstream.client import UpstreamClient
from tailrace.gateway.upstream.rate_limits import RateLimit
from tailrace.gateway.upstream.state import UpstreamState
from tailrace.hosting import Listen
from tailrace.recovery.shared.retry_budget import RetryBudget


class Node(NamedTuple):
    id: str
    url: str
    drain: Callable[[], Awaitable[None]]
    reload: Callable[[], Awaitable[object]]
    """For SIGHUP."""
    services: Current[Services]
    drop_callers: Callable[[], int]
    reloader: Reloader
    status: Callable[[], Awaitable[NodeStatus]]
    metrics: Callable[[Iterable[RateLimit]], Awaitable[list[Metric]]]
    end_leases: Callable[[str], Awaitable[None]]
    """For another node, which is known to be dead."""


class Supervision(NamedTuple):
    """What a worker gets from its supervisor: connections, and answers that cover all the workers."""

    listen: Listen
    status: Callable[[], Awaitable[NodeStatus | None]]
    metrics: Callable[[], Awaitable[list[Metric]]]
    reload: Callable[[str], Awaitable[ReloadReport]]


def tune_interpreter() -> None:
    # The imported modules are never freed, so the garbage collector need not walk them.
    gc.freeze()
    # Reference counting frees nearly everything, so looking for cycles every 700 objects wastes time.
    gc.set_threshold(20_000)
    # While a thread computes, the event loop waits this long each time that it needs the interpreter's lock.
    sys.setswitchinterval(0.001)


@asynccontextmanager
async def serving(
    source: ConfigurationSource,
    configuration: Current[Configuration],
    store: Store,
    demo: Demo | None = None,
    supervision: Supervision | None = None,
) -> AsyncIterator[Node]:
    """Run the gateway for as long as the block runs."""
    # See `settings/current.py` before you give a part `settings`, or a value from it.
    settings, captures = configuration.now.settings, CaptureStore(store, configuration)
    async with AsyncExitStack() as stack:
        start = stack.enter_async_context

        shared = await start(open_shared_stores(configuration, store))
        telemetry = await start(running_telemetry(configuration, shared.node))
        ledger = await start(LedgerWriter(store, shared.node, telemetry.report))
        capacity = Capacity(configuration)
        telemetry.metrics.watch(capacity)
        await start(capacity.parser)
        due = DueWork(store, shared.node)
        await note_seats(due, capacity)
        await start(running_jobs(Job(partial(note_seats, due, capacity))))
        streams = await start(
            StreamLog(shared.stream_backend, shared.stream_leases, shared.node, configuration, capacity.stored_streams)
        )
        jobs = storage_jobs(store, due, configuration, captures, streams, shared.cluster_limits, telemetry.metrics)
        await start(running_jobs(*jobs))
        ownership = Ownership(store)
        await start(running_jobs(Job(ledger.reads.write), Job(ownership.write)))
        budget = RetryBudget(settings.retries_per_minute)
        client = await start(UpstreamClient(configuration.now.upstreams, settings.rest_time, budget))
        relays = await start(RunningRelays())

        access = Authenticator(store), Admission(store, shared.cluster_limits)
        pricing = configuration.now.pricing()
        services = Current(
            Services(
                settings,
                store,
                *access,
                pricing,
                ledger,
                streams,
                client,
                captures,
                relays,
                ownership,
                shared.prompt_caches,
                capacity,
            )
        )
        await start(running_jobs(Job(services.now.admission.accounts.drop_idle)))
        takeover = Takeover(services, shared.ledger_leases, shared.node)
        await takeover.settle_orphaned_records()
        batch_accounting = BatchAccounting(store, services.now.admission, shared.node, telemetry.report)
        batch_metering = await start(BatchMetering(services, batch_accounting))
        poll_batches = due.only_if(lambda found: found.batches_to_poll, batch_metering.poll_next)
        await start(running_jobs(Job(batch_accounting.write_kept), Job(poll_batches)))

        sign_on = CurrentSignOn(configuration, store)
        await start(running_jobs(Job(Checks(sign_on, store, telemetry.metrics.count_sign_on_check).check_due)))

        async def own_metrics(rate_limits: Iterable[RateLimit] = client.rate_limits) -> list[Metric]:
            return await telemetry.metrics.collect(_node_health(services, shared), rate_limits)

        own_status = partial(_node_status, services, shared)

        async def status() -> NodeStatus:
            return (await supervision.status() if supervision else None) or await own_status()

        listen, _, all_metrics, reload_workers = supervision or (None, None, own_metrics, None)
        app = _build_app(configuration, services, status, demo, sign_on)
        reloader = Reloader(source, configuration, services, telemetry.metrics.reloads, shared.node, reload_workers)
        app.add_routes([metrics_route(store, all_metrics), reloader.route()])
        app.add_routes(BatchRoutes(services, batch_accounting, batch_metering).table())
        check_routes_name_permissions(app)
        url = await start(listening_with_limits(app, configuration, capacity.connections, listen))
        # These run before the server stops, since it waits for the open responses to end.
        stack.callback(streams.disconnect_remote_readers)
        stack.callback(relays.stop)

        await takeover.take_over_streams()
        await start(running_jobs(*takeover_jobs(takeover, due, shared.stream_backend)))
        save_seat_rules(settings, configuration.now.prices)
        yield Node(
            shared.node,
            url,
            lambda: relays.drain(configuration.now.settings.drain_timeout),
            partial(reloader.reload, "SIGHUP"),
            services,
            partial(drop_callers, app),
            reloader,
            own_status,
            own_metrics,
            shared.end_leases,
        )


def _node_health(current: Current[Services], shared: SharedStores) -> NodeHealth:
    services = current.now
    ledger, streams, relays = services.ledger, services.streams, services.relays
    database_up = shared.ledger_leases.up and not (ledger.failing or services.store.damage)
    counts = len(relays), services.admission.waiting, streams.readers, ledger.backlog
    return NodeHealth(*counts, database_up, streams.up, relays.draining)


async def _node_status(current: Current[Services], shared: SharedStores) -> NodeStatus:
    services, now = current.now, asyncio.get_running_loop().time()
    names = (upstream.shown_name for upstream in services.settings.upstreams_in_order)
    rests = {name: services.upstreams.shared.health.rest_left(name, now) for name in names}
    readiness = _node_health(current, shared).readiness(damaged=bool(services.store.damage))
    return NodeStatus(readiness, UpstreamState([*services.upstreams.rate_limits], rests))


def _build_app(
    configuration: Current[Configuration],
    services: Current[Services],
    status: Callable[[], Awaitable[NodeStatus]],
    demo: Demo | None,
    sign_on: CurrentSignOn,
) -> web.Application:
    async def upstream_state() -> UpstreamState:
        return (await status()).upstreams

    store, ledger = services.now.store, services.now.ledger
    app = web.Application(middlewares=[in_error_envelope, admin_only(store)])
    app.on_response_prepare.extend([add_request_id, add_rate_limit_headers])
    app.add_routes(Routes(services).table())
    for routes in (SeatRoutes, TeamRoutes, LedgerRoutes, OperatorRoutes):
        app.add_routes(routes(configuration, store, services.now.admission, ledger).table())
    app.add_routes(LoginRoutes(sign_on, store).table())
    serve_browsers(app, configuration)
    app.add_subapp(
        "/console",
        console_app(
            ConsoleContext(configuration, store, ledger, services.now.admission, upstream_state, demo, sign_on)
        ),
    )
    app.add_routes([readiness_route(status)])
    return app
