"""Every grouping and filter equals the plain sum of the records, whatever has been done to the ledger since."""

import asyncio
import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.config.values import DatabaseURL
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.keys import create_key
from tailrace.gateway.admin.maintenance import erasure
from tailrace.gateway.admin.maintenance.erasure import erase_end_user
from tailrace.gateway.admin.maintenance.pruning import prune
from tailrace.gateway.admin.reports import read_month, read_search, read_usage_query
from tailrace.gateway.admin.teams import create_team
from tailrace.gateway.ledger import pruned_tags, totals
from tailrace.gateway.ledger.old_records import OldRecords
from tailrace.gateway.ledger.priced_attempt import PricedAttempt
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.reports import usage_in_all
from tailrace.gateway.ledger.reading.statement import statement_of
from tailrace.gateway.ledger.record import Outcome, Record, costs_of, to_row
from tailrace.gateway.ledger.rows import delete_rows, overwrite_rows, write_rows
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.paging import Page
from tailrace.gateway.store.tables import TOTALS, end_user_totals, requests, tag_totals
from tailrace.gateway.store.tables import keys as key_rows
from tailrace.problems import BadInput
from tailrace.protocol.message.usage import Tokens

START, DAYS, RECORDS, QUERIES = datetime(2025, 2, 24, tzinfo=UTC), 10, 300, 22
PRUNED = START + timedelta(days=7)
TEAMS, UPSTREAMS, MODELS = [None, "red", "blue"], ["a", "b", "c.d"], ["claude-opus-5", "claude-haiku-5", None]
END_USERS = [None, "ann", "Ann", "Zoë", "%", "=1+1", *(f"user {number}" for number in range(8))]
TAGS = {"env": ["prod", "dev"], "a.b": ['"quoted"\\', "世界", "1"]}
GROUPS = ["seat", "team", "key", "end_user", "model", "upstream", "day", "month", "session", "tag:env", "tag:a.b"]
FIGURES = ["requests", "failed", "input_tokens", "output_tokens", "cost_usd", "recovery_cost_usd"]


def attempt(chance):
    used = chance.random() > 0.2
    usage = Tokens(chance.randrange(1, 900), chance.randrange(900), 0, 0) if used else Tokens()
    cost = f"{Decimal(chance.randrange(10**9) * used).scaleb(-9):f}"
    unknown = dict.fromkeys(("request_id", "status", "ending", "reported_usage"))
    return PricedAttempt(upstream=chance.choice(UPSTREAMS), usage=usage, estimated=False, cost_usd=cost, **unknown)


def made_up(chance, number, keys):
    key, team = chance.choice(keys), chance.choice(TEAMS)
    attempts = [attempt(chance) for _ in range(chance.choice([0, 1, 1, 1, 2, 3]))]
    return Record(
        id=f"trq_{number:05}",
        created_at=START + timedelta(minutes=chance.randrange(DAYS * 24 * 60)),
        seat=key.seat,
        key_id=key.id,
        team=team,
        team_id=TEAMS.index(team) or None,
        end_user=chance.choice(END_USERS),
        tags={name: chance.choice(values) for name, values in sorted(TAGS.items()) if chance.random() > 0.3},
        session_id=chance.choice([None, "s1", "s2"]),
        model=chance.choice(MODELS),
        outcome=chance.choice([Outcome.COMPLETE, Outcome.FAILED]),
        attempts=attempts,
        **(
            {"usage": Tokens.total(one.usage for one in attempts), **costs_of(attempts, attempts[-1])}
            if attempts
            else {}
        ),
    )


def rows_of(records):
    return [to_row(one) | {"seat_id": int(one.seat[-1]), "epoch": 0, "running_on": None} for one in records]


