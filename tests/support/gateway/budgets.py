"""Budgets at each level, and many requests at once against them."""

import asyncio
import json
import secrets
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import cycle, islice

import aiohttp

from tailrace.simulator import Reply
from tests.support.frames import start
from tests.support.gateway.admin import costing
from tests.support.gateway.process import QUESTION, VERSION
from tests.support.gateway.telemetry import Scrape
from tests.support.programs import wait_until

A_DOLLAR = {"max_tokens": 100_000}
"""On claude-sonnet-5, such a request's worst case is a dollar and its short prompt."""


def new_team(admin, **limits):
    return admin.call("POST", "teams", {"name": secrets.token_hex(6), **limits})["name"]


def budget_of(seat, level):
    return next((one for one in seat.usage("budgets")[0] if one["level"] == level), None)


@contextmanager
def overall_budget(admin, left, **fields):
    """The gateway is shared, so the budget comes on top of what it has spent. Make seats inside the block."""
    spent = Decimal(admin.get("usage")["totals"]["cost_usd"] or 0)
    admin.call("PATCH", "budget", {"budget_usd": str(spent + Decimal(left)), **fields})
    try:
        yield
    finally:
        admin.call("PATCH", "budget", {"budget_usd": "none"})


def code_in(body):
    return json.loads(body)["error"]["details"]["error_code"]


def metric(admin, node, name, **labels):
    return Scrape(node.http.get("/metrics", headers=admin.headers).text).total(f"tailrace_{name}", **labels)


def waiting_on(admin, *nodes):
    return sum(metric(admin, node, "waiting_requests") for node in nodes or [admin.gateway])


@contextmanager
def callers(upstream):
    """Gives a `Callers`. If the test fails, its threads are not left waiting for the upstream."""
    with ThreadPoolExecutor(30) as pool:
        try:
            yield Callers(pool, upstream)
        finally:
            if upstream.stalled:
                upstream.reset()


class Callers:
    """Each method sends a request in a thread, and returns the future of its answer."""

    def __init__(self, pool, upstream):
        self.submit, self._upstream = pool.submit, upstream

    def running(self, seat, reply=None, **fields):
        before = self._upstream.stalled
        self._upstream.queue(reply or costing("0.01", "wait"))
        answer = self.submit(seat.ask, **fields)
        wait_until(lambda: self._upstream.stalled == before + 1)
        return answer

    def in_line(self, admin, seat, **fields):
        before = waiting_on(admin)
        answer = self.submit(seat.ask, **fields)
        wait_until(lambda: waiting_on(admin) == before + 1)
        return answer


def cut_after(dollars, fault="wait,close@1"):
    return Reply(body=start(usage={"input_tokens": int(dollars * 500_000), "output_tokens": 0}), fault=fault)


def release_until(upstream, is_done):
    def step():
        if upstream.stalled:
            with suppress(TimeoutError):
                upstream.release(0.1)
        return is_done()

    wait_until(step, 60)


def burst(admin, nodes, upstream, seats, count=300, headers=()):
    """Each request costs a dollar, and none is answered until all are running, waiting or refused.

    Returns how many ran at once, and how many got each status and error code.
    """
    answers, body = [], QUESTION | A_DOLLAR | {"stream": True}

    async def ask(session, node, seat):
        sent = {"x-api-key": seat.key, **VERSION, **dict(headers)}
        async with session.post(f"{node.url}/v1/messages", json=body, headers=sent) as response:
            read = await response.read()
            answers.append((response.status, None if response.ok else code_in(read)))

    async def ask_all():
        async with asyncio.timeout(100), aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            pairs = islice(zip(cycle(nodes), cycle(seats)), count)
            await asyncio.gather(*(ask(session, node, seat) for node, seat in pairs))

    upstream.queue(*[costing("1", "wait")] * count)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(asyncio.run, ask_all())
        wait_until(lambda: upstream.stalled + len(answers) + waiting_on(admin, *nodes) == count, 60)
        at_once = upstream.stalled
        release_until(upstream, asking.done)
        asking.result()
    return at_once, Counter(answers)


def cost_of(admin, seats):
    return sum(Decimal(admin.get("usage", seat=seat.name)["totals"]["cost_usd"]) for seat in seats)
