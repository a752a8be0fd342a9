"""Starts the gateway's parts in order. They stop in the reverse order, which loses no record."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

from aiohttp import web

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
from tailrace.gateway.console.admin_api import AdminAPI
from tailrace.gateway.console.app import console_app
from tailrace.gateway.console.context import ConsoleContext, Demo
from tailrace.gateway.http.request_ids import add_request_id
from tailrace.gateway.http.server_connections import drop_callers, listening_with_limits
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.objects.ownership import Ownership
from tailrace.gateway.relay.running import RunningRelays
from tailrace.gateway.relay.services import Services
from tailrace.gateway.relay.takeover import Takeover
from tailrace.gateway.server.background_jobs import Job, note_seats, running_jobs, storage_jobs
from tailrace.gateway.server.reload import ConfigurationSource, Reloader
from tailrace.gateway.server.stores import SharedStores, open_shared_stores
from tailrace.gateway.server.telemetry import Telemetry, running_telemetry
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.sign_on.checks import Checks
from tailrace.gateway.sign_on.service import CurrentSignOn
from tailrace.gateway.store.database import Store
from tailrace.gateway.streams.log import StreamLog
from tailrace.gateway.telemetry.node_health import NodeHealth, readiness_route
from tailrace.gateway.upstream.client import UpstreamClient
from tailrace.recovery.shared.retry_budget import RetryBudget


class Node(NamedTuple):
    id: str
    url: str
    drain: Callable[[], Awaitable[None]]
    reload: Callable[[], Awaitable[object]]
    """For SIGHUP."""
    services: Current[Services]
    drop_callers: Callable[[], int]


@asynccontextmanager
async def serving(
    source: ConfigurationSource, configuration: Current[Configuration], store: Store, demo: Demo | None = None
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
        await note_seats(store, capacity)
        await start(running_jobs(Job(partial(note_seats, store, capacity))))
        streams = await start(
            StreamLog(shared.stream_backend, shared.stream_leases, shared.node, configuration, capacity.stored_streams)
        )
        jobs = storage_jobs(store, configuration, captures, streams, shared.cluster_limits, telemetry.metrics)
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
        await start(running_jobs(Job(batch_accounting.write_kept), Job(batch_metering.poll_next)))

        sign_on = CurrentSignOn(configuration, store)
        await start(running_jobs(Job(Checks(sign_on, store, telemetry.metrics.count_sign_on_check).check_due)))

        app = _build_app(configuration, services, telemetry, partial(_node_health, services, shared), demo, sign_on)
        reloader = Reloader(source, configuration, services, telemetry.metrics, shared.node)
        app.add_routes([reloader.route()])
        app.add_routes(BatchRoutes(services, batch_accounting, batch_metering).table())
        check_routes_name_permissions(app)
        url = await start(listening_with_limits(app, configuration, capacity.connections))
        # These run before the server stops, since it waits for the open responses to end.
        stack.callback(streams.disconnect_remote_readers)
        stack.callback(relays.stop)

        await takeover.take_over_streams()
        await start(running_jobs(Job(takeover.settle_orphaned_records), Job(takeover.take_over_streams)))
        save_seat_rules(settings, configuration.now.prices)
        yield Node(
            shared.node,
            url,
            lambda: relays.drain(configuration.now.settings.drain_timeout),
            partial(reloader.reload, "SIGHUP"),
            services,
            partial(drop_callers, app),
        )


def _node_health(current: Current[Services], shared: SharedStores) -> NodeHealth:
    services = current.now
    ledger, streams, relays = services.ledger, services.streams, services.relays
    database_up = shared.ledger_leases.up and not (ledger.failing or services.store.damage)
    counts = len(relays), services.admission.waiting, streams.readers, ledger.backlog
    return NodeHealth(*counts, database_up, streams.up, relays.draining)


def _build_app(
    configuration: Current[Configuration],
    services: Current[Services],
    telemetry: Telemetry,
    node_health: Callable[[], NodeHealth],
    demo: Demo | None,
    sign_on: CurrentSignOn,
) -> web.Application:
    store, ledger = services.now.store, services.now.ledger
    health, rate_limits = services.now.upstreams.shared.health, services.now.upstreams.rate_limits
    app = web.Application(middlewares=[in_error_envelope, admin_only(store)])
    app.on_response_prepare.extend([add_request_id, add_rate_limit_headers])
    app.add_routes(Routes(services).table())
    app.add_routes(AdminAPI(configuration, store, services.now.admission, ledger).table())
    app.add_routes(LoginRoutes(sign_on, store).table())
    serve_browsers(app, configuration)
    app.add_subapp(
        "/console",
        console_app(
            ConsoleContext(configuration, store, ledger, services.now.admission, health, rate_limits, demo, sign_on)
        ),
    )
    app.add_routes([*telemetry.routes(store, node_health, rate_limits), readiness_route(node_health, store)])
    return app
