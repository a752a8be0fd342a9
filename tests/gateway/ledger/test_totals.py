"""Reports over any period equal the sum of their records, wherever those have got to."""

import json
import random
import sqlite3
from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from filelock import FileLock

from tests.support import forks
from tests.support.gateway.admin import Admin
from tests.support.gateway.history import COSTS, COUNTS, insert, keys_in, made_up, tailrace_at
from tests.support.gateway.process import Gateway
from tests.support.isolation import environment
from tests.support.programs import wait_until

START, DAYS, RECORDS = datetime(2025, 2, 25, tzinfo=UTC), 10, 2500
# Its week began the year before.
FRIDAY = datetime(2026, 1, 2, tzinfo=UTC)
GROUPS = {
    "seat": lambda row: f"seat {row['seat_id']}",
    "key": lambda row: row["key_id"],
    "model": lambda row: row["model"],
    "day": lambda row: row["created_at"][:10],
    "session": lambda row: (row["session_id"], f"seat {row['seat_id']}"),
}


def at_noon(day):
    return tailrace_at(day.replace(hour=12).timestamp())


def summed(rows):
    sums = {name: sum(Decimal(row[name]) for row in rows) for name in COSTS + COUNTS}
    waits = [row["first_token_ms"] for row in rows if row["first_token_ms"] is not None]
    prompt = sum(sums[name] for name in COUNTS) - sums["output_tokens"]
    return sums | {
        "requests": len(rows),
        **{outcome: sum(row["outcome"] == outcome for row in rows) for outcome in ("recovered", "failed")},
        "estimated": sum(row["estimated"] for row in rows),
        "mean_first_token_ms": round(sum(waits) / len(waits)) if waits else None,
        "cache_hit_rate": round(int(sums["cache_read_input_tokens"]) / int(prompt), 4),
    }


def expected(rows, by, since=START, until=START + timedelta(days=DAYS)):
    groups = defaultdict(list)
    for row in rows:
        if since <= datetime.fromisoformat(row["created_at"] + "Z") < until:
            groups[GROUPS[by](row)].append(row)
    return {group: summed(members) for group, members in groups.items()}


def reported(rows, by):
    found = {}
    for row in rows:
        figures = {
            name: value for name, value in row.items() if name not in (by, "seat", "key_name", "refused", "unpriced")
        }
        group = (row[by], row["seat"]) if by == "session" else row[by]
        assert group not in found
        found[group] = figures | {name: Decimal(row[name]) for name in COSTS}
    return found


@pytest.fixture(scope="module")
def history(tmp_path_factory, shared_simulator):
    """The first records are in the totals. The last seem to be running on a live gateway, and so are not."""
    with (
        Gateway(tmp_path_factory.mktemp("history"), shared_simulator.url, command=at_noon(FRIDAY)) as gateway,
        FileLock(gateway.database.parent / "node-1.lock"),
    ):
        admin = Admin(gateway)
        for seat in ("seat 1", "seat 2", "seat 2", "seat 3"):
            admin.call("POST", "keys", {"seat": seat})
        with closing(sqlite3.connect(gateway.database)) as database:
            rows = list(made_up(RECORDS, keys_in(database), START, DAYS))
            insert(database, (row | {"running_on": None if index % 7 else "node-1"} for index, row in enumerate(rows)))
            untotalled = "SELECT count(*) FROM requests WHERE NOT totalled"
            wait_until(lambda: database.execute(untotalled).fetchone() == (len(rows[::7]),))
        yield admin, rows


@pytest.mark.parametrize("by", GROUPS)
def test_any_period_adds_up_across_pages(history, by):
    admin, rows = history
    chance = random.Random(by)
    assert reported(admin.all("usage", by=by, limit=3), by) == expected(rows, by)
    for _ in range(12):
        hours = sorted(chance.sample(range(-24, 24 * DAYS + 24, chance.choice([1, 12, 24])), 2))
        since, until = (START + timedelta(hours=hour) for hour in hours)
        until = chance.choice([until, until, since + timedelta(hours=5), since + timedelta(hours=30)])
        found = admin.all("usage", by=by, since=since.isoformat(), until=until.isoformat())
        assert reported(found, by) == expected(rows, by, since, until)


@pytest.mark.parametrize(
    ("query", "days"),
    [
        ({"since": "2025-03"}, range(4, 10)),
        ({"until": "2025-02"}, range(4)),
        ({"since": "2025/3/2", "until": "2025-03-02"}, [5]),
        ({"since": "2025-03-02 09:00+09:00", "until": "2025-03-04 00:00 UTC"}, [5, 6]),
        ({"until": "2025-W09"}, range(6)),
        ({"since": "2025-03-05 9:30", "until": "now"}, [8, 9]),
        ({"since": "0001-01-01", "until": "2025-02-26+12:00"}, [0, 1]),
        ({"since": "2025-03-06T09:00:00 09:00"}, [9]),
    ],
)
def test_a_day_or_a_month_is_included_at_either_end(history, query, days):
    found = history[0].all("usage", by="day", **query)
    assert [row["day"] for row in found] == [f"{START + timedelta(days=day):%Y-%m-%d}" for day in days]


def test_a_named_period_and_an_age_are_counted_from_now(history):
    def period(words):
        report = history[0].get("usage", since=words, until=words)
        return [report[end].removesuffix("T00:00:00Z") for end in ("since", "until")]

    assert [period("Yesterday"), period("today")] == [["2026-01-01", "2026-01-02"], ["2026-01-02", "2026-01-03"]]
    assert [period("last month"), period("this week")] == [["2025-12-01", "2026-01-01"], ["2025-12-29", "2026-01-05"]]
    assert history[0].get("usage", since="2 months")["since"].startswith("2025-11-03T12:")


def test_one_seats_report_and_records_hold_nothing_of_the_others(history):
    admin, rows = history
    own = [row for row in rows if row["seat_id"] == 2]
    assert reported(admin.all("usage", by="model", seat="SEAT 2"), "model") == expected(own, "model")
    assert [record["id"] for record in admin.all("requests", seat="seat 2", limit=250)] == [row["id"] for row in own][
        ::-1
    ]


def test_pruning_changes_no_total_and_no_budget(tmp_path):
    def run(*arguments):
        return forks.run([*at_noon(today), *arguments], cwd=tmp_path, env=environment(tmp_path))

    # The month that a budget counts begins among the days that are pruned.
    start, today = START, START + timedelta(days=DAYS)
    run("keys", "create", "--seat", "seat 1")
    with closing(sqlite3.connect(next(tmp_path.rglob("tailrace.db")))) as database:
        insert(database, rows := list(made_up(RECORDS, keys_in(database), start, DAYS)))
    seats = run("seats", "list", "--json").stdout
    assert "that were deleted: 2,250." in run("prune", "--before", "1d").stderr
    assert [record["id"] for record in json.loads(run("requests", "--json").stdout)] == [
        row["id"] for row in rows[:2249:-1]
    ]
    assert run("seats", "list", "--json").stdout == seats
    for by in ("model", "session"):
        assert reported(json.loads(run("usage", "--by", by, "--json").stdout), by) == expected(rows, by, start, today)
    noon = run("usage", "--json", "--since", f"{start + timedelta(days=2):%Y-%m-%d} 12:00")
    assert reported(json.loads(noon.stdout), "seat") == expected(rows, "seat", start + timedelta(days=2), today)
    assert "all of that day is counted" in noon.stderr
