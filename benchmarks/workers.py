"""The CPU of a short request with two workers and their Valkey, beside one process. All are on SQLite.

Run from the project's root: python -m benchmarks.workers [requests in a round] [rounds] [unlimited | limited]
"""

import asyncio
import statistics
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks.beside.loads import body_of
from tailrace.simulator import Reply, Simulator
from tests.support import isolation
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import VERSION, Gateway
from tests.support.gateway.resumable import counting
from tests.support.outside.servers import Valkey

TARGET = 1.25
AT_ONCE = 32
ONE, WORKERS, APART = "one process", "two workers", "two processes that share nothing"
ANSWER, BODY = counting(25), body_of(1000)
SEATS = {"unlimited": {}, "limited": {"budget_usd": "1000000", "concurrency": 1000, "rpm": 1_000_000}}


class Case(NamedTuple):
    gateways: list[Gateway]
    at_once: int
    valkey: Valkey | None = None

    def cpu(self):
        mains = [psutil.Process(gateway.process.pid) for gateway in self.gateways]
        groups = {
            "gateway": [one for main in mains for one in (main, *main.children())],
            "Valkey": [psutil.Process(self.valkey.process.pid)] if self.valkey else [],
        }
        return Counter({name: sum(sum(one.cpu_times()[:2]) for one in group) for name, group in groups.items()})

    def measure(self, keys, requests):
        """Return the microseconds for a request."""
        before, each = self.cpu(), max(requests // self.at_once, 1)
        asyncio.run(self._load(keys, each))
        return Counter({name: used / (each * self.at_once) * 1e6 for name, used in (self.cpu() - before).items()})

    async def _load(self, keys, each):
        async def ask(gateway):
            url, headers = f"{gateway.url}/v1/messages", {"x-api-key": keys[gateway], **VERSION}
            for _ in range(each):
                async with session.post(url, data=BODY, headers=headers) as response:
                    assert await response.read() == ANSWER

        async with asyncio.timeout(240), aiohttp.ClientSession() as session:
            await asyncio.gather(*map(ask, self.gateways * (self.at_once // len(self.gateways))))
        # Adding the records to the totals is part of their cost.
        await asyncio.sleep(0.6)


def compare(cases, keys, requests, rounds):
    """Each figure is the median of the rounds, in which the cases take turns."""
    used = [{title: case.measure(keys, requests) for title, case in cases.items()} for _ in range(rounds)]
    for title, case in cases.items():
        gateway, valkey = (statistics.median(one[title][name] for one in used) for name in ("gateway", "Valkey"))
        print(f"  {title}: {gateway:,.0f} µs" + (f", and {valkey:,.0f} µs in Valkey" if case.valkey else ""))
    for base in (ONE, APART):
        ratios = sorted(one[WORKERS].total() / one[base].total() for one in used)
        ratio = statistics.median(ratios)
        verdict = f"under {TARGET} is {'reached' if ratio < TARGET else 'MISSED'}"
        print(f"  {WORKERS} beside {base}: {ratio:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}); {verdict}", flush=True)


def main(requests=1600, rounds=5, *seats):
    isolation.scrub_environment()
    isolation.allow_only_loopback()
    with ExitStack() as stack:
        upstream, valkey = stack.enter_context(Simulator(Reply(body=ANSWER))), stack.enter_context(Valkey())
        with valkey.client() as client:
            client.config_set("appendonly", "no")
        gateways = [
            Gateway(Path(stack.enter_context(tempfile.TemporaryDirectory())), upstream.url, **settings)
            for settings in ({}, {}, {"workers": 2, "redis_url": valkey.url})
        ]
        for gateway in gateways:
            gateway.launch()
            stack.push(gateway)
        one, other, workers = (gateway.wait_until_listening() for gateway in gateways)
        cases = {
            ONE: Case([one], AT_ONCE),
            WORKERS: Case([workers], AT_ONCE, valkey),
            # This shows what it costs just to divide the load: smaller commits, and more processes for the cores.
            APART: Case([one, other], AT_ONCE),
        }
        for seat in seats or SEATS:
            keys = {gateway: Admin(gateway).seat(**SEATS[seat]).key for gateway in gateways}
            for gateway in gateways:
                Case([gateway], AT_ONCE).measure(keys, 4 * AT_ONCE)
            print(f"CPU for a request, {seat} seat")
            compare(cases, keys, int(requests), int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])
