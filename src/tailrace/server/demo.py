"""A gateway that needs no account: the simulator is its upstream."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from tailrace.credentials.access import access_to
from tailrace.hosting import listening
from tailrace.server.app import serving
from tailrace.settings.schema import Settings
from tailrace.settings.upstream import UpstreamSettings
from tailrace.settings.values import BaseURL
from tailrace.simulator.api import SimulatedAPI
from tailrace.simulator.reply import Reply
from tailrace.store.database import Store

_EVENTS_PER_SECOND = 30
_MODEL, _PRICED_LIKE = "claude-simulated", "claude-sonnet-5-6"


@asynccontextmanager
async def serving_demo(settings: Settings, store: Store) -> AsyncIterator[str]:
    prices = settings.prices()
    prices = dataclasses.replace(prices, models={_MODEL: prices.models[_PRICED_LIKE], **prices.models})
    async with listening(SimulatedAPI(Reply(pace=_EVENTS_PER_SECOND)).app(), "127.0.0.1", 0) as simulator_url:
        upstream = UpstreamSettings(name="simulator", base_url=BaseURL(simulator_url))
        settings = replace(settings, prefill_models=(*settings.prefill_models, _MODEL), upstreams=(upstream,))
        async with serving(settings, store, [access_to(upstream, "", api_key="none")], prices) as url:
            yield url
