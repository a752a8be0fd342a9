"""The gateway's CPU time for each relayed event, as a ratio to nginx's on the same paced streams.

Run from the project's root: python -m benchmarks.relay_cpu
"""

import asyncio
import statistics
import tempfile
from pathlib import Path

import aiohttp
import psutil

from tailrace.simulator import Reply, Simulator
from tests.support.frames import STOP, close_block, end, open_block, start, text
from tests.support.gateway import QUESTION, Gateway
from tests.support.nginx import nginx_before

STREAMS, DELTAS, PACE, ROUNDS = 100, 300, 40, 3
STREAM = start() + open_block() + text(" ten bytes") * DELTAS + close_block() + end() + STOP


async def read_streams(url, headers):
    async def read(session):
        async with session.post(f"{url}/v1/messages", json=QUESTION | {"stream": True}) as response:
            assert await response.read() == STREAM

    async with asyncio.timeout(120), aiohttp.ClientSession(headers=headers) as session:
        await asyncio.gather(*(read(session) for _ in range(STREAMS)))


def microseconds_per_event(url, process, headers):
    times = psutil.Process(process.pid).cpu_times
    before = sum(times()[:2])
    asyncio.run(read_streams(url, headers))
    return (sum(times()[:2]) - before) / (STREAMS * STREAM.count(b"\n\n")) * 1e6


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Simulator(Reply(body=STREAM, pace=PACE)) as upstream,
        Gateway(Path(folder), upstream.url) as gateway,
        nginx_before(upstream.url, Path(folder), "proxy_buffering off; proxy_http_version 1.1;") as nginx,
    ):
        ratios = []
        for _ in range(ROUNDS):
            theirs = microseconds_per_event(*nginx, gateway.headers)
            ours = microseconds_per_event(gateway.url, gateway.process, gateway.headers)
            ratios.append(ours / theirs)
            print(f"nginx {theirs:.1f} µs, Tailrace {ours:.1f} µs, ratio {ratios[-1]:.1f}")
    print(f"{STREAMS} streams at {PACE} events a second: median ratio {statistics.median(ratios):.1f}")


if __name__ == "__main__":
    main()
