"""A long queue for a store is not an outage. `benchmarks/reconnects.py` has the crowd at its full size."""

import asyncio
import secrets
import sys
import time

import psycopg
import sqlalchemy as sa

from tailrace.config.values import DatabaseURL, RedisURL
from tailrace.gateway.store import valkey as valkey_client
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.simulator import Reply
from tests.support.frames import HELLO
from tests.support.gateway.cluster import nodes
from tests.support.gateway.crowd import reconnect, start_streams
from tests.support.programs import frozen

READERS = 100
# A store's time to answer. Each queue takes longer than this, and a busy machine's pauses do not.
TIMEOUT = 3
# Looking up the crowd then takes twice `lease_timeout`, as it does for thousands on a busy machine.
WITH_SLOW_LOOKUPS = f"""
import time
from tailrace.cli import main
from tailrace.gateway.accounts import authenticator

def slowly(*arguments, look_up=authenticator._principal_of):
    time.sleep({2 * TIMEOUT / READERS})
    return look_up(*arguments)

authenticator._principal_of = slowly
main()
"""


def test_readers_that_reconnect_at_once_are_all_served(tmp_path, upstream):
    upstream.queue(*[Reply(body=HELLO, fault="stall@3")] * 2)
    command = [sys.executable, "-c", WITH_SLOW_LOOKUPS]
    with nodes(tmp_path, upstream.url, command=command, lease_timeout=TIMEOUT) as (producer, other):
        crowd = asyncio.run(start_streams(producer, 2, READERS))
        assert asyncio.run(reconnect(other, crowd, upstream.release)) == {(200, HELLO): READERS}


def test_a_wait_behind_other_reads_does_not_count_against_postgresql(tmp_path, postgresql):
    async def read_all(*calls):
        reads = [store.read(lambda connection, call=call: connection.scalar(call)) for call in calls]
        return [type(one) for one in await asyncio.gather(*reads, return_exceptions=True)].count(StoreError)

    with Store(tmp_path, DatabaseURL(url := postgresql.new_database())) as store, psycopg.connect(url) as other:
        store.database.timeout = TIMEOUT
        assert asyncio.run(read_all(*[sa.func.pg_sleep(TIMEOUT / 40)] * 50)) == 0
        other.execute("SELECT pg_advisory_xact_lock(1)")
        assert asyncio.run(read_all(sa.func.pg_advisory_xact_lock(1), sa.func.now(), sa.func.now())) == 3


def test_a_wait_behind_other_calls_does_not_count_against_valkey_but_a_silence_fails_them_all(valkey, monkeypatch):
    async def run():
        async with valkey_client.Valkey(RedisURL(valkey.url), secrets.token_hex(4), "node-1", 60.0) as node:

            async def call():
                await node.call("leases", "living")
                time.sleep(TIMEOUT / 240)  # noqa: ASYNC251

            await asyncio.gather(*(call() for _ in range(300)))
            with frozen(valkey.process):
                # If each had its own time to wait, these would outlast the test's time limit.
                return await asyncio.gather(*(call() for _ in range(1000)), return_exceptions=True)

    monkeypatch.setattr(valkey_client, "_SECONDS", TIMEOUT)
    assert {isinstance(one, StoreError) for one in asyncio.run(run())} == {True}
