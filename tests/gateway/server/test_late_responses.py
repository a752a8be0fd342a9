"""A response that ends just as a stopping server's wait for it runs out, as one of many may on a busy machine."""

import asyncio
import time

import aiohttp
from aiohttp import web

from tailrace import hosting


def test_it_is_sent_whole_and_only_a_routes_own_error_is_logged(monkeypatch, caplog):
    async def run():
        began, may_end = asyncio.Event(), asyncio.Event()

        async def late(_):
            began.set()
            await may_end.wait()
            # The wait runs out in this turn of the loop, and aiohttp notices that only in the next.
            await asyncio.sleep(0)
            return web.Response(text="whole")

        async def faulty(_):
            raise asyncio.InvalidStateError("the route's own")

        def outlast_the_wait():
            time.sleep(hosting._SECONDS_TO_FINISH)
            may_end.set()

        async def on_shutdown(_):
            asyncio.get_running_loop().call_later(0.05, outlast_the_wait)

        (app := web.Application()).add_routes([web.get("/late", late), web.get("/faulty", faulty)])
        app.on_shutdown.append(on_shutdown)
        async with aiohttp.ClientSession() as session:
            async with hosting.listening(app, "127.0.0.1", 0) as url:
                assert (await session.get(f"{url}/faulty")).status == 500
                asking = asyncio.ensure_future(session.get(f"{url}/late"))
                await began.wait()
            return await (await asking).text()

    monkeypatch.setattr(hosting, "_SECONDS_TO_FINISH", 0.3)
    assert asyncio.run(run()) == "whole"
    assert [str(record.exc_info[1]) for record in caplog.records if record.exc_info] == ["the route's own"]
