"""Seeded faults, aborts and slow readers against a real gateway under a memory cap, beside a greedy seat. Exits 1 if
an answer or a record is wrong, if another seat is refused or held up, or if the gateway keeps anything afterwards.
Linux only.

Run from the project's root: python -m benchmarks.soak [--seconds 600] [--seed 1] [--no-greedy]
"""

import argparse
import asyncio
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import aiohttp
import httpx2
import psutil

from benchmarks.limits import megabytes
from benchmarks.soak_calls import CALLER_TIMEOUT, IDLE_TIMEOUT, MUST_COMPLETE, Caller, gist, plan, question, timed
from benchmarks.soak_greedy import CAPS, Greedy, GreedyUpstream
from tailrace.protocol.message.usage import Usage
from tailrace.simulator import Reply, Simulator
from tests.support import isolation
from tests.support.clouds import at, cloud_gateway
from tests.support.frames import STOP, close_block, end, open_block, start, text
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import VERSION
from tests.support.gateway.telemetry import Scrape
from tests.support.sockets import serving_in_thread

# Half of the calls are the timed ones.
CALLS_PER_SECOND, MOST_AT_ONCE, EVENTS_PER_SECOND = 12, 60, 200
MOST_MILLISECONDS_TO_FIRST_EVENT = {"median": 200, "p99": 1000}
SECONDS_FOR_A_CALL, SECONDS_TO_REST = 90, 90
# Caches, thread pools and the allocator's arenas fill in the first round, so memory is compared with its end.
ROUNDS, MOST_GROWTH = 4, 0.1
MEMORY_CAP = 768 * 2**20
# 6 MB in a hundred deltas, which is more than the sockets between the gateway and a reader can hold.
BULK = [f"{number:060000}" for number in range(100)]
BULK_STREAM = b"".join([start(), open_block(), *map(text, BULK), close_block(), end(), STOP])
BULK_USAGE = Usage(12, 5, 0, 0)
SETTINGS = {
    "idle_timeout": IDLE_TIMEOUT,
    "progress_timeout": IDLE_TIMEOUT + 1,
    "server_timeout": IDLE_TIMEOUT + 2,
    "caller_timeout": CALLER_TIMEOUT,
    "ping_interval": 0.5,
    "retry_delay": 0.02,
    "stream_retention": 20,
    **CAPS,
}
OUTCOMES_OF_ENDING = {"complete": {"complete", "recovered"}, "failed": {"failed"}, "cancelled": {"cancelled"}}


class Holdings(NamedTuple):
    sockets: int
    tasks: int
    streams: int
    under_caps: int
    files: int
    megabytes: float

    def exceeds(self, other):
        return any(getattr(self, name) > getattr(other, name) for name in ("sockets", "tasks", "streams", "under_caps"))


