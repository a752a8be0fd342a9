"""What both databases must do alike."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa

from tailrace.config.values import DatabaseURL
from tailrace.gateway.ledger.reads import MOST_READS
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.tables import reads, requests, upstream_ids
from tailrace.simulator import Reply
from tests.support.frames import HELLO, HELLO_CUT, STOP, end, error, start
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.cluster import nodes
from tests.support.gateway.console import text_of
from tests.support.gateway.resumable import RESUMABLE, read
from tests.support.gateway.webhook import Hook
from tests.support.programs import wait_until
from tests.support.sockets import serving_in_thread


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def ledger(request, tmp_path_factory, shared_simulator):
    """Two nodes, which have started together on a database that had no tables."""
    folder = tmp_path_factory.mktemp("ledger")
    where = {"database_url": request.getfixturevalue("postgresql").new_database()} if request.param != "sqlite" else {}
    with (
        serving_in_thread(Hook) as hook,
        nodes(folder, shared_simulator.url, budget_webhook=hook.url, retry_delay=0.001, **where) as both,
        Store(folder / "data", *map(DatabaseURL, where.values())) as store,
    ):
        hook.status, hook.taken = 204, []
        admin = Admin(both[0])
        admin.other, admin.store, admin.alerts = Admin(both[1]), store, hook.taken
        yield admin


def totalled(admin):
    def done():
        with admin.store.reading() as connection:
            return not connection.scalar(sa.select(requests.c.id).where(~requests.c.totalled).limit(1))

    wait_until(done)


def test_a_name_is_one_seat_however_many_make_it_at_once_and_lists_page_through_all(ledger):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda admin: admin.call("POST", "keys", {"seat": "Zoë"}), [ledger, ledger.other] * 6))
    names = {"Zoë", *(ledger.seat(name).name for name in ("_a", "B b", "%", "世界", "a-1", "a_1"))}
    listed = [seat["name"] for seat in ledger.all("seats", limit=2)]
    assert (len(listed), names - {*listed}) == (len({*listed}), set())
    keys = ledger.all("keys", seat="ZOË", limit=5)
    assert len({key["id"] for key in keys}) == 12
    new = ledger.call("POST", f"keys/{keys[0]['id']}/rotate", {"overlap": "1h"})
    assert ledger.other.gateway.ask(headers={"x-api-key": new["key"]}).status == 200
    assert ledger.get("audit", limit=1)["data"][0]["action"] == "key.rotate"
    assert ledger.send("GET", "seats", after="WyJcdTAwMDAiXQ").status_code == 400


def test_odd_text_is_stored_and_blocks_nothing(ledger, upstream):
    chance, seat = random.Random(1), ledger.seat()
    long = "".join(chr(chance.randrange(0xD800, 0xDC00)) for _ in range(300))
    odd_usage = end(output_tokens=5).replace(b'"output_tokens"', rb'"x": "\u0000\ud800", "output_tokens"')
    upstream.queue(
        Reply(body=start(model="m").replace(b'"m"', ascii(long).replace("'", '"').encode()) + odd_usage + STOP)
    )
    upstream.queue(Reply(body=HELLO_CUT + error("a\0b", "c\0d")))
    wide = ["".join(chr(chance.randrange(0x10000, 0x20000)) for _ in range(200)) for _ in range(2)]
    session = {"x-claude-code-session-id": wide[0].encode()}
    records = [seat.ask(model=wide[1], headers=session).record, seat.ask(model="\0").record]
    assert [record["outcome"] for record in records] == ["complete", "failed"]
    totalled(ledger)
    assert ledger.other.all("requests", seat=seat.name) == records[::-1]
    assert ledger.all("requests", seat=seat.name, outcome="unrecovered") == records[1:]


def test_totals_are_exact_by_every_grouping_and_outlive_their_records(ledger, upstream):
    seat, costs = ledger.seat(), ["0.1", "0.2", "0.00001", "1234.56789"]
    upstream.queue(Reply(fault="http=529"), *map(costing, costs))
    ids = [seat.ask(headers={"x-claude-code-session-id": f"s{n % 2}"}).record["id"] for n in range(4)]
    totalled(ledger)
    with ledger.store.writing() as connection:
        rows = connection.execute(sa.select(requests).where(requests.c.id.in_(ids))).mappings().all()
        old = {"created_at": datetime.now(UTC) - timedelta(days=5), "totalled": False}
        connection.execute(requests.insert(), [{**row, **old, "id": f"{row['id']}x"} for row in rows])
    totalled(ledger)

    def reports():
        return [
            ledger.all("usage", by=by, seat=seat.name, limit=1) for by in ("seat", "key", "model", "day", "session")
        ]

    for rows in (before := reports()):
        assert sum(Decimal(row["cost_usd"]) for row in rows) == 2 * sum(map(Decimal, costs))
        assert [sum(row[name] for row in rows) for name in ("requests", "recovered")] == [8, 2]
    assert (before[0][0]["cost_usd"], before[0][0]["output_tokens"]) == ("2469.7358", 246_973_572)
    assert ledger.get("usage", seat=seat.name, since="1h")["totals"]["cost_usd"] == "1234.8679"
    assert (ledger.call("POST", "prune", {"before": "2d"})["records"], reports()) == (4, before)
    assert [record["id"] for record in ledger.gateway.command("requests", "--seat", seat.name)] == ids[::-1]


def test_a_budget_counts_what_either_node_spent_and_its_alert_goes_out_once(ledger, upstream):
    seat = ledger.seat(budget_usd=1)
    upstream.queue(costing("1"))
    assert seat.ask().status == 200
    assert ledger.other.gateway.ask(headers={"x-api-key": seat.key}).status == 402
    wait_until(lambda: len(ledger.alerts) >= 2)
    totalled(ledger)
    assert sorted(alert["percent"] for alert in ledger.alerts) == [80, 100]


def test_the_console_and_captures_work(ledger, upstream):
    seat = ledger.seat()
    ledger.call("PATCH", f"keys/{seat.key_id}", {"capture": True})
    upstream.queue(Reply(body=HELLO))
    record = seat.ask().record
    assert "".join(chunk["text"] for chunk in ledger.other.get(f"captures/{record['id']}")["chunks"]).encode() == HELLO
    pages = ["?period=24h", "?period=7d", f"seats?q={seat.name}", f"requests/{record['id']}", "seats/1"]
    pages += [f"requests?seat={seat.name}&model=claude-sonnet-5", f"requests.csv?seat={seat.name}"]
    answers = [ledger.gateway.http.get(f"/console/{page}", headers=ledger.headers) for page in pages]
    assert [answer.status_code for answer in answers] == [200] * len(pages)
    assert all(re.search(r"claude-sonnet-5 \d+ ", text_of(answer)) for answer in answers[:2])
    assert [seat.name in answer.text for answer in (*answers[2:4], *answers[5:])] == [True] * 4


def ids_found(admin, **search):
    return [record["id"] for record in admin.all("requests", **search)]


def test_any_attempts_id_finds_a_record_while_it_runs_and_after_it_is_totalled(ledger, upstream):
    seat, shared = ledger.seat(), {"request-id": "Relay_100%"}
    upstream.queue(Reply(fault="http=529"), Reply(body=HELLO, fault="stall@3"), *[Reply(headers=shared)] * 2)
    with seat.open() as live:
        theirs = [received.id for received in upstream.received]
        assert ids_found(ledger.other, id=theirs[0]) == [live.id]
        assert ledger.send("GET", "requests", id=theirs[0][:-1]).status_code == 404
        upstream.release()
        live.finish()
    both = [seat.ask().record["id"] for _ in range(2)]
    totalled(ledger)
    assert [ids_found(ledger.other, id=one) for one in theirs] == [[live.id]] * 2
    assert ids_found(ledger.other, id=' "Relay_100%" ') == both[::-1]


def test_reads_on_any_node_are_kept_up_to_a_limit_and_pruned_with_their_record(ledger):
    seat = ledger.seat()
    record = seat.ask(headers=RESUMABLE).record

    def positions():
        """Only of those that have ended, since a read's row is written again when it does."""
        return [one["after_id"] for one in ledger.get(f"requests/{record['id']}/reads")["data"] if one["ending"]]

    def rows_left():
        with ledger.store.reading() as connection:
            own = (table.select().where(table.c.request_id == record["id"]) for table in (reads, upstream_ids))
            return [len(connection.execute(query).all()) for query in own]

    read(ledger.other.gateway, record["id"], after=2, key=seat.key)
    wait_until(lambda: positions() == [0, 2])
    for _ in range(MOST_READS):
        read(ledger.other.gateway, record["id"], after=3, key=seat.key)
    wait_until(lambda: positions() == [3] * MOST_READS and rows_left() == [MOST_READS, 1])
    with ledger.store.writing() as connection:
        long_ago = datetime.now(UTC) - timedelta(days=50)
        connection.execute(requests.update().where(requests.c.id == record["id"]).values(created_at=long_ago))
    assert (ledger.call("POST", "prune", {"before": "40d"})["records"], rows_left()) == (1, [0, 0])


def test_a_model_is_found_by_part_of_its_name_but_a_version_is_exact(ledger):
    seat, names = ledger.seat(), ["claude-opus-5", "claude-opus-5-6", "claude-haiku-4-5-20251001", "My%Model"]
    for name in names:
        seat.ask(model=name)
    for typed, found in {
        "OPUS": names[:2],
        "claude-opus-5": names[:1],
        " Opus  5.6 ": names[1:2],
        "claude-opus-5*": names[:2],
        "haiku-4-5": names[2:3],
        "%": names[3:],
        "\\": [],
    }.items():
        records = ledger.all("requests", seat=seat.name, model=typed)
        assert [record["requested_model"] for record in reversed(records)] == found, typed
