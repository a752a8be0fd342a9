"""The upgrade from the release indexes the ids of the records that are there."""

import json

import pytest
import sqlalchemy as sa

from tailrace.config.values import DatabaseURL
from tailrace.gateway.ledger.reading.lookup import own_ids_for
from tailrace.gateway.store.database import Store
from tests.gateway.store.test_store import migrate

ROWS = """
INSERT INTO seats (id, name, folded_name, created_at) VALUES (1, 'Web', 'web', '2026-12-01 00:00:00');
INSERT INTO keys (id, seat_id, digest, hint, created_at) VALUES ('key_1', 1, 'd', 'h', '2026-12-01 00:00:00')
"""
RECORD = """
INSERT INTO requests (id, created_at, seat_id, key_id, outcome, repairs, approximate, estimated, attempts, totalled)
VALUES (:id, '2026-12-01 00:00:00', 1, 'key_1', 'failed', '[]', false, false, :attempts, :totalled)
"""


def row(number):
    odd = {"request_id": f"req_{number}", "reported_usage": {"x": "\0\ud800"}}
    attempts = [odd, {"request_id": None}, {"request_id": f"req_{number}b"}, odd]
    return {"id": f"trq_{number:05}", "attempts": json.dumps(attempts), "totalled": number != 7}


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_each_attempt_of_an_old_record_is_found(tmp_path, request, kind):
    url = DatabaseURL(request.getfixturevalue("postgresql").new_database()) if kind == "postgresql" else None
    store = Store(tmp_path, url)
    with store.migrating() as connection:
        migrate(connection, "0007")
        for statement in ROWS.split(";"):
            connection.exec_driver_sql(statement)
        connection.execute(sa.text(RECORD), [row(number) for number in range(5002)])
    with store, store.reading() as connection:
        for number in (0, 7, 5000, 5001):
            found = [own_ids_for(connection, theirs) for theirs in (f"req_{number}", f"req_{number}b")]
            assert found == [[f"trq_{number:05}"]] * 2
