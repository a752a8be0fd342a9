"""Many readers that connect at the same moment, each with a token of its own and none with a second try."""

import asyncio
from collections import Counter
from itertools import cycle, islice

import aiohttp

from tests.support.gateway.process import QUESTION
from tests.support.gateway.resumable import RESUMABLE, path_of, without_ids, without_pings

_AT_ONCE = 20


def _session(gateway):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=300)
    return aiohttp.ClientSession(gateway.url, connector=connector, timeout=timeout)


async def start_streams(gateway, streams, readers):
    """Returns a stream's id and a token for each reader. The upstream must stall after some text."""

    async def start():
        body, headers = QUESTION | {"stream": True}, gateway.headers | RESUMABLE
        async with few, session.post("/v1/messages", json=body, headers=headers, raise_for_status=True) as response:
            await response.content.readuntil(b"text_delta")
            return response.headers["tailrace-request-id"]

    async def with_token(stream_id):
        terms = {"scope": "read", "stream": stream_id, "expires_in": 3600}
        async with few, session.post("/tailrace/v1/tokens", json=terms, headers=gateway.headers) as response:
            return stream_id, (await response.json())["token"]

    few = asyncio.Semaphore(_AT_ONCE)
    async with _session(gateway) as session:
        ids = await asyncio.gather(*(start() for _ in range(streams)))
        return await asyncio.gather(*map(with_token, islice(cycle(ids), readers)))


async def reconnect(gateway, readers, finish):
    """Calls `finish` once all have had an answer. Counts the readers by their status and what they were sent."""

    async def connect(stream_id, token):
        response = await session.get(path_of(stream_id), params={"token": token})
        return response, await response.content.readline()

    async with _session(gateway) as session:
        begun = await asyncio.gather(*(connect(*reader) for reader in readers))
        await asyncio.to_thread(finish)
        sent = [(response.status, first + await response.content.read()) for response, first in begun]
    return Counter((status, without_pings(without_ids(body))) for status, body in sent)
