"""A gateway that needs no account: the simulator is its upstream."""

import asyncio
import dataclasses
import hmac
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from tailrace.config.proxies import ProxyURL
from tailrace.config.upstream import UpstreamSettings
from tailrace.config.values import BaseURL
from tailrace.credentials.access import access_to
from tailrace.gateway.admin.tokens import NewAdminToken
from tailrace.gateway.server.app import serving
from tailrace.gateway.server.configuration import read_configuration
from tailrace.gateway.server.demo.credentials import issue_credentials, revoke_past_credentials
from tailrace.gateway.server.demo.samples import add_samples
from tailrace.gateway.server.reload import ConfigurationSource
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.load import SettingsSource
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.hosting import listening
from tailrace.simulator.api import SimulatedAPI
from tailrace.simulator.reply import Reply

_EVENTS_PER_SECOND = 30
_PRICED_LIKE = "claude-sonnet-5-6"
_NO_FLAGS = SettingsSource(demo=True)


class RunningDemo:
    model = "claude-simulated"
    url: str
    address: str
    """What is printed for callers, which a proxy may make differ from `url`."""
    key: str
    admin_token: NewAdminToken
    reload: Callable[[], Awaitable[object]]

    def __init__(self, store: Store) -> None:
        self.simulator = SimulatedAPI(Reply(pace=_EVENTS_PER_SECOND))
        self.sampling: asyncio.Task[None] | None = None
        self._store, self._code, self._redeemed = store, secrets.token_hex(16), False

    @property
    def sign_in_link(self) -> str:
        return f"{self.address}/console/sign-in?code={self._code}"

    def redeem(self, code: str) -> str | None:
        if self._redeemed or not hmac.compare_digest(code.encode(errors="replace"), self._code.encode()):
            return None
        self._redeemed = True
        return self.admin_token.id

    def start_sampling(self) -> asyncio.Task[None]:
        self.sampling = self.sampling or asyncio.create_task(add_samples(self._store, self.url))
        return self.sampling

    async def add_samples(self) -> None:
        await asyncio.shield(self.start_sampling())

    def cut(self, upstream_request_id: str) -> bool:
        return self.simulator.cut(upstream_request_id)


@asynccontextmanager
async def serving_demo(
    settings: Settings, store: Store, *, samples: bool, source: SettingsSource = _NO_FLAGS
) -> AsyncIterator[RunningDemo]:
    """Without `samples` the ledger holds only the user's own requests, until someone signs in to the console."""
    demo = RunningDemo(store)
    # A demo that was killed has left its credentials valid.
    revoke_past_credentials(store)
    async with listening(demo.simulator.app(), "127.0.0.1", 0) as simulator_url:
        read = partial(read_for_simulator, simulator_url)
        async with serving(ConfigurationSource(source, read), Current(read(settings)), store, demo) as node:
            demo.reload = node.reload
            demo.url, demo.address = node.url, settings.address_to_print(node.url)
            demo.key, demo.admin_token = issue_credentials(store, node.id)
            if samples:
                demo.start_sampling()
            try:
                yield demo
            finally:
                # Samples that were stopped halfway would all keep today's date.
                if demo.sampling:
                    await asyncio.wait([demo.sampling])
    revoke_past_credentials(store)


def read_for_simulator(simulator_url: str, settings: Settings) -> Configuration:
    upstream = UpstreamSettings(name="simulator", base_url=BaseURL(simulator_url), proxy=ProxyURL())
    read = read_configuration(replace(settings, upstreams=(upstream,)), None, [access_to(upstream, "", api_key="none")])
    models = {RunningDemo.model: read.prices.models[_PRICED_LIKE], **read.prices.models}
    return dataclasses.replace(read, prices=dataclasses.replace(read.prices, models=models))
