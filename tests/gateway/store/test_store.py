import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from tailrace.config.values import DatabaseURL
from tailrace.gateway.ledger.totals import add_to_totals
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.tables import metadata
from tests.support.gateway.history import insert, keys_in, made_up
from tests.support.gateway.process import json_from_command
from tests.support.programs import run_tailrace


def migrate(connection, revision):
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tailrace.gateway.store:migrations")
    command.upgrade(config, revision)


def shape_of(connection):
    """All that tells two databases apart, but for the order of their columns and their random ids."""

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(part) for name, part in value.items()}
        is_unordered = isinstance(value, list) and dict in map(type, value)
        return sorted(map(plain, value), key=str) if is_unordered else str(value)

    tables = sa.inspect(connection)
    parts = "columns", "pk_constraint", "foreign_keys", "indexes", "unique_constraints", "table_options"
    shape = {}
    for name in tables.get_table_names():
        shape |= {(name, part): plain(getattr(tables, f"get_{part}")(name)) for part in parts}
        shape[name, "rows"] = [list(map(len, row)) for row in connection.exec_driver_sql(f"SELECT * FROM {name}")]
    return shape


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_migrations_make_the_same_tables_as_a_new_database_has(tmp_path, request, kind):
    def new_store(name):
        is_file = kind == "sqlite"
        return Store(tmp_path / name, None if is_file else DatabaseURL(request.getfixturevalue(kind).new_database()))

    old = new_store("old")
    with old.database.opening(), old.migrating() as connection:
        migrate(connection, "0001")
    with old, old.reading() as migrated, new_store("new") as new, new.reading() as created:
        assert compare_metadata(MigrationContext.configure(migrated), metadata) == []
        assert shape_of(migrated) == shape_of(created)


def test_a_budget_from_before_the_rules_stays_loose_and_any_later_one_is_strict(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path / 'tailrace.db'}")
    with engine.begin() as connection:
        migrate(connection, "0013")
        connection.exec_driver_sql(
            "INSERT INTO seats (name, folded_name, created_at, budget_usd) VALUES (?1, ?1, '2026-01-01 00:00:00', ?2)",
            [("had", "25"), ("had not", None)],
        )
    engine.dispose()
    for name in ("had", "had not"):
        run_tailrace("seats", "set", name, "--budget", "50", "--data-dir", tmp_path, home=tmp_path)
    listed = json_from_command("seats", "list", data_dir=tmp_path)
    assert [(seat["budget_usd"], seat["budget_rule"]) for seat in listed] == [("50", "loose"), ("50", "strict")]


def test_only_its_owner_can_enter_a_new_data_folder(tmp_path):
    with Store(tmp_path / "data/demo"):
        assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("data", "data/demo")] == [0o700] * 2


