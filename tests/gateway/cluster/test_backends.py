"""Races that are too short to hit through a gateway, tested on the real stores."""

import asyncio
import random
import secrets
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from time import monotonic

import psycopg
import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.config.values import DatabaseURL, RedisURL
from tailrace.gateway.accounts.seats import create_seat
from tailrace.gateway.ledger.reads import Read, ReadLog
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.leases import leases_in
from tailrace.gateway.store.valkey import Valkey
from tailrace.gateway.streams.backend import PIECE_SIZE, UNKNOWN_SEAT, Batch, StreamIdentity
from tailrace.gateway.streams.sql_backend import SQLBackend
from tailrace.gateway.streams.valkey_backend import ValkeyBackend
from tests.support.programs import frozen, wait_until
from tests.support.sockets import refusing_port

pytestmark = pytest.mark.anyio
IDENTITY = StreamIdentity("trq_1", 1, None, None, "an-idempotency-digest", "a-body-digest")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def server(valkey):
    with valkey.client() as client:
        yield client


@pytest.fixture(scope="module")
def database(postgresql, tmp_path_factory):
    with Store(tmp_path_factory.mktemp("unused"), DatabaseURL(url := postgresql.new_database())) as store:
        store.url = url
        yield store


@asynccontextmanager
async def on_valkey(valkey, lease_timeout=60.0):
    async with Valkey(RedisURL(valkey.url), name := secrets.token_hex(4), "node-1", lease_timeout) as node:
        node.prefix = f"tailrace:{name}:"
        yield node, ValkeyBackend(node, lambda: 0)


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def event(row, number, outcome=None):
    return Batch(row, number - 1, number, b"id: %d\ndata: {}\n\n" % number, outcome)


async def test_a_takeover_that_waits_for_an_append_starts_after_its_events(database):
    def waiting(count):
        query = sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")
        with database.reading() as connection:
            return connection.scalar(query) == count

    await database.write(lambda connection: create_seat(connection, "web-app"))
    backend = SQLBackend(database, lambda: 600)
    row = await backend.create(IDENTITY, "node-1", b"request")
    with psycopg.connect(database.url) as slow_disk:
        slow_disk.execute("LOCK TABLE batches IN SHARE MODE")
        appending = asyncio.create_task(backend.append([event(row, 1)]))
        await until(lambda: waiting(1))
        taking = asyncio.create_task(backend.take_over(row.id, "node-1", "node-2"))
        await until(lambda: waiting(2))
    assert (await appending, (await taking)[0].last_id) == (set(), 1)


async def test_reads_are_not_written_in_a_pipeline_where_a_frozen_node_would_keep_the_lock(database, monkeypatch):
    """PostgreSQL's limit on an idle transaction does not run between a pipeline's statements."""
    monkeypatch.delattr(psycopg.Cursor, "executemany")
    log, noted = ReadLog(database), [Read("trq_1", f"read_{number}", datetime.now(UTC), 0) for number in range(3)]
    for read in noted:
        log.note(read)
    await log.write()
    assert await ReadLog(database).of("trq_1") == noted


async def test_a_prompt_leaves_sqlites_files_when_its_stream_ends(tmp_path):
    def holds_the_prompt():
        return any(b"a private question" in file.read_bytes() for file in tmp_path.glob("tailrace.db*"))

    with Store(tmp_path) as store:
        await store.write(lambda connection: create_seat(connection, "web-app"))
        await (backend := SQLBackend(store, lambda: 600)).sweep()
        row = await backend.create(IDENTITY, "node-1", b"a private question")
        assert holds_the_prompt()
        await backend.append([event(row, 1, "complete")])
        await backend.sweep()
        assert not holds_the_prompt()


