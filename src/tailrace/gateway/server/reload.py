"""Reads the settings again and puts them in force, all at once or not at all. Every reload is reported."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from aiohttp import web

from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.model_names import settings_warnings
from tailrace.gateway.admin.seat_rules import SeatRules, save_seat_rules
from tailrace.gateway.captures.masking import Mask
from tailrace.gateway.console.access import (
    ADMIN_PATH,
    OPERATOR,
    needs,
)
from tailrace.gateway.http.queries import query_of
from tailrace.gateway.http.requests import read_fields_of
from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.relay.services import Services
from tailrace.gateway.server.configuration import check_can_start
from tailrace.gateway.settings.changes import changes_between, needing_restart
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.load import SettingsSource
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.telemetry.logs import log_for_operator
from tailrace.gateway.telemetry.metrics import ReloadMetrics
from tailrace.problems import BadInput, Problem
from tailrace.text import one_line

_MAX_ERROR = 900

_log = logging.getLogger("tailrace.server")


class ConfigurationSource(NamedTuple):
    settings: SettingsSource
    read: Callable[[Settings], Configuration]


class ReloadReport(msgspec.Struct):
    node: str
    changed: list[str] = []
    needs_restart: list[str] = []
    warnings: list[str] = []
    error: str | None = None


class Reloader:
    def __init__(
        self,
        source: ConfigurationSource,
        configuration: Current[Configuration],
        services: Current[Services],
        metrics: ReloadMetrics,
        node: str,
        reload_workers: Callable[[str], Awaitable[ReloadReport]] | None,
    ) -> None:
        self._source, self._configuration, self._services = source, configuration, services
        self._metrics, self._node = metrics, node
        self._one_at_a_time = asyncio.Lock()
        self._prepared: Configuration | None = None
        self._reload_all = reload_workers or self.reload

    def route(self) -> web.RouteDef:
        return web.post(f"{ADMIN_PATH}/reload", self._answer)

    async def reload(self, actor: str) -> ReloadReport:
        """A supervisor takes these same steps, each of them with all of its workers."""
        async with self._one_at_a_time:
            report, _ = await self.prepare()
            await self.finish(report)
            self._metrics.count(len(report.needs_restart), failed=bool(report.error))
            return await self.report(actor, report)

    async def prepare(self) -> tuple[ReloadReport, Settings | None]:
        """Read the files, and return the settings that `finish` would put in force."""
        try:
            self._prepared, report = await asyncio.to_thread(self._read)
        except Problem as problem:
            return ReloadReport(self._node, error=_without_secrets(str(problem))), None
        except Exception as error:
            # Its message could quote a file that holds a key.
            return ReloadReport(self._node, error=f"an unexpected {type(error).__name__}"), None
        return report, self._prepared.settings

    async def finish(self, report: ReloadReport) -> None:
        prepared, self._prepared = self._prepared, None
        if prepared and not report.error:
            self._put_in_force(prepared)

    async def report(self, actor: str, report: ReloadReport) -> ReloadReport:
        report.node = self._node
        await self._add_to_audit_trail(actor, report)
        _log_report(report)
        return report

    @needs(Permission.MANAGE_GATEWAY)
    async def _answer(self, request: web.Request) -> web.Response:
        query_of(request)
        if await read_fields_of(request, self._configuration.now.settings):
            raise BadInput("this route takes no fields; it reads the gateway's own settings file")
        # A caller that leaves must not stop a reload between its effect and its report.
        report = await asyncio.shield(self._reload_all(request[OPERATOR].name))
        if report.error:
            raise BadInput(_failure(report))
        shown = msgspec.structs.asdict(report)
        del shown["error"]
        return encoded_response(shown)

    def _read(self) -> tuple[Configuration, ReloadReport]:
        source, running = self._source.settings, self._configuration.now
        wanted = source.load_again(running.settings)
        if needs_restart := needing_restart(running.settings, wanted):
            # A mistake in these would otherwise show only at the restart, when it is an outage.
            self._source.read(wanted)
            check_can_start(wanted)
        kept = {name: getattr(running.settings, name) for name in needs_restart}
        new = self._source.read(msgspec.structs.replace(wanted, **kept))
        if new_faults := [fault for fault in new.faults if fault not in running.faults]:
            raise BadInput(new_faults[0])
        warnings = [*source.overruled(), *new.remarks()]
        return new, ReloadReport(self._node, changes_between(running, new), needs_restart, warnings)

    def _put_in_force(self, configuration: Configuration) -> None:
        """It never awaits, so no request sees a part of the change."""
        self._services.now = self._services.now.reloaded(configuration)
        self._configuration.now = configuration
        save_seat_rules(configuration.settings, configuration.prices)

    async def _add_to_audit_trail(self, actor: str, report: ReloadReport) -> None:
        """It also adds to the report the warnings that depend on the seats."""
        settings, prices = self._configuration.now.settings, self._configuration.now.prices

        def add(connection: sa.Connection) -> list[str]:
            audit = AdminTransaction(actor, connection).audit
            if report.error:
                audit("settings.reload_failed", self._node, {}, {"error": report.error})
                return []
            applied = {"changed": report.changed, "needs_restart": report.needs_restart or None}
            audit("settings.reload", self._node, {}, applied)
            return settings_warnings(connection, settings, SeatRules.of_gateway(settings, prices).models)

        try:
            report.warnings += await self._services.now.store.write(add)
        except StoreError as error:
            # A key must be replaceable while the database is down.
            report.warnings.append(f"This reload is not in the audit trail: {error}")


def _without_secrets(message: str) -> str:
    return one_line(Mask().over_text(one_line(message)), _MAX_ERROR)


def _failure(report: ReloadReport) -> str:
    return f"The reload failed, and nothing was changed: {report.error}"


def _log_report(report: ReloadReport) -> None:
    for warning in report.warnings:
        _log.warning("%s", one_line(warning))
    if report.needs_restart:
        _log.warning("These settings keep their old values until a restart: %s", ", ".join(report.needs_restart))
    if report.error:
        _log.error("%s", _failure(report))
    else:
        log_for_operator(one_line(f"The settings were reloaded. Changed: {', '.join(report.changed) or 'nothing'}"))