def with_small_window(address):
    """Left to itself, the kernel would take a whole answer on a stuck reader's behalf."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
    return connection


class Soak:
    def __init__(self, gateway, upstream, bulk_upstream, *, with_greedy):
        self._gateway, self._upstream, self._bulk_upstream = gateway, upstream, bulk_upstream
        self._admin, self._process = Admin(gateway), psutil.Process(gateway.process.pid)
        self._process.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        seat = self._admin.seat("greedy", upstreams=["greedy"], budget_usd="1000000")
        self._greedy, self._with_greedy = Greedy(gateway, seat), with_greedy
        pins = {"native": ["native", "bedrock"], "bedrock": ["bedrock", "native"], "bulk": ["bulk"]}
        self._seats = {
            name: self._admin.seat(name, upstreams=pinned, budget_usd="100000", concurrency=1000)
            for name, pinned in pins.items()
        }
        self._right_answer = cache(self._ask_the_simulator)
        self.calls, self.problems = [], []

    def run(self, seconds, seed):
        # A periodic job may happen to be running.
        began = min(self._holdings() for _ in range(5))
        cpu, per_round = self._cpu_seconds(), int(seconds * CALLS_PER_SECOND / ROUNDS)
        print(f"Seed {seed}: {ROUNDS} rounds of {per_round} calls\nAt the start: {began}", flush=True)
        rests = []
        for first in range(0, ROUNDS * per_round, per_round):
            with self._greedy.running() if self._with_greedy else nullcontext():
                numbers = range(first // 2, (first + per_round) // 2)
                asyncio.run(self._make([kind(seed, number) for number in numbers for kind in (plan, timed)]))
            rests.append(self._at_rest(began))
            print(f"After round {len(rests)}: {rests[-1]}", flush=True)
        # The allocator keeps a varying part of what large bodies took. The memory cap is the check on those.
        if not self._with_greedy and rests[-1].megabytes > rests[0].megabytes * (1 + MOST_GROWTH):
            self.problems.append(f"memory grew by more than {MOST_GROWTH:.0%} after the first round")
        print(f"CPU, with the callers and simulators: {(self._cpu_seconds() - cpu) / seconds:.0%} of a core")
        self._check_ledger()
        self._check_refusals()
        self._check_delays()
        peaks = (f"{megabytes(one, 'VmHWM'):.0f}" for one in (self._process, *self._process.children()))
        print(f"Peak memory of the gateway and its parsing process: {' and '.join(peaks)} MB")
        print("The well-behaved calls, by their readers:")
        for reader, ending in sorted(counts := Counter((call.reader, call.ending) for call in self.calls)):
            print(f"  reader {reader}, {ending}: {counts[reader, ending]}")

    async def _make(self, calls):
        async def make(call):
            right = ("".join(BULK), []) if call.seat == "bulk" else self._right_answer(call.shape)
            try:
                async with asyncio.timeout(SECONDS_FOR_A_CALL):
                    await Caller(session, call, self._seats[call.seat].key, right).run()
            except Exception as error:
                self.problems.append(f"{error!r} in {call}")
            self.calls.append(call)
            room.release()

        room, now = asyncio.Semaphore(MOST_AT_ONCE), asyncio.get_running_loop().time
        began = now()
        connector = aiohttp.TCPConnector(limit=0, socket_factory=with_small_window)
        async with (
            aiohttp.ClientSession(self._gateway.url, connector=connector) as session,
            asyncio.TaskGroup() as tasks,
        ):
            with suppress(TimeoutError):
                async with asyncio.timeout(len(calls) / CALLS_PER_SECOND + SECONDS_FOR_A_CALL):
                    for number, call in enumerate(calls):
                        await asyncio.sleep(began + number / CALLS_PER_SECOND - now())
                        await room.acquire()
                        tasks.create_task(make(call))
                    return
            self.problems.append("the gateway did not keep up with the calls")

    def _ask_the_simulator(self, shape):
        url, headers = f"{self._upstream.url}/v1/messages", {"x-api-key": "dummy", **VERSION}
        return gist(httpx2.post(url, json=question(shape), headers=headers, trust_env=False).json())

    def _cpu_seconds(self):
        return sum(self._process.cpu_times()[:2]) + time.process_time()

    def _scrape(self):
        # Each scrape closes the one connection that the soak keeps, and counts as the same few tasks.
        return Scrape(self._gateway.http.get("/metrics", headers=self._admin.headers | {"connection": "close"}).text)

    def _holdings(self):
        total = self._scrape().total
        time.sleep(0.5)
        return Holdings(
            len(self._process.net_connections()),
            int(total("tailrace_tasks")),
            int(total("tailrace_open_streams") + total("tailrace_readers")),
            int(sum(total("tailrace_capacity_used", cap=cap) for cap in ("connections", "bodies"))),
            self._process.num_fds(),
            round(self._process.memory_info().rss / 2**20, 1),
        )

    def _at_rest(self, began):
        """Idle connections to the upstreams take a while to expire."""
        deadline = time.monotonic() + SECONDS_TO_REST
        while (held := self._holdings()).exceeds(began):
            if time.monotonic() > deadline:
                self.problems.append(f"{SECONDS_TO_REST} s after its last call, the gateway still has {held}")
                break
        return held

    def _check_ledger(self):
        every = self._admin.all("requests")
        records = {record["id"]: record for record in every if record["seat"] != self._greedy.seat.name}
        self._check_greedy_records([record for record in every if record["id"] not in records])
        # An error in place of the first event is a refusal: the answer that the simulator had ready never began.
        tally = {one.id: one.usage for one in self._upstream.received if b"[fault:error@0]" not in one.body}
        tally |= {one.id: BULK_USAGE for one in self._bulk_upstream.received}
        exact = [record for record in records.values() if not record["estimated"]]
        for record in exact:
            used = [usage for attempt in record["attempts"] if (usage := tally.get(attempt["request_id"]))]
            counted = {name: sum(getattr(usage, name) for usage in used) for name in record["usage"]}
            if counted != {name: count or 0 for name, count in record["usage"].items()}:
                self.problems.append(f"the simulator counted {counted} for {record}")
        for call in self.calls:
            outcome = records.get(call.id, {}).get("outcome")
            if call.id and (not outcome or outcome not in OUTCOMES_OF_ENDING.get(call.ending, {outcome})):
                self.problems.append(f"the record's outcome is {outcome} for {call}")
        outcomes = Counter(record["outcome"] for record in records.values())
        held = {seat.usage("running", "held_usd") for seat in (*self._seats.values(), self._greedy.seat)}
        if outcomes["running"] or held != {(0, "0")} or len(records) > len(self.calls):
            self.problems.append(f"{len(self.calls)} calls left the records {outcomes} and the holds {held}")
        print(f"{len(self.calls)} calls, {len(records)} records, {len(exact)} not estimated")
        print("What the well-behaved callers saw, and the outcome in the ledger:")
        pairs = Counter((call.ending, records.get(call.id, {}).get("outcome", "no id seen")) for call in self.calls)
        for (ending, outcome), count in sorted(pairs.items()):
            print(f"  {ending}, {outcome}: {count}")

    def _check_greedy_records(self, records):
        outcomes = Counter(record["outcome"] for record in records)
        complete = {record["id"] for record in records if record["outcome"] in OUTCOMES_OF_ENDING["complete"]}
        seen = {request_id for request_id, ending in self._greedy.endings if ending == "complete"}
        if outcomes["running"] or complete != seen:
            self.problems.append(f"the greedy seat saw {len(seen)} whole answers, but has the records {outcomes}")
        print(f"The greedy seat's calls: {self._greedy.summary()}\nIts records: {dict(outcomes)}")

    def _check_refusals(self):
        total, refusals = self._scrape().total, "tailrace_capacity_refusals_total"
        for cap in ("connections", "bodies", "stored_streams"):
            greedy = total(refusals, cap=cap, seat=self._greedy.seat.name)
            print(
                f"Refused for {cap}: {greedy:.0f} of the greedy seat, {total(refusals, cap=cap) - greedy:.0f} of others"
            )
            if total(refusals, cap=cap) > greedy:
                self.problems.append(f"the cap on {cap} refused a well-behaved seat")
            if self._with_greedy and not greedy:
                self.problems.append(f"the greedy seat never reached the cap on {cap}")

    def _check_delays(self):
        faultless = [call for call in self.calls if not call.fault and call.reader in MUST_COMPLETE]
        failed = sum(call.ending != "complete" for call in faultless)
        print(f"Well-behaved calls with no fault that were read to the end: {len(faultless)}, with {failed} errors")
        for kind, resumable in {"plain": False, "resumable": True}.items():
            waits = [
                call.seconds_to_first_event * 1000
                for call in self.calls
                if call.seconds_to_first_event and call.resumable == resumable
            ]
            cuts = statistics.quantiles(waits, n=100, method="inclusive")
            figures = {"median": cuts[49], "p99": cuts[98], "most": max(waits)}
            shown = ", ".join(f"{name} {figure:.0f} ms" for name, figure in figures.items())
            print(f"First event of {len(waits)} {kind} streams: {shown}")
            for name, most in MOST_MILLISECONDS_TO_FIRST_EVENT.items():
                if figures[name] > most:
                    self.problems.append(f"the {name} wait for a {kind} stream's first event is over {most} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of calls; the rests between rounds are extra")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--greedy", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    isolation.scrub_environment()
    isolation.allow_only_loopback()
    with (
        tempfile.TemporaryDirectory() as folder,
        Simulator(Reply(pace=EVENTS_PER_SECOND)) as upstream,
        Simulator(Reply(body=BULK_STREAM)) as bulk_upstream,
        serving_in_thread(GreedyUpstream) as greedy_upstream,
        cloud_gateway(
            Path(folder),
            at(upstream.url, "anthropic", name="native"),
            at(upstream.url, "bedrock-invoke", name="bedrock"),
            at(bulk_upstream.url, "anthropic", name="bulk"),
            at(greedy_upstream.url, "anthropic", name="greedy"),
            **SETTINGS,
        ) as gateway,
    ):
        soak = Soak(gateway, upstream, bulk_upstream, with_greedy=arguments.greedy)
        soak.run(arguments.seconds, arguments.seed)
        if (crash := gateway.log.find("Traceback")) >= 0:
            soak.problems.insert(0, f"the gateway logged: {gateway.log[max(crash - 300, 0) : crash + 5000]}")
        print(*soak.problems[:20], f"{len(soak.problems)} problems", sep="\n")
    sys.exit(bool(soak.problems))


if __name__ == "__main__":
    main()
