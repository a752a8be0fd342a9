"""What a running gateway serves, as its own router has it."""

import asyncio
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import httpx2
from aiohttp import web

from tailrace.gateway.server.demo.serving import serving_demo
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store


@cache
def routes_and_metrics():
    """They are a demo's, which has every route."""

    async def scrape(settings, store):
        async with serving_demo(settings, store, samples=False) as demo, httpx2.AsyncClient(trust_env=False) as http:
            return (await http.get(f"{demo.url}/metrics", headers={"x-api-key": demo.admin_token.token})).text

    with TemporaryDirectory() as folder, patch.object(web, "AppRunner", wraps=web.AppRunner) as runners:
        settings = Settings(data_dir=Path(folder), port=0)
        with Store.of(settings) as store:
            metrics = asyncio.run(scrape(settings, store))
    return list(runners.call_args.args[0].router.routes()), metrics
