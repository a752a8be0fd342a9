"""The CPU of a short request with two workers, beside one process that has no Valkey. All are on SQLite.

Run from the project's root: python -m benchmarks.workers [requests in a round] [rounds]
"""

import asyncio
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import psutil

from benchmarks.beside.loads import body_of
from tailrace.simulator import Reply, Simulator
from tests.support import isolation
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import VERSION, Gateway
from tests.support.gateway.resumable import counting
from tests.support.outside.servers import Valkey

AT_ONCE_FOR_A_CORE = 16
ANSWER, BODY = counting(25), body_of(1000)
SEATS = {"no limits": {}, "limits": {"budget_usd": "1000000", "concurrency": 1000, "rpm": 1_000_000}}


def cpu_of(gateway, valkey):
    main = psutil.Process(gateway.process.pid)
    workers = main.children()
    groups = {"nodes": workers or [main], "supervisor": [main] * bool(workers), "Valkey": [valkey] * bool(valkey)}
    return Counter({name: sum(sum(one.cpu_times()[:2]) for one in group) for name, group in groups.items()})


async def load(gateway, key, requests, at_once):
    async def ask():
        for _ in range(requests // at_once):
            async with session.post("/v1/messages", data=BODY) as response:
                assert await response.read() == ANSWER

    async with (
        asyncio.timeout(240),
        aiohttp.ClientSession(gateway.url, headers={"x-api-key": key, **VERSION}) as session,
    ):
        await asyncio.gather(*(ask() for _ in range(at_once)))
    # Adding the records to the totals is part of their cost.
    await asyncio.sleep(0.6)


def main(requests=3200, rounds=3):
    isolation.scrub_environment()
    isolation.allow_only_loopback()
    with ExitStack() as stack:
        upstream, server = stack.enter_context(Simulator(Reply(body=ANSWER))), stack.enter_context(Valkey())
        with server.client() as client:
            client.config_set("appendonly", "no")

        def gateway(**settings):
            home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            return stack.enter_context(Gateway(home, upstream.url, **settings))

        one, two = gateway(), gateway(workers=2, redis_url=server.url)
        valkey = psutil.Process(server.process.pid)
        # A busier node shares each commit among more requests, so two workers also get twice the load.
        cases = {
            "one process": (one, None, AT_ONCE_FOR_A_CORE),
            "two workers": (two, valkey, AT_ONCE_FOR_A_CORE),
            "two workers, twice the load": (two, valkey, 2 * AT_ONCE_FOR_A_CORE),
        }
        print(f"{'microseconds for a request':40} {'nodes':>7} supervisor  Valkey  ratio  with Valkey")
        for seat, limits in SEATS.items():
            keys = {each: Admin(each).seat(**limits).key for each in (one, two)}
            for each, key in keys.items():
                asyncio.run(load(each, key, 64, 16))
            used = {title: Counter() for title in cases}
            for title, (each, its_valkey, at_once) in [*cases.items()] * rounds:
                before = cpu_of(each, its_valkey)
                asyncio.run(load(each, keys[each], requests, at_once))
                used[title] += cpu_of(each, its_valkey) - before
            for title, seconds in used.items():
                each = [seconds[name] / (requests * rounds) * 1e6 for name in ("nodes", "supervisor", "Valkey")]
                base = used["one process"].total()
                ratios = (seconds.total() - seconds["Valkey"]) / base, seconds.total() / base
                print(
                    "{:40} {:7.0f} {:10.0f} {:7.0f} {:6.2f} {:12.2f}".format(f"{seat}: {title}", *each, *ratios),
                    flush=True,
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
