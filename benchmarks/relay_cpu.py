"""The gateway's CPU time for each relayed event: beside nginx's, and resumable beside plain, on the same paced streams.

Run from the project's root: python -m benchmarks.relay_cpu
"""

import asyncio
import itertools
import statistics
import tempfile
from pathlib import Path

import aiohttp
import psutil

from tailrace.simulator import Reply, Simulator
from tests.support.frames import STOP, close_block, end, open_block, start, text
from tests.support.gateway import QUESTION, Gateway
from tests.support.nginx import nginx_before
from tests.support.resumable import RESUMABLE, without_ids

STREAMS, DELTAS, PACE, ROUNDS = 100, 300, 40, 3
FEWER_STREAMS = (20, 2)
STREAM = start() + open_block() + text(" ten bytes") * DELTAS + close_block() + end() + STOP


async def read_streams(url, headers, count):
    async def read(session):
        async with session.post(f"{url}/v1/messages", json=QUESTION | {"stream": True}) as response:
            assert without_ids(await response.read()) == STREAM

    async with asyncio.timeout(120), aiohttp.ClientSession(headers=headers) as session:
        await asyncio.gather(*(read(session) for _ in range(count)))


def microseconds_per_event(url, process, headers, count):
    times = psutil.Process(process.pid).cpu_times
    before = sum(times()[:2])
    asyncio.run(read_streams(url, headers, count))
    return (sum(times()[:2]) - before) / (count * STREAM.count(b"\n\n")) * 1e6


def compare(count, **relays):
    """Each relay is given as a ratio to the one before it."""
    rounds = [{name: microseconds_per_event(*relay, count) for name, relay in relays.items()} for _ in range(ROUNDS)]
    print(f"{count} streams at {PACE} events a second")
    for costs in rounds:
        print("  " + ", ".join(f"{name} {cost:.1f} µs" for name, cost in costs.items()))
    for base, name in itertools.pairwise(relays):
        print(
            f"  {name} to {base}: median ratio {statistics.median(costs[name] / costs[base] for costs in rounds):.2f}"
        )


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Simulator(Reply(body=STREAM, pace=PACE)) as upstream,
        Gateway(Path(folder), upstream.url) as gateway,
        nginx_before(upstream.url, Path(folder), "proxy_buffering off; proxy_http_version 1.1;") as nginx,
    ):
        ours = {
            "plain": (gateway.url, gateway.process, gateway.headers),
            "resumable": (gateway.url, gateway.process, gateway.headers | RESUMABLE),
        }
        compare(STREAMS, nginx=(*nginx, gateway.headers), **ours)
        for count in FEWER_STREAMS:
            compare(count, **ours)


if __name__ == "__main__":
    main()
