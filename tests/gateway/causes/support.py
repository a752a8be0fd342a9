"""Real requests with chosen usage, and a way to move them into the past."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from tailrace.gateway.ledger.totals import take_out_of_totals
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.tables import requests
from tailrace.simulator import Reply
from tests.support.frames import STOP, close_block, end, open_block, start, text

SONNET, OPUS, HAIKU = "claude-sonnet-5", "claude-opus-5-6", "claude-haiku-5-5"


def using(model=SONNET, fresh=1000, read=9000, written=0, output=100, **usage):
    """Of claude-sonnet-5, a million tokens cost $2 as input, $0.20 from the cache and $10 as output."""
    usage |= {"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    content = open_block() + text("Hi") + close_block()
    return Reply(body=start(model=model, usage=usage) + content + end(**usage, output_tokens=output) + STOP)


def send(seat, upstream, *replies, **options):
    """Returns the records' ids."""
    upstream.queue(*replies)
    return [seat.ask(**options).record["id"] for _ in replies]


def move_back(folder, request_ids, days):
    with Store(next(folder.rglob("tailrace.db")).parent) as store, store.writing() as connection:
        take_out_of_totals(connection, request_ids)
        then = datetime.now(UTC) - timedelta(days=days)
        connection.execute(requests.update().where(requests.c.id.in_(request_ids)).values(created_at=then))


def amounts(report):
    """The causes that have an amount. It checks that they add up."""
    found = {line["cause"]: Decimal(line["change_usd"]) for line in report["causes"]}
    costs = [Decimal(report[period]["cost_usd"]) for period in ("earlier_period", "period")]
    assert sum(found.values()) == Decimal(report["change_usd"]) == costs[1] - costs[0]
    return {cause: amount for cause, amount in found.items() if amount}


def drivers(report, cause):
    return next(line["drivers"] for line in report["causes"] if line["cause"] == cause)
