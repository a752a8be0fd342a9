"""The workloads. Each checks every answer, and gives one figure for one relay."""

import asyncio
import json
import statistics
import time
from contextlib import asynccontextmanager

import aiohttp

from benchmarks.beside.upstream import OTHER_EVENTS, Answer, frames_of
from tests.support.gateway.resumable import without_pings

_LINE = 'The "quick" brown fox jumps over the lazy dog, and so on for a while.\n'
_TURN = 4000


def body_of(size):
    """A conversation of about that many bytes."""
    content = _LINE * (min(size, _TURN) // len(json.dumps(_LINE)))
    turns = [{"role": ("user", "assistant")[at % 2], "content": content} for at in range(size // _TURN | 1)]
    return json.dumps({"model": "claude-sonnet-5", "max_tokens": 1024, "stream": True, "messages": turns}).encode()


class Load:
    def __init__(self, relay, session, answer, body):
        self._relay, self._session, self._body = relay, session, body
        self._expected, self._deltas = b"".join(frames_of(answer.events, answer.cached)), answer.events - OTHER_EVENTS

    async def begin(self, body=None):
        """Returns once the first event has come."""
        response = await self._session.post(f"{self._relay.url}/v1/messages", data=body or self._body)
        assert response.status == 200, await response.text()
        return response, await response.content.readuntil(b"\n\n")

    async def finish(self, response, first):
        # Waking for each event would use up the core that it shares with the upstream.
        await response.content.wait_eof()
        stream = without_pings(first + await response.content.read())
        whole = stream.count(b"twelve bytes") == self._deltas and b"message_stop" in stream[-100:]
        assert stream == self._expected if self._relay.exact else whole, stream[-500:]

    async def read(self, times=1, after=0):
        await asyncio.sleep(after)
        for _ in range(times):
            await self.finish(*await self.begin())

    async def cpu_for(self, reads):
        before = self._relay.cpu_seconds()
        await asyncio.gather(*reads)
        # The gateway adds settled records to its totals twice a second, and that is part of their cost.
        await asyncio.sleep(0.6)
        return self._relay.cpu_seconds() - before


async def _choose(upstream, answer):
    async with aiohttp.request("PUT", f"{upstream.url}/answer", json=answer, raise_for_status=True):
        pass


@asynccontextmanager
async def _load(upstream, relay, answer, size=1000):
    await _choose(upstream, answer)
    headers, connector = relay.headers | {"content-type": "application/json"}, aiohttp.TCPConnector(limit=0)
    async with (
        asyncio.timeout(240),
        aiohttp.ClientSession(headers=headers, connector=connector, read_bufsize=2**24) as session,
    ):
        yield Load(relay, session, answer, body_of(size))


async def cpu_per_event(upstream, relay, streams=200, events=400):
    """At 50 events a second each. They start over one second, so that their events do not come in step."""
    async with _load(upstream, relay, Answer(events, per_second=50)) as load:
        return await load.cpu_for(load.read(after=at * 1.02 / streams) for at in range(streams)) / (streams * events)


async def cpu_per_request(upstream, relay, each, at_once=16, events=30, size=1000):
    async with _load(upstream, relay, Answer(events), size) as load:
        return await load.cpu_for(load.read(each) for _ in range(at_once)) / (each * at_once)


async def cpu_for_each(upstream, relay, bodies, cached):
    """One after another, as the turns of a conversation come."""
    spent = []
    async with _load(upstream, relay, Answer(30, cached=cached)) as load:
        for body in bodies:
            before = relay.cpu_seconds()
            await load.finish(*await load.begin(body))
            spent.append(relay.cpu_seconds() - before)
    return spent


async def time_to_first_event(upstream, relay, wait, times=40):
    async with _load(upstream, relay, Answer(30, per_second=2000, wait=wait)) as load:
        waits = []
        for _ in range(times):
            began = time.perf_counter()
            begun = await load.begin()
            waits.append(time.perf_counter() - began)
            await load.finish(*begun)
        return statistics.median(waits)


async def memory_per_open_stream(upstream, relay, streams=5000):
    """Each has had some text, and all are open at once. Then each must end whole."""

    async def begin():
        async with starting:
            return await load.begin()

    starting, before = asyncio.Semaphore(50), relay.memory()
    async with _load(upstream, relay, Answer(30, pause_after=15)) as load:
        begun = await asyncio.gather(*(begin() for _ in range(streams)))
        grown = relay.memory() - before
        await _choose(upstream, Answer(30))
        await asyncio.gather(*(load.finish(*one) for one in begun))
    return grown / streams
