import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tailrace.store.database import Store
from tailrace.store.tables import metadata
from tests.support.programs import run_tailrace


def test_the_migrations_make_the_tables_that_the_code_uses(tmp_path):
    with Store(tmp_path) as store, store.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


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
