"""Seats take turns at the store, so that none waits for all that another has to write."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest

from tailrace.gateway.accounts.seats import create_seat
from tailrace.gateway.capacity.node import Capacity
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.sqlite import engine
from tailrace.gateway.streams.backend import StreamIdentity
from tailrace.gateway.streams.log import StreamLog
from tailrace.gateway.streams.sql_backend import SQLBackend
from tailrace.protocol.message.api_error import APIError
from tests.support.frames import text

pytestmark = pytest.mark.anyio
GREEDY, MODEST, MEGABYTE = 1, 2, 2**20


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Watched(SQLBackend):
    async def append(self, batches):
        self.commits.append(sorted({batch.stream.id for batch in batches}))
        return await super().append(batches)


@asynccontextmanager
async def stream_log(folder, **settings):
    configuration = Current(Configuration(Settings(data_dir=folder, **settings), None, []))
    with Store(folder) as store:
        for name in ("greedy", "modest"):
            await store.write(lambda connection, name=name: create_seat(connection, name))
        backend = Watched(store, lambda: 600)
        backend.commits = []
        async with StreamLog(backend, None, "node-1", configuration, Capacity(configuration).stored_streams) as log:
            yield log


def start(log, name, seat, size=1):
    return asyncio.create_task(log.open(StreamIdentity(name, seat, None, None, None, None), b"x" * size))


@pytest.mark.parametrize(("request_size", "padding"), [(1, MEGABYTE), (MEGABYTE, 0)], ids=["events", "endings"])
async def test_a_commit_holds_little_of_one_seat_and_a_stop_still_stores_it_all(tmp_path, request_size, padding):
    async with stream_log(tmp_path) as log:
        greedy = [await start(log, f"greedy-{number}", GREEDY, request_size) for number in range(3)]
        modest = [await start(log, f"modest-{number}", MODEST) for number in range(2)]
        for stream in greedy + modest:
            log.add(stream, [(None, text("x" * padding if stream in greedy else "Hi"))], "complete")
    assert log.backend.commits == [["greedy-0", "modest-0", "modest-1"], ["greedy-1"], ["greedy-2"]]
    assert {stream.outcome for stream in greedy + modest} == {"complete"}


async def test_a_new_stream_does_not_wait_for_the_whole_of_another_seats_large_request(tmp_path):
    async with stream_log(tmp_path) as log:
        greedy = [start(log, f"greedy-{number}", GREEDY, MEGABYTE) for number in range(3)]
        streams = await asyncio.gather(*greedy, start(log, "modest", MODEST))
    assert [stream.row.number for stream in streams] == [2, 3, 4, 1]


async def test_a_seats_large_requests_do_not_each_wait_for_a_locked_database(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(engine, "SECONDS_FOR_LOCK", 0)
    async with stream_log(tmp_path) as log:
        with closing(sqlite3.connect(tmp_path / "tailrace.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            first, *others = (start(log, f"greedy-{number}", GREEDY, MEGABYTE) for number in range(3))
            await asyncio.wait([first])
        # The lock is gone, so the last of these would succeed if it had a try of its own.
        results = await asyncio.gather(first, *others, return_exceptions=True)
        assert [(type(one), str(one).endswith("database is locked")) for one in results] == [(StoreError, True)] * 3
        assert caplog.messages == [f"cannot store a new resumable stream: {one}" for one in results]
        assert (await start(log, "later", GREEDY, MEGABYTE)).row.id == "later"


async def test_requests_that_come_together_do_not_all_find_the_same_room(tmp_path):
    async with stream_log(tmp_path, max_stored_size=2 * MEGABYTE) as log:
        starting = [start(log, f"greedy-{number}", GREEDY, MEGABYTE) for number in range(4)]
        results = await asyncio.gather(*starting, return_exceptions=True)
    assert [isinstance(result, APIError) for result in results] == [False, False, True, True]
