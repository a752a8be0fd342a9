"""What a gateway deletes by itself, on both databases."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import redis
import sqlalchemy as sa

from tailrace.config.values import DatabaseURL
from tailrace.gateway.accounts.limits import alerts as alert_rows
from tailrace.gateway.admin.maintenance import retention
from tailrace.gateway.ledger.totals import add_to_totals, take_out_of_totals
from tailrace.gateway.settings.load import settings_from
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.tables import alerts, audit, pruning_claim, prunings, requests, streams
from tailrace.problems import BadInput
from tailrace.simulator import Reply
from tests.gateway.store.test_store import migrate
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.cluster import nodes
from tests.support.gateway.history import insert, keys_in, made_up
from tests.support.gateway.process import json_from_command
from tests.support.gateway.resumable import finished, numbered, read, started
from tests.support.programs import wait_until


def ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def column(store, which):
    with store.reading() as connection:
        return sorted(connection.scalars(sa.select(which)))


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def pair(request, tmp_path_factory, shared_simulator):
    """Two nodes, on a database that had a stream with the last number of 32 bits before it was migrated."""
    folder = tmp_path_factory.mktemp("retention")
    (config := folder / "tailrace.toml").write_text("# Nothing yet")
    where = {"database_url": request.getfixturevalue("postgresql").new_database()} if request.param != "sqlite" else {}
    store = Store(folder / "data", *map(DatabaseURL, where.values()))
    with store.database.opening(), store.migrating() as connection:
        migrate(connection, "0013")
        run = connection.exec_driver_sql
        run("INSERT INTO seats (name, folded_name, created_at) VALUES ('old', 'old', '2026-01-01 00:00:00')")
        run(
            "INSERT INTO streams (number, id, seat_id, outcome, last_id, size, ended_at, deleted_at)"
            f" VALUES ({2**31 - 1}, 'trq_old', 1, 'complete', 0, 0, '2020-01-01 00:00:00', '2020-01-01 00:00:00')"
        )
        if where:
            run(f"SELECT setval('streams_number_seq', {2**31 - 1})")
    with store, nodes(folder, shared_simulator.url, config=config, **where) as both:
        yield SimpleNamespace(nodes=both, admin=Admin(both[0]), store=store, config=config)


def test_streams_are_numbered_past_32_bits(pair, upstream):
    upstream.queue(Reply(body=HELLO))
    stream_id = finished(pair.nodes[0]).record["id"]
    assert read(pair.nodes[1], stream_id).content == numbered(HELLO)
    assert column(pair.store, streams.c.number)[-1] >= 2**31


def test_a_stream_is_expired_for_a_week_and_then_unknown_and_its_number_is_never_used_again(pair):
    gateway, days = pair.nodes[0], (7.1, 6.9, 30)
    ids = [finished(gateway).record["id"] for _ in days]
    for stream_id, age in zip(ids, days, strict=True):
        wait_until(lambda stream_id=stream_id: read(gateway, stream_id).status_code == 200)
        with pair.store.writing() as connection:
            connection.execute(sa.text("DELETE FROM batches"))
            connection.execute(
                streams.update().where(streams.c.id == stream_id).values(ended_at=ago(age), deleted_at=ago(age))
            )
    highest = column(pair.store, streams.c.number)[-1]
    asyncio.run(retention.delete_old_rows(pair.store))
    assert [read(gateway, stream_id).status_code for stream_id in ids] == [404, 410, 410]
    finished(gateway)
    asyncio.run(retention.delete_old_rows(pair.store))
    assert (read(gateway, ids[-1]).status_code, column(pair.store, streams.c.number)[-1]) == (404, highest + 1)


def test_a_stream_that_valkey_evicts_while_its_node_is_dead_leaves_no_key(tmp_path, upstream, valkey):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with nodes(tmp_path, upstream.url, redis_url=valkey.url, lease_timeout=600) as (dying, _):
        with started(dying) as live:
            live.read_until(b"Hello, ")
            dying.process.kill()
            dying.process.wait(30)
        with redis.Redis.from_url(valkey.url) as client:
            (stream,) = client.keys(f"*stream:{live.id}")
            # The leases go in the same step, so that the other node cannot take the stream over first.
            assert client.delete(stream, stream.decode().replace(f"stream:{live.id}", "nodes")) == 2
            wait_until(lambda: not client.keys(f"*{live.id}"))


def test_a_gateway_deletes_alerts_after_90_days(tmp_path, upstream):
    with Store(tmp_path / "data") as store:
        with store.writing() as connection:
            for name, age in {"kept": 89, **{f"old {number}": 91 for number in range(150)}}.items():
                alert_rows.store(connection, {"id": name, "text": ""}, deliver=False)
                dated = alerts.c.id == name, alerts.c.created_at > ago(1)
                connection.execute(alerts.update().where(*dated).values(created_at=ago(age)))
        with nodes(tmp_path, upstream.url, count=1):
            wait_until(lambda: column(store, alerts.c.id) == ["kept"])


def test_a_reload_starts_one_pruning_for_all_nodes_and_no_report_changes(pair, upstream):
    admin, seat, days = pair.admin, pair.admin.seat(budget_usd="100"), (40, 12, 8, 7, 0)
    upstream.queue(*(costing(f"{number}.25") for number in range(len(days))))
    ids = [seat.ask().record["id"] for _ in days]
    with pair.store.writing() as connection:
        take_out_of_totals(connection, ids)
        for request_id, age in zip(ids, days, strict=True):
            connection.execute(requests.update().where(requests.c.id == request_id).values(created_at=ago(age)))
        add_to_totals(connection)

    def reports():
        explained = admin.get("explain", seat=seat.name, since=f"{ago(20):%F}", until=f"{ago(1):%F}")
        return (
            [admin.all("usage", by=by, seat=seat.name) for by in ("key", "model", "day", "upstream", "session")],
            [admin.get("statement", month=f"{ago(age):%Y-%m}", format="json") for age in (40, 12)],
            explained["causes"],
            seat.usage("spent_usd"),
        )

    before = reports()
    assert all(before)
    pair.config.write_text("record_retention = '7 days'")
    for node in pair.nodes:
        assert node.http.post("/tailrace/admin/reload", headers=admin.headers).json()["changed"] == ["record_retention"]
    (said,) = wait_until(lambda: [line for node in pair.nodes for line in node.log.splitlines() if "deleted" in line])
    assert said == f"record_retention deleted 3 records from before {ago(7):%F}."
    assert ([record["id"] for record in admin.all("requests", seat=seat.name)], reports()) == (ids[:2:-1], before)
    assert [entry["actor"] for entry in admin.all("audit", action="ledger.prune")] == ["record_retention"]


@pytest.fixture
def ledger(tmp_path):
    """It has 250 records from 50 days ago, and makes the jobs of nodes that share one set of settings."""
    json_from_command("keys", "create", "--seat", "a", data_dir=tmp_path)
    with Store(tmp_path) as store, closing(sqlite3.connect(tmp_path / "tailrace.db")) as database:
        insert(database, made_up(250, keys_in(database), ago(50), 1))
        with store.writing() as connection:
            add_to_totals(connection)
        now, old_records = SimpleNamespace(), SimpleNamespace(are_filled=True)

        def step(job, record_retention="30d", **more):
            """Return the number of records that are left."""
            now.settings = settings_from({"record_retention": record_retention, **more}, "test")
            asyncio.run(job.prune_some())
            return len(column(store, requests.c.id))

        jobs = [retention.RecordRetention(store, SimpleNamespace(now=now), old_records, print) for _ in range(2)]
        yield SimpleNamespace(store=store, jobs=jobs, step=step, old_records=old_records)


def test_one_node_prunes_in_small_steps_and_another_goes_on_if_it_dies(ledger):
    first, second = ledger.jobs
    assert [ledger.step(first), ledger.step(second)] == [150, 150]
    with ledger.store.writing() as connection:
        connection.execute(pruning_claim.update().values(held_until=ago(0)))
    assert [ledger.step(job) for job in (second, first, second, second, first)] == [50, 50, 0, 0, 0]
    assert column(ledger.store, audit.c.action).count("ledger.prune") == 1
    assert column(ledger.store, pruning_claim.c.held_until) == [None]


@pytest.mark.parametrize(
    "change", [{"record_retention": "off"}, {"record_retention": "1y"}, {"stream_retention": "60d"}]
)
def test_a_reload_that_keeps_more_stops_a_pruning_at_once(ledger, change):
    job = ledger.jobs[0]
    assert [ledger.step(job), ledger.step(job, **change), ledger.step(job, "20d")] == [150, 150, 50]
    assert len(column(ledger.store, prunings.c.before)) == 1


def test_pruning_waits_for_an_upgrade_and_goes_on_after_an_error(ledger):
    job, ledger.old_records.are_filled = ledger.jobs[0], False
    assert ledger.step(job) == 250
    ledger.old_records.are_filled = True
    with ledger.store.writing() as connection:
        connection.exec_driver_sql(
            "CREATE TRIGGER fails BEFORE DELETE ON requests BEGIN SELECT RAISE(ABORT, 'no'); END"
        )
    with pytest.raises(StoreError):
        ledger.step(job)
    with ledger.store.writing() as connection:
        connection.exec_driver_sql("DROP TRIGGER fails")
    assert ledger.step(job) == 150


@pytest.mark.parametrize(
    ("typed", "days"),
    [("90d", 90), (" 90\N{NO-BREAK SPACE}Days ", 90), ("1w", 7), ("13mo", 390), ("7 years", 2555), ("1.5y", 547.5)]
    + [(off, None) for off in ("off", False, "Forever")],
)
def test_a_retention_is_read_as_people_write_it(typed, days):
    assert settings_from({"record_retention": typed}, "file").record_retention == (days and days * 86400)


@pytest.mark.parametrize(
    ("says", "values"),
    {
        "with its unit": [90, "90", 0, 7776000, True, "", "none", "never", "null", "90d ago", "-9d", "1,095d", ["9d"]],
        "minutes or months": ["6m", "6M"],
        "from 7 days": ["0d", "90s", "6d", "101y"],
        "thousands": ["10.950d"],
    }.items(),
)
def test_a_retention_that_is_unclear_or_short_is_refused(says, values):
    for typed in values:
        with pytest.raises(BadInput, match=f"record_retention.*{says}"):
            settings_from({"record_retention": typed}, "file")
