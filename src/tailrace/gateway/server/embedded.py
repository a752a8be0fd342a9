"""A gateway in a test's own process. Its upstream is a simulator, and its settings come from the test alone."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from yarl import URL

from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.tokens import create_admin_token
from tailrace.gateway.server.app import Node, serving
from tailrace.gateway.server.configuration import check_can_start
from tailrace.gateway.server.demo.serving import read_for_simulator
from tailrace.gateway.server.reload import ConfigurationSource
from tailrace.gateway.settings.changes import needing_restart
from tailrace.gateway.settings.current import Current
from tailrace.gateway.settings.load import SettingsSource, settings_from
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.problems import BadInput
from tailrace.simulator import Simulator

_NOT_FOR_TESTS = ("upstream", "upstreams", "api_key_file", "data_dir", "workers", "database_url", "redis_url")
_DEFAULTS = {"port": 0, "retry_delay": 0.01}
_SECONDS_BETWEEN_CHECKS = 0.005


class EmbeddedGateway:
    """Every method runs on the gateway's event loop."""

    node: Node

    def __init__(self, data_dir: Path, simulator: Simulator) -> None:
        self.settings = Settings(data_dir=data_dir)
        self._read, self._now = partial(read_for_simulator, simulator.url), simulator.now
        self._given: dict[str, Any] = {}
        self._running: AsyncExitStack | None = None

    async def configure(self, changes: Mapping[str, Any]) -> None:
        """Put the changes in force: by a start, a reload or a restart. After BadInput, nothing has changed."""
        if fixed := [name for name in changes if name in _NOT_FOR_TESTS]:
            raise BadInput(f"{fixed[0]} cannot be set: a test's gateway calls the simulator, and keeps its own data")
        given = {name: value for name, value in {**self._given, **changes}.items() if value is not None}
        wanted = replace(settings_from(_DEFAULTS | given, "the gateway's settings"), data_dir=self.settings.data_dir)
        self._read(wanted)
        check_can_start(wanted)
        can_reload = self._running and not needing_restart(self.settings, wanted)
        self._given, self.settings = given, wanted
        await (self.node.reload() if can_reload else self.restart())

    async def restart(self) -> None:
        settings = self.settings
        if self._running:
            settings = replace(settings, port=settings.port or URL(self.node.url).port)
            await self.stop()
        async with AsyncExitStack() as stack:
            store = stack.enter_context(Store.of(settings))
            source = ConfigurationSource(_GivenSettings(self, settings.port), self._read)
            self.node = await stack.enter_async_context(serving(source, Current(self._read(settings)), store))
            self.node.services.now.prompt_caches.now = self._now
            self._running = stack.pop_all()

    async def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            await running.aclose()

    async def new_admin_token(self) -> str:
        write = self.node.services.now.store.write
        return (await write(lambda connection: create_admin_token(AdminTransaction("test", connection), {}))).token

    async def apply_changes(self) -> None:
        """A node goes by the keys and limits that it last read, for about a second."""
        services = self.node.services.now
        services.authenticator.forget()
        await services.admission.accounts.read_all()

    async def wait_until_settled(self, seconds: float) -> None:
        """Wait until no request is running, and every record is in the database."""
        services = self.node.services.now
        try:
            async with asyncio.timeout(seconds):
                while services.relays.is_busy or not services.ledger.is_written:  # noqa: ASYNC110
                    await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
        except TimeoutError:
            raise TimeoutError(f"a request is still running after {seconds:g} s; is its reply stalled?") from None


class _GivenSettings(SettingsSource):
    """What a reload reads, in place of the file and the variables."""

    def __init__(self, gateway: EmbeddedGateway, port: int) -> None:
        self._gateway, self._port = gateway, port

    def load(self) -> Settings:
        return replace(self._gateway.settings, port=self._port)

    def overruled(self) -> list[str]:
        return []