def parts_of(record):
    """What the record adds, with one part for the request and one for each attempt."""
    groups = {
        **{name: getattr(record, name) for name in ("seat", "team", "end_user", "model", "created_at")},
        **{f"tag:{name}": record.tags.get(name) for name in TAGS},
        "key": record.key_id,
        "session": record.session_id,
        "day": record.created_at.date(),
        "month": f"{record.created_at:%Y-%m}",
    }
    last = record.attempts[-1] if record.attempts else None
    yield groups | {"upstream": last and last.upstream}, {"requests": 1, "failed": record.outcome == "failed"}
    for one in record.attempts:
        if one.usage.input_tokens:
            tokens = {name: getattr(one.usage, name) for name in ("input_tokens", "output_tokens")}
            costs = {"cost_usd": Decimal(one.cost_usd), "recovery_cost_usd": Decimal(one.cost_usd) * (one is not last)}
            yield groups | {"upstream": one.upstream}, tokens | costs


def some_filters(chance, records, whole_days):
    """Return the filters as an operator gives them, and a test of a part's groups."""
    like, _ = next(parts_of(chance.choice(records)))
    names = chance.sample([name for name in GROUPS if name not in ("day", "month")], chance.choice([0, 1, 1, 2, 3]))
    wanted = {name: like[name] for name in names if like[name] or name == "team"}
    given = {name: value or "none" for name, value in wanted.items() if ":" not in name}
    if tags := [f"{name[4:]}={value}" for name, value in wanted.items() if ":" in name]:
        given["tag"] = ",".join(tags)
    hours = sorted(chance.sample(range(-24, 24 * (DAYS + 1), 24 if whole_days else chance.choice([1, 24])), 2))
    since, until = (START + timedelta(hours=hour) for hour in hours)
    period = {name: time for name, time in (("since", since), ("until", until)) if chance.random() > 0.4}

    def passes(groups):
        within = period.get("since", START) <= groups["created_at"] < period.get("until", datetime.now(UTC))
        return within and wanted.items() <= groups.items()

    return given | {name: time.isoformat() for name, time in period.items()}, passes


def figures_in(row):
    return {name: Decimal(row[name] or 0) for name in FIGURES}


def every_page(listing, size):
    rows = list(found := listing(Page(size)))
    while found.next:
        rows += (found := listing(Page(size, found.next)))
    return rows


