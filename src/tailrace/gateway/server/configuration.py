"""Reads and checks all that the settings name. Start-up, a reload and `tailrace config check` share this."""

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
    database = Store.of(settings).database
    if isinstance(database, SQLite):
        database.check_folder()
    if settings.redis_url:
        Valkey(settings.redis_url, "", "", settings.lease_timeout)
    if settings.otlp_endpoint:
        import_traces()
    check_host(settings.host, settings.port)