def test_a_database_from_a_newer_version_is_refused_and_left_alone(tmp_path):
    run_tailrace("keys", "create", "--seat", "a", "--data-dir", tmp_path, home=tmp_path)
    with closing(sqlite3.connect(tmp_path / "tailrace.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    before = (tmp_path / "tailrace.db").read_bytes()
    done = run_tailrace("keys", "list", "--data-dir", tmp_path, home=tmp_path)
    assert (done.returncode, "written by a newer version of Tailrace" in done.stderr) == (1, True)
    assert (tmp_path / "tailrace.db").read_bytes() == before


@pytest.mark.parametrize(("folder", "says"), [(".", "file is not a database"), ("tailrace.db", "it is a file")])
def test_a_file_that_is_not_ours_is_refused_in_one_line_and_left_alone(tmp_path, folder, says):
    (tmp_path / "tailrace.db").write_text("notes " * 100)
    done = run_tailrace("usage", "--data-dir", folder, home=tmp_path)
    assert (done.returncode, done.stderr.count("\n"), says in done.stderr) == (1, 1, True)
    assert (tmp_path / "tailrace.db").read_text() == "notes " * 100


@pytest.mark.parametrize("revision", ["0001", "0002", "0003", "0004", "0005", "0006"])
def test_a_database_of_an_earlier_revision_opens_whole(tmp_path, revision):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/tailrace.db")
    usage = {"input_tokens": 12, "output_tokens": 5, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    attempt = {"upstream": "a", "request_id": None, "status": 200, "ending": "complete", "usage": usage}
    attempt |= {"estimated": False, "reported_usage": None}
    with engine.begin() as connection:
        migrate(connection, revision)
        run = connection.exec_driver_sql
        run("INSERT INTO seats (id, name, folded_name, created_at) VALUES (1, 'Web', 'web', '2026-12-01 00:00:00')")
        run("INSERT INTO keys (id, seat_id, digest, hint, created_at) VALUES ('key_1', 1, 'd', 'h', '2026-12-01')")
        run(
            "INSERT INTO requests (id, created_at, seat_id, key_id, outcome, repairs, approximate, estimated, attempts)"
            " VALUES ('trq_1', '2026-12-01 00:00:00', 1, 'key_1', 'complete', '[]', 0, 0, ?)",
            (json.dumps([attempt]),),
        )
    engine.dispose()
    (key,), (record,), (seat,), (totals,) = (
        json_from_command(*words, data_dir=tmp_path)
        for words in (["keys", "list"], ["requests"], ["seats", "list"], ["usage"])
    )
    defaults = {"method": "first", "error": None, "message_id": None, "voids_thinking": False, "rewinds_to": None}
    defaults["continuation_refused"] = False
    defaults |= dict.fromkeys(["retry_after", "withheld_error", "give_up_reason"])
    no_cost = {
        "model": None,
        "cost_usd": None,
        "cost_lines": [],
        "dropped_betas": [],
        "dropped_fields": [],
        "timing": None,
    }
    assert (key["seat"], key["recovery"], key["forbidden_recovery"]) == ("Web", None, [])
    assert (record["recovery"], record["attempts"]) == (None, [attempt | defaults | no_cost])
    assert (key["void_thinking"], key["user_turn"], key["decline_threads"]) == (None, None, None)
    assert (key["resumable"], record["resumable"]) == ("on-request", False)
    assert (key["name"], key["expires_at"], seat["active_keys"]) == (None, None, 1)
    assert (seat["budget_usd"], seat["models"], seat["suspended"]) == (None, None, False)
    assert (record["cost_usd"], totals["cost_usd"], totals["requests"], totals["unpriced"]) == (None, None, 1, 1)
    run_tailrace("prune", "--before", "2026-12-02", "--data-dir", tmp_path, home=tmp_path)
    assert json_from_command("usage", data_dir=tmp_path) == [totals]


def test_totals_from_before_losses_were_counted_get_the_count_that_new_ones_have(tmp_path):
    query = "SELECT coalesce(lost, 0) FROM totals UNION ALL SELECT coalesce(lost, 0) FROM session_totals"
    with Store(tmp_path) as store, closing(sqlite3.connect(tmp_path / "tailrace.db")) as database:
        json_from_command("keys", "create", "--seat", "a", data_dir=tmp_path)
        insert(database, made_up(300, keys_in(database), datetime(2026, 1, 1, tzinfo=UTC), 3, attempts=[{}]))
        with store.writing() as connection:
            add_to_totals(connection)
        counted = database.execute(query).fetchall()
    (old := tmp_path / "old").mkdir()
    with (engine := sa.create_engine(f"sqlite:///{old}/tailrace.db")).begin() as connection:
        migrate(connection, "0005")
    engine.dispose()
    with closing(sqlite3.connect(old / "tailrace.db")) as database:
        database.execute("ATTACH ? AS new", [str(tmp_path / "tailrace.db")])
        for table in ("seats", "keys", "requests", "totals", "session_totals"):
            columns = ", ".join(name for _, name, *_ in database.execute(f"PRAGMA main.table_info({table})"))
            database.execute(f"INSERT INTO main.{table} SELECT {columns} FROM new.{table}")
        database.commit()
    with Store(old), closing(sqlite3.connect(old / "tailrace.db")) as database:
        assert (sorted(database.execute(query)), max(counted) > (1,)) == (sorted(counted), True)
