"""A gateway that needs no account: the simulator is its upstream."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from tailrace.hosting import listening
from tailrace.platforms.anthropic import Upstream
from tailrace.server.app import serving
from tailrace.settings.schema import Settings, UpstreamSettings
from tailrace.simulator.api import SimulatedAPI
from tailrace.simulator.reply import Reply
from tailrace.store.database import Store

_EVENTS_PER_SECOND = 30
_MODEL, _PRICED_LIKE = "claude-simulated", "claude-sonnet-5-6"


@asynccontextmanager
async def serving_demo(settings: Settings, store: Store) -> AsyncIterator[str]:
    upstreams, prices = (UpstreamSettings(name="simulator"),), settings.prices()
    settings = replace(settings, prefill_models=(*settings.prefill_models, _MODEL), upstreams=upstreams)
    prices = dataclasses.replace(prices, models={_MODEL: prices.models[_PRICED_LIKE], **prices.models})
    simulator = SimulatedAPI(Reply(pace=_EVENTS_PER_SECOND))
    async with (
        listening(simulator.app(), "127.0.0.1", 0) as simulator_url,
        serving(settings, store, [Upstream("simulator", simulator_url, "none")], prices) as url,
    ):
        yield url
