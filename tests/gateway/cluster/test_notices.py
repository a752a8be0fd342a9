"""How a node learns of the events that another has stored."""

import asyncio
import secrets
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from tailrace.config.values import RedisURL
from tailrace.gateway.capacity.node import Capacity
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.valkey import Valkey
from tailrace.gateway.streams import poller
from tailrace.gateway.streams.backend import Batch, StreamIdentity
from tailrace.gateway.streams.log import StreamLog
from tailrace.gateway.streams.valkey_backend import ValkeyBackend
from tests.support.outside.servers import Valkey as ValkeyServer
from tests.support.programs import wait_until

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def valkey():
    """One of their own, since these tests count its commands."""
    with ValkeyServer() as server:
        yield server


@pytest.fixture
def no_checks(monkeypatch):
    """A stream that gets notices is then not polled within a test's time."""
    monkeypatch.setattr(poller.StreamPoller, "_seconds_between_checks", 10**9)


class Pair:
    """A stream that one node produces, and the log of another node."""

    async def add_event(self):
        self.last_id += 1
        batch = Batch(self.row, self.last_id - 1, self.last_id, b"id: %d\ndata: {}\n\n" % self.last_id)
        assert await self.producer.append([batch]) == set()

    async def deliver_event(self):
        await self.add_event()
        await until(lambda: self.stream.last_id == self.last_id)

    async def follow(self):
        self.stream = await self.log.find(self.row.id)

    async def until_notified(self):
        await until(lambda: self.stream.poll_at > poller.monotonic() + 60)

    def count(self, command):
        return self.server.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


@asynccontextmanager
async def two_nodes(valkey, url=None):
    it, name, url = Pair(), secrets.token_hex(4), RedisURL(url or valkey.url)
    async with AsyncExitStack() as stack:
        one, other = [await stack.enter_async_context(Valkey(url, name, node, 60.0)) for node in ("node-1", "node-2")]
        it.server, it.key = stack.enter_context(valkey.client()), f"tailrace:{name}:stream:trq_1"
        it.producer, it.last_id = ValkeyBackend(one, lambda: 60), 0
        it.row = await it.producer.create(StreamIdentity("trq_1", 1, None, None, None, None), "node-1", b"request")
        configuration = Current(Configuration(Settings(), None, []))
        sizes = Capacity(configuration).stored_streams
        it.log = StreamLog(ValkeyBackend(other, lambda: 60), other, "node-2", configuration, sizes)
        await stack.enter_async_context(it.log)
        yield it


async def test_a_silent_stream_is_read_no_more_often_than_a_lease_is_renewed(valkey):
    async with two_nodes(valkey) as it:
        await it.follow()
        await until(lambda: it.server.hget(it.key, "followers"))
        reads, renewals = it.count("hmget"), it.count("zadd")
        # Both nodes renew once a second. Polling every 50 ms would make ten reads for each renewal.
        await until(lambda: it.count("zadd") >= renewals + 4)
        assert it.count("hmget") - reads <= it.count("zadd") - renewals


async def test_only_a_followed_stream_sends_notices_and_they_alone_wake_its_readers(valkey, no_checks):
    async with two_nodes(valkey) as it:
        before = it.count("publish")
        await it.add_event()
        assert (it.count("publish"), it.server.pubsub_channels()) == (before, [])
        await it.follow()
        await it.until_notified()
        for _ in range(3):
            await it.deliver_event()
        it.row, _ = await it.producer.take_over("trq_1", "node-1", "node-3")
        for _ in range(2):
            await it.deliver_event()
        assert it.count("publish") == before + 5


async def test_a_lost_notice_and_a_restart_only_delay_the_events(valkey):
    async with two_nodes(valkey) as it:
        await it.follow()
        await until(lambda: it.server.hget(it.key, "followers"))
        it.server.hdel(it.key, "followers")
        await it.deliver_event()
        await asyncio.to_thread(valkey.stop)
        await asyncio.to_thread(valkey.start)
        await until(it.server.pubsub_channels)
        await it.deliver_event()


@pytest.mark.parametrize("earlier_release", ["began it", "took it over"])
async def test_a_stream_whose_producer_sends_no_notices_is_polled(valkey, no_checks, earlier_release):
    async with two_nodes(valkey) as it:
        # This is what that release's scripts leave, and they never read `followers`.
        if earlier_release == "began it":
            it.server.hdel(it.key, "notifying")
        else:
            it.server.hincrby(it.key, "epoch")
        it.row, before = await it.producer.find("trq_1"), it.count("publish")
        await it.follow()
        await until(it.server.pubsub_channels)
        for _ in range(3):
            await it.deliver_event()
        assert it.count("publish") == before


async def test_a_user_who_may_not_use_channels_gets_the_events_by_polling(valkey, no_checks):
    with valkey.client() as server:
        server.execute_command("ACL", "SETUSER", "limited", "on", ">dummy", "~*", "+@all", "-@pubsub", "resetchannels")
    async with two_nodes(valkey, valkey.url.replace("//", "//limited:dummy@")) as it:
        await it.follow()
        it.server.hset(it.key, "followers", "node-3")
        for _ in range(3):
            await it.deliver_event()
