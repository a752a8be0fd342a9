"""Reports and admission with a million records of the last month, beside the same with none.

Run from the project's root: python -m benchmarks.large_ledger [FOLDER]
In a FOLDER, the records are kept, and a later run uses them again.
"""

import asyncio
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qsl

import aiohttp
import psutil

from tailrace.simulator import Reply, Simulator
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin, Seat
from tests.support.gateway.history import attributed, insert, keys_in, made_up, priced
from tests.support.gateway.process import QUESTION, VERSION, Gateway
from tests.support.programs import wait_until

RECORDS, END_USERS, SEATS, TEAMS, DAYS = 1_000_000, 50_000, 50, 5, 30
REPORT_ROUNDS, ADMISSION_ROUNDS, IN_A_ROW = 3, 10, 100


REPORTS = [
    *(f"usage?by={by}" for by in ("seat", "key", "model", "day", "session", "team", "upstream", "month")),
    *(f"usage?by={by}" for by in ("tag:feature", "team,model", "team,tag:feature,upstream")),
    *(
        f"usage?by={by}&sort={sort}"
        for by in ("end-user", "end-user,seat", "end-user,model")
        for sort in ("name", "cost")
    ),
    "usage?by=end-user&sort=cost&tag=feature=search",
    "usage?by=day,model,tag:feature&end_user=customer-00007-1",
    "usage?by=model&tag=feature=search&team=team-1&upstream=bedrock",
    *(f"requests?{query}" for query in ("sort=cost", "sort=cost&team=team-1", "end_user=customer-00007-1")),
    *(f"requests?{query}" for query in ("tag=feature=unused", "upstream=unused", "sort=cost&tag=feature=search")),
    "usage?by=end-user&format=csv",
]


def with_seats(stack, upstream, folder=None):
    folder = Path(folder or stack.enter_context(tempfile.TemporaryDirectory()))
    folder.mkdir(parents=True, exist_ok=True)
    admin = Admin(stack.enter_context(Gateway(folder, upstream.url)))
    if kept := admin.all("seats"):
        return admin, [Seat(admin, one["name"], admin.call("POST", "keys", {"seat": one["name"]})) for one in kept]
    for number in range(TEAMS):
        admin.call("POST", "teams", {"name": f"team-{number}"})
    return admin, [admin.seat(budget_usd=10**6, concurrency=100, rpm=10**6) for _ in range(SEATS)]


