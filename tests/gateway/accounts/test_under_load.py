"""A thousand requests, with cuts, aborts and a gateway that is killed among them."""

import asyncio
import random
import re
import signal
from collections import Counter
from decimal import Decimal

import aiohttp

from tailrace.simulator import Reply, Simulator
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import MODES, QUESTION, VERSION, Gateway
from tests.support.programs import wait_until

REQUESTS, AT_ONCE, KILLED_AT = 1000, 20, 500
# Dollars for a million tokens in and out. The first takes a prefill.
RATES = {"claude-haiku-4-5": (1, 5), "claude-sonnet-5": (2, 10)}
FAULTS = ["", "", "", "[cut]", "[cut]", "[fault:close@4]", "[fault:error@5]", "[fault:http=529]", "[fault:hangup]"]


def plan(number, keys):
    chance = random.Random(number)
    leaves, stream = chance.random() < 0.2, chance.random() < 0.85
    prompt = f"call-{number} [words:{chance.randint(5, 60)}] {chance.choice(FAULTS)}"
    body = QUESTION | {"model": chance.choice(list(RATES)), "stream": stream}
    headers = {"x-api-key": chance.choice(keys), "tailrace-recovery": chance.choice(MODES), **VERSION}
    headers["tailrace-resumable"] = str(chance.random() < 0.3).lower()
    headers["x-claude-code-session-id"] = f"call-{number}"
    return body | {"messages": [{"role": "user", "content": prompt}]}, headers, leaves


async def send_all(gateway, keys, numbers, answered):
    async def work(session):
        for number in numbers:
            if number == KILLED_AT:
                gateway.process.kill()
                return
            body, headers, leaves = plan(number, keys)
            try:
                async with session.post(f"{gateway.url}/v1/messages", json=body, headers=headers) as response:
                    answered.append(response.headers["tailrace-request-id"])
                    await (response.content.readany() if leaves else response.read())
            except aiohttp.ClientError:
                assert gateway.process.wait(10) == -signal.SIGKILL
                return

    async with asyncio.timeout(100), aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(AT_ONCE)))


def test_every_answer_has_one_true_row_and_nothing_stays_held(tmp_path):
    numbers, answered = iter(range(1, REQUESTS + 1)), []
    with Simulator(Reply(pace=500)) as upstream:
        gateway = Gateway(tmp_path, upstream.url, retry_delay=0.001, retries_per_minute=100_000)
        with gateway:
            admin = Admin(gateway)
            seats = [admin.seat(budget_usd="100", concurrency=limit) for limit in (5, 50, 50)]
            # All the others may happen to have ended at the kill.
            upstream.queue(Reply(fault="stall@3"))
            with seats[1].open(system="call-0") as unfinished:
                answered.append(unfinished.id)
                asyncio.run(send_all(gateway, keys := [seat.key for seat in seats], numbers, answered))
        with gateway:
            asyncio.run(send_all(gateway, keys, numbers, answered))
            wait_until(lambda: [seat.usage("running", "held_usd") for seat in seats] == [(0, "0")] * 3)
            wait_until(lambda: all(record["outcome"] != "running" for record in admin.all("requests", limit=1000)))
            records = gateway.records()
            for seat in seats:
                cost = sum(Decimal(record["cost_usd"]) for record in records if record["seat"] == seat.name)
                spent, totals = seat.usage("spent_usd", "totals")
                assert Decimal(spent) == Decimal(totals["cost_usd"]) == cost

    rows = Counter(record["id"] for record in records)
    assert (len(set(answered)), {rows[request_id] for request_id in answered}) == (len(answered), {1})
    assert REQUESTS - AT_ONCE <= len(answered) <= len(records) <= REQUESTS
    outcomes = Counter(record["outcome"] for record in records)
    assert outcomes.keys() == {"complete", "recovered", "failed", "abandoned", "interrupted"}

    tally = {received.id: received.usage for received in upstream.received}
    last_of_call = {re.search(rb"call-\d+", received.body)[0].decode(): received.id for received in upstream.received}
    exact = [record for record in records if not record["estimated"]]
    for record in exact:
        ids = [attempt["request_id"] for attempt in record["attempts"]]
        if ids == [None] and record["outcome"] == "complete":
            # The stream's log had the whole answer at the kill, but the row did not have the upstream's id yet.
            ids = [last_of_call[record["session_id"]]]
        used = [usage for request_id in ids if (usage := tally.get(request_id))]
        tokens = sum(usage.input_tokens for usage in used), sum(usage.output_tokens for usage in used)
        assert (record["usage"]["input_tokens"], record["usage"]["output_tokens"]) == tokens
        rates = RATES.get(record["requested_model"], (0, 0))
        assert Decimal(record["cost_usd"]) * 10**6 == tokens[0] * rates[0] + tokens[1] * rates[1]
    assert sum(record["outcome"] == "complete" for record in exact) == outcomes["complete"] > 200
    assert all(Decimal(record["estimated_cost_usd"]) > 0 for record in records if record["estimated"])
