"""The size of each table's rows on SQLite after a year, and the CPU time of one step of `record_retention`.

Run from the project's root: python -m benchmarks.ledger_size
"""

import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from tailrace.gateway.admin.maintenance.pruning import Pruned, pruning_steps
from tailrace.gateway.admin.maintenance.retention import ROWS_AT_ONCE
from tailrace.gateway.ledger.totals import add_to_totals
from tailrace.gateway.store.database import Store
from tailrace.simulator import Simulator
from tests.support.gateway.admin import Admin
from tests.support.gateway.history import attributed, insert, keys_in, made_up, priced
from tests.support.gateway.process import Gateway

RECORDS, SEATS, END_USERS_OF_A_SEAT, DAYS = 36_500, 5, 100, 365
SIZES = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1 ORDER BY 2 DESC"


def main():
    with tempfile.TemporaryDirectory() as folder:
        with Simulator() as upstream, Gateway(Path(folder), upstream.url) as gateway:
            admin = Admin(gateway)
            *_, seat = (admin.seat() for _ in range(SEATS))
            (attempt,) = seat.ask().record["attempts"]
        with Store(gateway.database.parent) as store, closing(sqlite3.connect(gateway.database)) as database:
            rows = made_up(RECORDS, keys_in(database), datetime.now(UTC) - timedelta(days=DAYS), DAYS)
            insert(database, attributed(priced(rows, attempt), END_USERS_OF_A_SEAT, [None]))
            with store.writing() as connection:
                while add_to_totals(connection):
                    pass
            for table, size in database.execute(SIZES).fetchall():
                if (count := database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]) > 1000:
                    print(f"{table}: {count:,} rows of {size / count:,.0f} bytes, {size / 2**20:.1f} MB")
            times = [time.process_time()]
            times += (time.process_time() for _ in pruning_steps(store, Pruned(datetime.now(UTC)), ROWS_AT_ONCE))
            steps = [(end - start) * 1000 for start, end in pairwise(times)]
            print(f"{len(steps)} steps: {statistics.median(steps):.1f} ms of CPU each, {max(steps):.1f} at most")


if __name__ == "__main__":
    main()