def fill(admin, like):
    """While the gateway is stopped. It adds the records to its totals when it starts again."""
    gateway = admin.gateway
    gateway.__exit__()
    with closing(sqlite3.connect(gateway.database)) as database:
        start = datetime.now(UTC) - timedelta(days=DAYS)
        rows = priced(made_up(RECORDS, keys_in(database), start, DAYS), like["attempts"][0])
        insert(database, attributed(rows, END_USERS // SEATS, range(1, TEAMS + 1)))
        began = time.monotonic()
        gateway.__enter__()
        while database.execute("SELECT 1 FROM requests WHERE totalled = 0 LIMIT 1").fetchone():
            assert time.monotonic() - began < 3600
            time.sleep(1)
    size = gateway.database.stat().st_size / 2**20
    print(f"{RECORDS:,} records take {size:,.0f} MB, and were totalled in {time.monotonic() - began:.0f} s")


def seconds(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def compare_reports(empty, full):
    first = datetime.fromisoformat(full.get("usage", by="day")["data"][0]["day"])
    # It starts and ends late in a day, which is the slowest case.
    period = {
        "since": f"{first + timedelta(days=1, hours=1)}",
        "until": f"{first + timedelta(days=DAYS - 1, hours=23)}",
    }
    process = psutil.Process(full.gateway.process.pid)
    full.gateway.http.timeout = 600
    # A gateway that has just started is still checking the whole database.
    wait_until(lambda: process.cpu_percent(interval=3) < 3, 600)

    def measure(path, query):
        before, elapsed = (
            sum(process.cpu_times()[:2]),
            seconds(lambda: full.send("GET", path, **query).raise_for_status()),
        )
        return elapsed, sum(process.cpu_times()[:2]) - before

    def medians(path, **query):
        rounds = [measure(path, query) for _ in range(REPORT_ROUNDS)]
        return "  ".join(f"{statistics.median(times):.2f}" for times in zip(*rounds, strict=True))

    print("A month's report from the admin API, in seconds and the gateway's CPU seconds: whole days; parts of days")
    for report in REPORTS:
        path, _, query = report.partition("?")
        query = dict(parse_qsl(query))
        print(f"  {report:66} {medians(path, **query)}   {medians(path, **query, **period)}", flush=True)
    print(f"  {'statement':66} {medians('statement', month=f'{first + timedelta(days=DAYS / 2):%Y-%m}')}")
    print("Why spending changed, in the same figures: up to now; up to noon yesterday, which is the slowest")
    noon = datetime.now(UTC).replace(hour=12, minute=0)
    for days in (7, 14, 30):
        for more in ({}, {"team": "team-1"}, {"seat": full.all("seats")[0]["name"]}):
            name = f"explain?since={days}d" + "".join(f"&{field}=…" for field in more)
            late = {"since": f"{noon - timedelta(days=days + 1)}", "until": f"{noon - timedelta(days=1)}"}
            print(f"  {name:66} {medians('explain', since=f'{days}d', **more)}   {medians('explain', **late, **more)}")
    print("A whole command, in seconds: with a million records; with none")
    for words in ("--by seat", "--by end-user", "--by session --format csv", "--by end-user --format csv"):
        command, start_up = (
            statistics.median(seconds(one.gateway.run, "usage", *words.split()) for _ in range(REPORT_ROUNDS))
            for one in (full, empty)
        )
        print(f"  usage {words:30} {command:.2f}  {start_up:.2f}")


async def milliseconds_to_answer(url, keys):
    async with asyncio.timeout(120), aiohttp.ClientSession(headers=VERSION) as session:
        times = []
        for key in keys:
            began = time.perf_counter()
            body = QUESTION | {"stream": True}
            async with session.post(f"{url}/v1/messages", json=body, headers={"x-api-key": key}) as response:
                assert await response.read() == HELLO
            times.append(time.perf_counter() - began)
        return statistics.median(times) * 1000


def compare_admission(title, *sides):
    rounds = []
    for number in range(ADMISSION_ROUNDS):
        # The gateway forgets a key after a second.
        time.sleep(1.1)
        order = sides if number % 2 else sides[::-1]
        times = {url: asyncio.run(milliseconds_to_answer(url, keys)) for url, keys in order}
        rounds.append([times[url] for url, _ in sides])
    none, many = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(with_many / with_none for with_none, with_many in rounds)
    print(f"{title}: {many:.2f} ms against {none:.2f} ms with no records")
    print(f"  median ratio {statistics.median(ratios):.2f}, from {ratios[0]:.2f} to {ratios[-1]:.2f}")


def main():
    with ExitStack() as stack:
        upstream = stack.enter_context(Simulator(Reply(body=HELLO)))
        sides = (empty, _), (full, seats) = with_seats(stack, upstream), with_seats(stack, upstream, *sys.argv[1:2])
        if full.get("usage")["totals"]["requests"] < RECORDS:
            fill(full, like=seats[0].ask().record)
        compare_reports(empty, full)
        known = [(admin.gateway.url, [seats[0].key] * IN_A_ROW) for admin, seats in sides]
        compare_admission("A whole short request", *known)
        unknown = [(admin.gateway.url, [seat.key for seat in seats]) for admin, seats in sides]
        compare_admission("The same, where the key and the seat's spending must be read first", *unknown)


if __name__ == "__main__":
    main()