async def test_valkey_keeps_no_digest_of_an_expired_streams_prompt(valkey, server):
    async with on_valkey(valkey) as (node, backend):
        row = await backend.create(IDENTITY, "node-1", b"request")
        await backend.append([event(row, 1, "complete")])
        await backend.sweep()
        assert b"a-body-digest" not in b"".join(server.hvals(f"{node.prefix}stream:{row.id}"))
        assert ((first := await backend.find_repeated(IDENTITY)).id, first.seat_id, first.body_digest) == (
            row.id,
            1,
            None,
        )


async def test_valkey_counts_an_earlier_releases_streams_and_is_not_misled_by_its_sweeps(valkey, server):
    async with on_valkey(valkey) as (node, expiring):
        keeping = ValkeyBackend(node, lambda: 600)
        server.zadd(f"{node.prefix}ended", {"trq_old 500": server.time()[0]})
        server.set(f"{node.prefix}ended_size", 500)
        await keeping.append([last := event(await keeping.create(IDENTITY, "node-1", b"request"), 1, "complete")])
        assert await keeping.sweep() == {UNKNOWN_SEAT: 500, 1: len(last.events)}
        server.zrem(f"{node.prefix}ended", f"{IDENTITY.id} {len(last.events)}")
        server.decrby(f"{node.prefix}ended_size", len(last.events))
        assert await expiring.sweep() == {}


async def test_a_valkey_that_running_streams_have_filled_takes_their_endings_and_has_room_again(valkey, server):
    async with on_valkey(valkey) as (_, backend):
        limit = server.info("memory")["used_memory"] + 10_000_000
        row = await backend.create(IDENTITY, "node-1", bytes(20_000_000))
        server.config_set("maxmemory", limit)
        try:
            with pytest.raises(StoreError, match="maxmemory"):
                await backend.append([event(row, 1)])
            assert await backend.append([event(row, 1), event(row, 2, "interrupted")]) == set()
            await until(lambda: server.info("memory")["used_memory"] < limit)
            assert await backend.create(StreamIdentity("trq_2", 1, *[None] * 4), "node-1", b"request")
        finally:
            server.config_set("maxmemory", 0)


async def test_valkey_joins_a_large_requests_pieces_and_keeps_none_of_a_repeat(valkey, server):
    request = random.Random(1).randbytes(2 * PIECE_SIZE + 1)
    async with on_valkey(valkey) as (node, backend):
        row = await backend.create(IDENTITY, "node-1", request)
        assert (await backend.create(replace(IDENTITY, id="trq_repeat"), "node-1", request)).id == row.id
        assert [server.ttl(name) for name in server.keys(f"{node.prefix}request:*")] == [-1]
        assert server.memory_usage(f"{node.prefix}request:{row.id}") < 1.3 * len(request)
        assert (await backend.take_over(row.id, "node-1", "node-2"))[1] == request


async def test_pieces_that_no_claim_follows_expire_and_a_later_piece_does_not_take_their_place(valkey, server):
    async with on_valkey(valkey) as (node, backend):
        await node.call("streams", "add_piece", IDENTITY.id, 11, 0, b"first")
        name = f"{node.prefix}request:{IDENTITY.id}"
        assert 0 < server.ttl(name) <= 30
        server.delete(name)
        with pytest.raises(StoreError, match="earlier pieces of a request are lost"):
            await node.call("streams", "add_piece", IDENTITY.id, 11, 5, b"second")
        with pytest.raises(StoreError, match="earlier pieces of a request are lost"):
            await backend.create(IDENTITY, "node-1", b"")
        assert (server.exists(name), await backend.find(IDENTITY.id)) == (0, None)


async def test_a_request_that_fills_valkey_is_refused_and_gives_its_room_back(valkey, server):
    async with on_valkey(valkey) as (node, backend):
        running = await backend.create(IDENTITY, "node-1", b"request")
        server.config_set("maxmemory", server.info("memory")["used_memory"] + 10_000_000)
        try:
            with pytest.raises(StoreError, match="maxmemory"):
                await backend.create(StreamIdentity("trq_2", 1, *[None] * 4), "node-1", bytes(20_000_000))
            assert not server.exists(f"{node.prefix}request:trq_2")
        finally:
            server.config_set("maxmemory", 0)
        assert (await backend.take_over(running.id, "node-1", "node-2"))[1] == b"request"


