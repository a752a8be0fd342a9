"""The causes add up to the change in the records' costs, whatever has been done to the ledger since."""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import msgspec
import pytest
import sqlalchemy as sa

from tailrace.billing.prices.tariff import price
from tailrace.config.values import DatabaseURL
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.keys import create_key
from tailrace.gateway.admin.maintenance.pruning import prune
from tailrace.gateway.admin.reports import explanation_of
from tailrace.gateway.ledger.cache_miss import CacheMiss, MissReason
from tailrace.gateway.ledger.old_records import OldRecords
from tailrace.gateway.ledger.priced_attempt import PricedAttempt, RecordedLine
from tailrace.gateway.ledger.record import Record, costs_of, to_row
from tailrace.gateway.ledger.rows import delete_rows, overwrite_rows, write_rows
from tailrace.gateway.ledger.totals import add_to_totals
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.tables import item_totals, miss_totals, requests
from tailrace.protocol.message.usage import Tokens
from tests.gateway.causes.support import HAIKU, OPUS, SONNET, amounts
from tests.gateway.store.saved import DATABASES, restore

START, HOURS, RECORDS, PERIODS = datetime(2026, 2, 24, tzinfo=UTC), 240, 250, 12


def attempt(chance):
    def count():
        return chance.choice([0, chance.randrange(90), chance.randrange(90_000)])

    usage = {name: count() for name in Tokens.__struct_fields__} | {"speed": chance.choice(["fast", *["standard"] * 4])}
    usage["server_tool_use"] = {"web_search_requests": chance.choice([0, 0, 0, 2])}
    message = {"model": chance.choice([SONNET, OPUS, HAIKU, "unlisted"]), "usage": usage, "stop_reason": "end_turn"}
    cost = price(message, multiplier=chance.choice([1, 1, "0.123456789"]))
    lines, is_reported = [RecordedLine.of(line) for line in cost.lines] * (chance.random() > 0.1), chance.random() > 0.1
    return PricedAttempt(
        **dict.fromkeys(("request_id", "status", "ending")),
        upstream="main",
        method=chance.choice(["retry", "prefill"]),
        usage=Tokens(),
        estimated=not is_reported,
        reported_usage=usage if is_reported else None,
        cost_usd=f"{cost.usd:f}" if lines else "0",
        cost_lines=lines,
    )


def made_up(chance, number, key):
    attempts = [attempt(chance) for _ in range(chance.choice([0, 1, 1, 1, 1, 2, 3]))]
    miss = CacheMiss(MissReason.MESSAGES_CHANGED, f"messages[{number}]", 100, "0.01")
    return Record(
        id=f"trq_{number:05}",
        created_at=START + timedelta(minutes=number * 7919 % (HOURS * 60)),
        seat=key.seat,
        key_id=key.id,
        attempts=attempts,
        cache_miss=miss if chance.random() > 0.8 else None,
        **costs_of(attempts, attempts[-1]) if attempts else {},
    )


def rows_of(records):
    return [to_row(one) | {"seat_id": int(one.seat[-1]), "epoch": 0, "running_on": None} for one in records]


def explain(store, **given):
    with store.reading() as connection:
        return msgspec.to_builtins(explanation_of(connection, given))


def within(records, period):
    since, until = (datetime.fromisoformat(period[end]) for end in ("since", "until"))
    return [one for one in records if since <= one.created_at < until], until - since


def check(store, records):
    """Returns the causes of each period."""
    chance, found = random.Random(1), []
    for _ in range(PERIODS):
        since, until = (START + timedelta(hours=hour) for hour in sorted(chance.sample(range(HOURS), 2)))
        report = explain(store, since=since.isoformat(), until=until.isoformat())
        (earlier, length), (later, same_length) = (within(records, report[one]) for one in ("earlier_period", "period"))
        assert (length, report["earlier_period"]["until"]) == (same_length, report["period"]["since"])
        for period, own in (("earlier_period", earlier), ("period", later)):
            for name in ("cost_usd", "estimated_cost_usd"):
                assert Decimal(report[period][name]) == sum(Decimal(getattr(one, name)) for one in own)
        for line in report["causes"]:
            assert sum(Decimal(one["change_usd"]) for one in line["drivers"]) == Decimal(line["change_usd"])
        found.append((amounts(report), sum(one["requests"] for one in report["cache_misses"])))
        assert "no_detail" in found[-1][0] or found[-1][1] == sum(bool(one.cache_miss) for one in later)
    return found


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_causes_add_up_before_and_after_totalling_rewriting_and_pruning(request, tmp_path, database):
    chance = random.Random(database)
    url = [DatabaseURL(request.getfixturevalue("postgresql").new_database())] if database == "postgresql" else []
    with Store(tmp_path, *url) as store:
        with store.writing() as connection:
            keys = [create_key(AdminTransaction("tests", connection), {"seat": f"seat {n}"}) for n in (1, 2, 3)]
            records = [made_up(chance, number, chance.choice(keys)) for number in range(RECORDS)]
            write_rows(rows_of(records), connection)
        from_records = check(store, records)
        assert len({cause for found, _ in from_records for cause in found}) == 10

        with store.writing() as connection:
            connection.execute(requests.update().where(requests.c.id < "trq_00100").values(upstream=None))
            add_to_totals(connection)
        asyncio.run(OldRecords(store).fill_some())
        assert check(store, records) == from_records

        with store.writing() as connection:
            records[:40] = [made_up(chance, n, next(k for k in keys if k.seat == records[n].seat)) for n in range(40)]
            overwrite_rows(rows_of(records[:40]), connection)
            delete_rows([records.pop().id for _ in range(20)], connection)
        check(store, records)

        with store.writing() as connection:
            add_to_totals(connection)
            with connection.begin_nested() as undone:
                delete_rows([one.id for one in records], connection)
                assert [connection.execute(sa.select(table)).all() for table in (item_totals, miss_totals)] == [[], []]
                undone.rollback()
        prune(store, "tests", {"before": f"{START + timedelta(days=6):%Y-%m-%d}"})
        check(store, records)
        report = explain(store, since="2026-02-26T09:00", until="2026-02-28T09:00")
        assert (report["period"]["since"], report["notes"][0][:24]) == (
            "2026-02-26T00:00:00Z",
            "Whole days are compared,",
        )
        assert {miss["example"] for miss in report["cache_misses"]} == {None}


@pytest.mark.parametrize(("revision", "cause"), [("0007", "no_detail"), ("0013", "requests")])
def test_what_an_earlier_version_recorded_has_a_cause_only_if_its_records_say_enough(tmp_path, revision, cause):
    restore((DATABASES / f"{revision}.sql").read_text(encoding="utf-8"), tmp_path / "data")
    with Store(tmp_path / "data") as store:
        with store.reading() as connection:
            spent = sum(Decimal(cost or 0) for cost in connection.scalars(sa.select(requests.c.cost_usd)))
            first = connection.scalar(sa.select(sa.func.min(requests.c.created_at)))
        # With no end, the period before it would grow until it took in the totals of a day that was pruned.
        that_day = dict.fromkeys(("since", "until"), f"{first:%Y-%m-%d}")
        migrated = amounts(explain(store, **that_day))
        assert (sum(migrated.values()), "no_detail" in migrated) == (spent, True)
        with store.writing() as connection:
            # A gateway ends the requests that were running when the last one was killed.
            connection.execute(requests.update().values(running_on=None))
        asyncio.run(OldRecords(store).fill_some())
        assert amounts(explain(store, **that_day)) == {cause: spent}