def check_report(connection, chance, records, by, pruned):
    given, passes = some_filters(chance, records, whole_days=pruned)
    sort = chance.choice(["name", "cost"])
    query = read_usage_query(connection, given | {"by": ",".join(by), "sort": sort})
    columns = [*by, "seat"] if {"key", "session"} & {*by} else by
    expected, whole = defaultdict(Counter), Counter()
    for groups, figures in (part for record in records for part in parts_of(record) if passes(part[0])):
        expected[tuple(groups[name] for name in columns)].update(figures)
        whole.update(figures)
    named = {*by, *given} - {"seat", "team", "day", "month", "since", "until"}
    if pruned and "session" in named and len(named) > 1 and given.get("since", "") < PRUNED.isoformat():
        with pytest.raises(BadInput, match="pruned"):
            query.rows(connection)
        return
    rows = every_page(lambda page: query.rows(connection, page), chance.choice([None, max(len(expected) // 3, 1)]))
    found = {tuple(row[name] for name in columns): figures_in(row) for row in rows}
    assert (len(rows), found) == (len(found), {group: figures_in(sums) for group, sums in expected.items()}), given
    in_all = usage_in_all(connection, query.selection)
    assert figures_in({name: getattr(in_all, name) for name in FIGURES}) == figures_in(whole)
    costs = [figures["cost_usd"] for figures in found.values()]
    assert sort == "name" or costs == sorted(costs, reverse=True)


def check_list(connection, chance, records):
    given, passes = some_filters(chance, records, whole_days=False)
    selection, only = read_search(connection, given | {"sort": "cost"})
    found = every_page(lambda page: list_records(connection, selection, page, only), 70)
    expected = [record for record in records if passes(next(parts_of(record))[0])]
    assert found == sorted(expected, key=lambda one: (Decimal(one.cost_usd), one.created_at, one.id), reverse=True)


def check_budgets(connection, chance, records):
    like, midnight = chance.choice([one for one in records if one.team and one.end_user]), START + timedelta(days=3)

    def spent(*same):
        own = (one for one in records if all(getattr(one, name) == getattr(like, name) for name in same))
        return sum(Decimal(one.cost_usd) for one in own if one.created_at >= midnight)

    whose = {"seat_id": int(like.seat[-1]), "end_user": like.end_user}
    assert totals.spent_since(connection, midnight) == spent()
    assert totals.spent_since(connection, midnight, team_id=like.team_id) == spent("team")
    assert totals.spent_since(connection, midnight, **whose) == spent("seat", "end_user")


def check_statement(connection, records):
    lines = statement_of(connection, read_month(connection, {"month": "2025-03"}))
    amounts, costs = defaultdict(Counter), Counter()
    for line in lines:
        amounts[line["line"]][line["team"]] += Decimal(line["amount_usd"])
        assert abs(Decimal(line["amount_usd"]) - Decimal(line["cost_usd"])) < Decimal("0.01")
    for one in records:
        costs[one.team, one.seat] += Decimal(one.cost_usd) * (one.created_at.month == 3)
    assert {(one["team"], one["seat"]): Decimal(one["cost_usd"]) for one in lines if one["line"] == "seat"} == costs
    assert amounts["seat"] == amounts["team"]
    assert amounts["team"].total() == amounts["total"][None] == round(costs.total(), 2)


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return request.param


@pytest.fixture
def url(request, database):
    return [DatabaseURL(request.getfixturevalue("postgresql").new_database())] if database == "postgresql" else []


def add(store, records):
    with store.writing() as connection:
        write_rows(rows_of(records), connection)
        totals.add_to_totals(connection)


def report(store, by):
    with store.reading() as connection:
        return list(read_usage_query(connection, {"by": by}).rows(connection))


def test_reports_add_up_before_and_after_totalling_rewriting_pruning_and_erasing(tmp_path, database, url):
    chance = random.Random(database)

    def check(*, pruned=False):
        groupings = [
            *([name] for name in GROUPS),
            ["end_user", "model"],
            *(chance.sample(GROUPS, 2 + n % 3) for n in range(QUERIES - len(GROUPS))),
        ]
        with store.reading() as connection:
            for by in groupings:
                check_report(connection, chance, records, by, pruned)
            for _ in range(4):
                check_list(connection, chance, [one for one in records if not pruned or one.created_at >= PRUNED])
            check_budgets(connection, chance, records)
            check_statement(connection, records)

    with Store(tmp_path, *url) as store:
        with store.writing() as connection:
            transaction = AdminTransaction("tests", connection)
            for team in TEAMS[1:]:
                create_team(transaction, {"name": team})
            keys = [create_key(transaction, {"seat": f"seat {number}"}) for number in (1, 2, 2, 3)]
            records = [made_up(chance, number, keys) for number in range(RECORDS)]
            write_rows(rows_of(records), connection)
        check()

        with store.writing() as connection:
            earlier_version = requests.update().where(requests.c.id < "trq_00100")
            connection.execute(earlier_version.values(upstream=None, upstream_shares=None))
            totals.add_to_totals(connection)
        asyncio.run(OldRecords(store).fill_some())
        check()

        with store.writing() as connection:
            for one in (rewritten := records[::5]):
                one.attempts = [attempt(chance)]
                one.usage, one.cost_usd, one.recovery_cost_usd = one.attempts[0].usage, one.attempts[0].cost_usd, "0"
            overwrite_rows(rows_of(rewritten), connection)
            delete_rows([records.pop().id for _ in range(20)], connection)
        check()

        prune(store, "tests", {"before": f"{PRUNED:%Y-%m-%d}"})
        for given in ({"end_user": "ann"}, {"end_user": "Zoe\u0308", "seat": "seat 2"}):
            kept_as = erase_end_user(store, "tests", given).kept_as
            for one in records:
                if one.end_user == "ann" or ((one.end_user, one.seat) == ("Zoë", given.get("seat"))):
                    one.end_user = kept_as
        check(pruned=True)
        with store.reading() as connection:
            counts = {connection.scalar(sa.select(sa.func.sum(table.c.requests))) for table in TOTALS}
            assert counts == {len(records) - connection.scalar(sa.select(sa.func.count()).where(totals.UNTOTALLED))}


def test_a_name_is_erased_while_the_key_that_fixes_it_is_in_use(tmp_path, url, monkeypatch):
    def use_the_key(seconds):
        """While the erasure waits, a gateway goes by the key that it remembers, and then reads it again."""
        if seconds >= 1:
            with store.reading() as connection:
                renamed = connection.scalar(sa.select(key_rows.c.end_user))
            add(store, [replace(first, id="trq_2"), replace(first, id="trq_3", end_user=renamed)])

    monkeypatch.setattr(erasure.time, "sleep", use_the_key)
    with Store(tmp_path, *url) as store:
        with store.writing() as connection:
            key = create_key(AdminTransaction("tests", connection), {"seat": "seat 1", "end_user": "ann"})
        add(store, [first := replace(made_up(random.Random(1), 1, [key]), end_user="ann", cost_usd="0.25")])
        erased = erase_end_user(store, "tests", {"end_user": "ann"})
        (row,) = report(store, "end-user")
    assert (row["end_user"], row["requests"], erased.records) == (erased.kept_as, 3, 2)
    assert row["cost_usd"] == "0.75"


@pytest.mark.parametrize("unique", [lambda number: {"request": f"{number}"}, lambda number: {f"r{number}": "1"}])
def test_a_tag_that_differs_in_every_request_is_not_kept_in_the_totals_of_pruned_days(
    tmp_path, url, monkeypatch, unique
):
    def tagged(number, key, day, more):
        tags = {"env": TAGS["env"][number % 2], **more}
        return replace(like, id=f"trq_{key.id}_{day}_{number}", key_id=key.id, seat=key.seat, created_at=day, tags=tags)

    monkeypatch.setattr(pruned_tags, "MOST_TAG_SETS", 4)
    with Store(tmp_path, *url) as store:
        with store.writing() as connection:
            transaction = AdminTransaction("tests", connection)
            busy, quiet = (create_key(transaction, {"seat": f"seat {number}"}) for number in (1, 2))
        like = replace(made_up(random.Random(1), 1, [busy]), end_user="ann", cost_usd="0.25")
        for key, day, count in ((busy, START, 30), (busy, PRUNED, 30), (quiet, START, 4)):
            add(store, [tagged(number, key, day, unique(number)) for number in range(count)])
        groupings = "day,seat,tag:env", "day,seat,end-user,tag:env"
        before = [report(store, by) for by in groupings]
        dropped = prune(store, "tests", {"before": f"{PRUNED:%Y-%m-%d}"}).dropped_tags
        assert [report(store, by) for by in groupings] == before
        with store.reading() as connection:
            kept = [
                Counter(connection.execute(sa.select(*one.c["seat_id", "day"])))
                for one in (tag_totals, end_user_totals)
            ]
        assert kept[0] == kept[1]
        assert (kept[0][1, START.date()] <= 4, kept[0][1, PRUNED.date()], kept[0][2, START.date()]) == (True, 30, 4)
        assert (dropped > [], "env" in dropped) == (True, False)
        assert prune(store, "tests", {"before": f"{PRUNED:%Y-%m-%d}"}).dropped_tags == []


def test_a_request_that_an_older_node_is_running_gets_its_upstream_only_once_it_has_ended(tmp_path):
    def as_an_older_node(**columns):
        with store.writing() as connection:
            connection.execute(requests.update().values(**columns))
        asyncio.run(OldRecords(store).fill_some())

    with Store(tmp_path) as store:
        with store.writing() as connection:
            key = create_key(AdminTransaction("tests", connection), {"seat": "seat 1"})
            record = replace(made_up(random.Random(1), 1, [key]), attempts=[last := attempt(random.Random(1))])
            write_rows(rows := rows_of([record]), connection)
        as_an_older_node(running_on="older", attempts=[], upstream=None)
        as_an_older_node(running_on=None, attempts=rows[0]["attempts"])
        assert [row["upstream"] for row in report(store, "upstream")] == [last.upstream]
