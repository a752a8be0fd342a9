"""Reads and checks all that the settings name. Start-up, a reload and `tailrace config check` share this."""

import socket
from pathlib import Path

from tailrace.credentials.access import Access
from tailrace.gateway.http.certificate import load_certificate
from tailrace.gateway.server.sign_on import provider_access
from tailrace.gateway.server.telemetry import import_traces
from tailrace.gateway.server.upstreams import check_proxy_for, credentials_file_faults, upstreams_from
from tailrace.gateway.settings.changes import digests_of_files
from tailrace.gateway.settings.current import Configuration
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.sqlite.engine import SQLite
from tailrace.gateway.store.valkey import Valkey
from tailrace.hosting import check_host
from tailrace.problems import BadInput


def read_configuration(settings: Settings, file: Path | None, upstreams: list[Access] | None = None) -> Configuration:
    """Whatever is wrong with a setting must raise BadInput here, since putting the result in force may not fail."""
    if settings.budget_webhook:
        check_proxy_for(settings.budget_webhook, "budget_webhook")
    return Configuration(
        settings,
        file_digests=digests_of_files(settings),
        upstreams=upstreams or upstreams_from(settings, file),
        prices=settings.prices(),
        certificate=load_certificate(settings),
        faults=credentials_file_faults(settings, file),
        provider=provider_access(settings),
    )


def check_can_start(settings: Settings) -> None:
    """Check the settings that only a start puts in force. This connects to nothing and creates nothing."""
    if settings.workers > 1:
        _check_can_have_workers(settings)
    database = Store.of(settings).database
    if isinstance(database, SQLite):
        database.check_folder()
    if settings.redis_url:
        Valkey(settings.redis_url, "", "", settings.lease_timeout)
    if settings.otlp_endpoint:
        import_traces()
    check_host(settings.host, settings.port)


def _check_can_have_workers(settings: Settings) -> None:
    if not hasattr(socket, "send_fds"):
        raise BadInput(
            "several workers need Linux or another Unix, to pass connections between processes. "
            "Run a node on each of several ports instead, behind a load balancer"
        )
    if not settings.redis_url:
        raise BadInput(
            f"{settings.workers} workers need redis_url, since they share limits and streams through Valkey or Redis. "
            "Set it, as in TAILRACE_REDIS_URL=redis://127.0.0.1:6379, or run one worker"
        )
