"""Many readers that resume by hand, as a client would, so that every id can be checked."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from decimal import Decimal

import aiohttp

import tailrace
from tests.support.gateway.admin import Admin
from tests.support.gateway.cluster import nodes
from tests.support.gateway.process import QUESTION, VERSION, events_in
from tests.support.gateway.resumable import RESUMABLE, path_of
from tests.support.programs import wait_until

# Tests wait for these seconds to run out, but a busy machine's pauses must not use them up.
PATIENCE = 5
TEXT = " ".join(f"w{number}" for number in range(24))
# The last two cannot go on from the middle of a text.
KINDS = [
    *[("safe", "claude-haiku-4-5"), ("continue", "claude-sonnet-5")] * 3,
    *[("atomic", "claude-sonnet-5")] * 2,
    ("safe", "claude-sonnet-5"),
    ("off", "claude-haiku-4-5"),
]


class Reader:
    def __init__(self, number):
        self.number, self.kind, self.id, self.frames = number, KINDS[number % len(KINDS)], None, []

    @property
    def body(self):
        return b"".join(frame.raw for frame in self.frames)

    @property
    def ended(self):
        return bool(self.frames) and self.frames[-1].event in ("message_stop", "error")

    async def read(self, session):
        while not self.ended:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._connect(session) as response:
                    assert response.status in (200, 502, 503), await response.text()
                    decoder = tailrace.SSEDecoder()
                    self.id = response.headers["tailrace-request-id"] if response.ok else self.id
                    async for chunk in response.content.iter_any():
                        self.frames += [frame for frame in decoder.feed(chunk) if frame.event != "ping"]
            await asyncio.sleep(0 if self.ended else 0.1)

    def _connect(self, session):
        if self.id:
            return session.get(path_of(self.id), headers={"last-event-id": self.frames[-1].id if self.frames else "0"})
        headers = RESUMABLE | {"tailrace-recovery": self.kind[0], "idempotency-key": str(self.number)}
        return session.post("/v1/messages", json=QUESTION | {"model": self.kind[1], "stream": True}, headers=headers)


@contextmanager
def reading(url, key, count, *, in_turn=False):
    """Gives the readers once all have their ids. Leaving the block waits for their endings."""
    readers, failures = [Reader(number) for number in range(count)], []

    async def read(reader, session):
        if in_turn:
            await asyncio.to_thread(wait_until, lambda: all(one.id for one in readers[: reader.number]))
        await reader.read(session)

    async def read_all():
        options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout(sock_read=30)}
        try:
            async with (
                asyncio.timeout(90),
                aiohttp.ClientSession(url, headers={"x-api-key": key, **VERSION}, **options) as session,
            ):
                await asyncio.gather(*(read(reader, session) for reader in readers))
        except Exception as failure:
            failures.append(failure)

    (thread := threading.Thread(target=asyncio.run, args=[read_all()], daemon=True)).start()
    wait_until(lambda: failures or all(reader.id for reader in readers), 60)
    yield readers
    thread.join()
    assert failures == []


@contextmanager
def two_nodes_keeping_streams(seconds, folder, upstream_url, **settings):
    """Their retention is in a file, so that `expiring_streams` can change it."""
    (config := folder / "tailrace.toml").write_text(f"stream_retention = {seconds}")
    with nodes(folder, upstream_url, config=config, **settings) as both:
        yield both


@contextmanager
def expiring_streams(pair):
    """Streams expire almost at once in this block, so that no other part of a test has to race their retention."""

    def reload(text):
        config.write_text(text)
        for node in pair:
            assert node.http.post("/tailrace/admin/reload", headers=headers).json()["changed"] == ["stream_retention"]

    config, headers = pair[0].home.parent / "tailrace.toml", Admin(pair[0]).headers
    usual = config.read_text()
    reload("stream_retention = 0.5")
    try:
        yield
    finally:
        reload(usual)


def new_token(node, key=None, **terms):
    terms = {"scope": "start", "models": [QUESTION["model"]], "max_tokens": QUESTION["max_tokens"], **terms}
    answer = node.http.post("/tailrace/v1/tokens", json=terms, headers={"x-api-key": key or node.key})
    return {"x-api-key": answer.json()["token"]}


def status_of(node, headers, **fields):
    with node.open(headers=headers, **fields) as live:
        return live.finish().status


def check(readers, admin):
    """Each has its whole text once, or an honest error, and one settled row that says the same. Gives the records."""
    wait_until(lambda: not admin.all("requests", outcome="running"))
    rows = [record for record in admin.all("requests", limit=1000) if record["attempts"]]
    records = {record["id"]: record for record in rows if record["resumable"]}
    assert sorted(records) == sorted(reader.id for reader in readers)
    for reader in readers:
        assert [int(frame.id) for frame in reader.frames] == list(range(1, len(reader.frames) + 1))
        assert tailrace.check_stream([reader.body]) == []
        events, record = events_in(reader.body), records[reader.id]
        text = "".join(event["delta"]["text"] for event in events if event["type"] == "content_block_delta")
        if events[-1]["type"] == "error":
            assert (reader.kind in KINDS[-2:], record["outcome"], TEXT.startswith(text)) == (True, "interrupted", True)
        else:
            assert (text, record["outcome"]) == (TEXT, "complete" if len(record["attempts"]) == 1 else "recovered")
    assert Decimal(admin.get("usage")["totals"]["cost_usd"]) == sum(Decimal(record["cost_usd"]) for record in rows)
    return list(records.values())
