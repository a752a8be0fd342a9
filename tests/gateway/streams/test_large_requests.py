"""A large request is stored in pieces. It is whole for a takeover, and no piece outlives its use."""

import random
import shutil
from datetime import timedelta

import pytest
import sqlalchemy as sa
import time_machine

from tailrace.config.values import DatabaseURL
from tailrace.gateway.accounts.seats import create_seat
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.streams.backend import PIECE_SIZE, Batch, StreamIdentity
from tailrace.gateway.streams.request_pieces import RequestPieces
from tailrace.gateway.streams.sql_backend import SQLBackend

pytestmark = pytest.mark.anyio
REQUEST = random.Random(1).randbytes(2 * PIECE_SIZE + 1)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    url = DatabaseURL(request.getfixturevalue("postgresql").new_database()) if request.param == "postgresql" else None
    with Store(tmp_path, url) as opened:
        with opened.writing() as connection:
            create_seat(connection, "web-app")
        yield opened


@pytest.fixture
def backend(store):
    return SQLBackend(store, lambda: 600)


def create(backend, name, request=REQUEST, *, seat=1, idempotency_digest=None):
    return backend.create(StreamIdentity(name, seat, None, None, idempotency_digest, None), "node-1", request)


def end(backend, row):
    return backend.append([Batch(row, 0, 1, b"id: 1\ndata: {}\n\n", "complete")])


def pieces_in(store):
    with store.reading() as connection:
        return dict(connection.execute(sa.text("SELECT stream_id, count(*) FROM request_pieces GROUP BY 1")).all())


async def test_a_request_of_any_size_is_whole_however_long_its_stream_has_run(backend):
    sizes = [1, PIECE_SIZE, PIECE_SIZE + 1, 2 * PIECE_SIZE, len(REQUEST)]
    for size in sizes:
        await create(backend, str(size), REQUEST[:size])
    with time_machine.travel(timedelta(days=1)):
        await backend.sweep()
    taken = [(await backend.take_over(str(size), "node-1", "node-2"))[1] == REQUEST[:size] for size in sizes]
    assert taken == [True] * len(sizes)


async def test_pieces_go_with_their_stream_and_new_ones_do_not_wait_for_a_sweep_to_make_room(store, backend):
    await create(backend, "running")
    for name in ("first", "second", "third"):
        await end(backend, await create(backend, name))
    assert pieces_in(store) == {"running": 3, "third": 3}
    await backend.sweep()
    assert pieces_in(store) == {"running": 3}


async def test_a_request_that_starts_no_stream_leaves_no_pieces(store, backend):
    await create(backend, "first", idempotency_digest="once")
    assert (await create(backend, "repeat", idempotency_digest="once")).id == "first"
    await backend.sweep()
    assert pieces_in(store) == {"first": 3}
    with pytest.raises(StoreError, match=r"(?i)foreign key"):
        await create(backend, "failed", seat=2)
    await backend.sweep()
    assert pieces_in(store) == {"first": 3}


async def test_another_nodes_pieces_are_kept_while_it_may_be_writing_them(store, backend):
    await RequestPieces(store).write("unfinished", REQUEST)
    for minutes, left in [(9, {"unfinished": 3}), (11, {})]:
        with time_machine.travel(timedelta(minutes=minutes)):
            await backend.sweep()
        assert pieces_in(store) == left


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_a_request_that_would_fill_sqlites_disk_is_refused_and_small_ones_go_on(store, backend, monkeypatch):
    usage = shutil.disk_usage(store.database.data_dir)._replace(free=32 * 2**20 + len(REQUEST) - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(StoreError, match="the disk is too full for 1,048,577 more bytes"):
        await create(backend, "too large")
    assert [(await create(backend, name, REQUEST[:size])).id for name, size in [("small", 9), ("fits", -1)]] == [
        "small",
        "fits",
    ]
    assert pieces_in(store) == {"fits": 2}


@pytest.mark.parametrize("store", ["postgresql"], indirect=True)
async def test_postgresql_finds_unneeded_pieces_without_reading_every_stream(store, backend):
    def explain(connection, cursor, statement, parameters, *_):
        if "request_pieces" in statement:
            plans.append(str(cursor.execute(f"EXPLAIN {statement}", parameters).fetchall()))

    with store.migrating() as connection:
        connection.exec_driver_sql(
            "INSERT INTO streams (id, seat_id, last_id, size) SELECT n, 1, 0, 0 FROM generate_series(1, 20000) n;"
            "INSERT INTO request_pieces (stream_id, created_at, piece) SELECT id, now(), '' FROM streams LIMIT 1000;"
            "ANALYZE streams, request_pieces"
        )
    plans = []
    sa.event.listen(store.database.engine, "before_cursor_execute", explain)
    await create(backend, "large")
    await backend.sweep()
    assert plans
    assert [plan for plan in plans if "Seq Scan on streams" in plan] == []