async def test_a_crowd_of_returning_readers_holds_up_neither_the_lease_nor_new_events(valkey):
    async with on_valkey(valkey) as (node, backend):
        row = await backend.create(IDENTITY, "node-1", b"request")
        crowd = [asyncio.create_task(backend.find(row.id)) for _ in range(500)]
        await asyncio.gather(node.call("leases", "renew", "node-1", 60, 0), backend.append([event(row, 1)]))
        served = sum(reader.done() for reader in crowd)
        await asyncio.gather(*crowd)
        assert served < 250


async def test_a_node_leaves_a_primary_that_has_become_a_replica(valkey, server):
    def connections():
        return {one["id"] for one in server.client_list() if one["cmd"].startswith(("evalsha", "script"))}

    async with on_valkey(valkey) as (_, backend):
        for_the_lease = connections()
        await backend.find(IDENTITY.id)
        before = connections() - for_the_lease
        with refusing_port() as port:
            server.replicaof("127.0.0.1", port)
            try:
                with pytest.raises(StoreError, match="read only"):
                    await backend.create(IDENTITY, "node-1", b"request")
            finally:
                server.replicaof("NO", "ONE")
        # Only a new connection looks the primary's name up again.
        await until(lambda: before and not before & connections())
        assert await backend.create(IDENTITY, "node-1", b"request")


async def test_a_stream_begun_just_after_valkey_forgot_the_leases_is_no_orphan(valkey, server):
    async with on_valkey(valkey) as (node, backend):
        server.delete(f"{node.prefix}nodes")
        await backend.create(IDENTITY, "node-1", b"request")
        assert await node.dead_among(await backend.producers()) == set()


@pytest.mark.parametrize("loss", ["its last events", "all its events"])
async def test_a_stream_of_which_valkey_lost_a_part_is_deleted_whole(valkey, server, loss):
    async with on_valkey(valkey) as (node, backend):
        row = await backend.create(IDENTITY, "node-1", b"request")
        await backend.append([event(row, 1)])
        if loss == "all its events":
            server.delete(f"{node.prefix}events:{row.id}")
        else:
            server.hset(f"{node.prefix}stream:{row.id}", "last_id", 0)
        assert await backend.append([event(row, 2)]) == {row.id}
        assert await backend.producers() == set()
        assert server.keys(f"{node.prefix}*") == [f"{node.prefix}nodes".encode()]


@pytest.mark.parametrize("kind", ["valkey", "postgresql"])
async def test_a_store_that_was_frozen_takes_no_node_for_dead(request, database, kind):
    async def add_a_silent_node(lease):
        if kind == "valkey":
            await leases.call("leases", "renew", "node-2", lease, 0)
        else:
            add = f"INSERT INTO nodes VALUES ('node-2', timezone('UTC', now()) + interval '{lease} s')"
            add += " ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at"
            await database.write(lambda connection: connection.exec_driver_sql(add))

    async def wait_for_its_eviction():
        while not await leases.dead_among(["node-2"]):
            pass

    async def freeze_past_its_lease():
        """Return None if this machine was so slow that the lease had run out before the freeze."""
        added_at = monotonic()
        await add_a_silent_node(timeout)
        with frozen(store.process):
            frozen_at = monotonic()
            await until(lambda: monotonic() > frozen_at + timeout)
            return monotonic() if frozen_at < added_at + timeout else None

    store, timeout = request.getfixturevalue(kind), 0.4
    node = Valkey(RedisURL(store.url), "still", "node-1", timeout) if kind == "valkey" else None
    async with node or leases_in(database, "node-1", timeout) as leases:
        await add_a_silent_node(0)
        await wait_for_its_eviction()
        while not (thawed_at := await freeze_past_its_lease()):
            pass
        await wait_for_its_eviction()
        assert monotonic() - thawed_at >= timeout / 2
