"""Records of the past, put straight into a database since no gateway can make them, and commands at another time."""

import json
import random
import sys
from datetime import timedelta
from decimal import Decimal

MODELS = ["claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5", None]
OUTCOMES = ["complete"] * 6 + ["recovered", "failed", "abandoned"]
FEATURES = ["chat", "search", "summary", "review", "tagging"]
COUNTS = ["input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
COSTS = ["cost_usd", "estimated_cost_usd", "recovery_cost_usd"]
# Without the first line, time_machine would import pytest.
_AT_THAT_TIME = """
import sys; sys.modules["pytest"] = None
import time_machine; time_machine.travel({!r}).start()
from tailrace.cli import main; main()
"""


def tailrace_at(timestamp):
    """The command, with a clock that starts at that time."""
    return [sys.executable, "-c", _AT_THAT_TIME.format(timestamp)]


def made_up(count, keys, start, days, *, per_session=30, attempts=()):
    """Rows in order of time. `keys` holds a seat's and a key's id for each key."""
    chance, step, attempts = random.Random(count), timedelta(days=days) / count, json.dumps(attempts)
    for number in range(count):
        seat_id, key_id = chance.choice(keys)
        outcome, cost = chance.choice(OUTCOMES), f"{Decimal(chance.randrange(10**11)).scaleb(-11):f}"
        yield {
            "id": f"trq_{number:030}",
            "created_at": f"{start + number * step:%Y-%m-%d %H:%M:%S.%f}",
            "seat_id": seat_id,
            "key_id": key_id,
            "session_id": f"{key_id}-{number // (per_session * len(keys))}" if number % 10 else None,
            "model": chance.choice(MODELS),
            "outcome": outcome,
            **{name: chance.randrange(5000) for name in COUNTS},
            "estimated": outcome != "complete",
            "cost_usd": cost,
            "estimated_cost_usd": "0" if outcome == "complete" else cost,
            "recovery_cost_usd": cost if outcome == "recovered" else "0",
            "first_token_ms": None if outcome == "failed" else chance.randrange(3000),
            "repairs": "[]",
            "approximate": False,
            "attempts": attempts,
            "upstream": "anthropic",
        }


def attributed(rows, end_users, teams):
    """Each end user belongs to one seat, and each seat to one team. `end_users` is how many a seat has."""
    chance = random.Random(end_users)
    for row in rows:
        tags = {"env": "prod" if chance.randrange(10) else "staging", "feature": chance.choice(FEATURES)}
        yield row | {
            "team_id": teams[row["seat_id"] % len(teams)],
            "end_user": f"customer-{chance.randrange(end_users):05}-{row['seat_id']}",
            "tags": json.dumps(tags, separators=(",", ":")),
            "upstream": "anthropic" if chance.randrange(20) else "bedrock",
        }


def priced(rows, attempt):
    """Each gets an attempt like that one, with a cost line for each count. One in ten has missed the cache."""
    rates = {"input": "2", "output": "10", "cache_write_5m": "2.5", "cache_read": "0.2"}
    for number, row in enumerate(rows):
        costs = [row[count] * Decimal(rate).scaleb(-6) for count, rate in zip(COUNTS, rates.values(), strict=True)]
        lines = [
            attempt["cost_lines"][0]
            | {"model": row["model"], "item": item, "count": row[count], "rate": rate, "usd": f"{usd:f}"}
            for count, (item, rate), usd in zip(COUNTS, rates.items(), costs, strict=True)
        ]
        miss = {"reason": "system_changed", "at": f"system[{number % 3}]", "tokens": 900, "cost_usd": "0.00207"}
        yield row | {
            **{name: "0" if row[name] == "0" else f"{sum(costs):f}" for name in COSTS},
            "attempts": json.dumps([attempt | {"cost_lines": lines}]),
            "cache_miss": None if number % 10 else json.dumps(miss),
        }


def insert(database, rows):
    rows = iter(rows)
    first = next(rows)
    statement = f"INSERT INTO requests ({', '.join(first)}) VALUES ({', '.join(f':{name}' for name in first)})"
    with database:
        database.execute(statement, first)
        database.executemany(statement, rows)


def keys_in(database):
    return database.execute("SELECT seat_id, id FROM keys ORDER BY created_at").fetchall()
