from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import ANY

import pytest

from tailrace.config.values import DatabaseURL
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.keys import create_key
from tailrace.gateway.ledger.causes.spikes import find_spikes
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.tables import totals
from tests.gateway.causes.support import SONNET, move_back, send, using
from tests.support.gateway.admin import Admin
from tests.support.gateway.cluster import nodes
from tests.support.gateway.history import tailrace_at
from tests.support.gateway.webhook import Hook
from tests.support.programs import wait_until
from tests.support.sockets import serving_in_thread

MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
# What each day cost up to a Monday, and the usual cost that an alert on that Monday names.
HISTORIES = {
    "three times the usual": ([20] * 28 + [60], 20),
    "just under that": ([20] * 28 + ["59.99"], None),
    "under the floor": ([1] * 28 + ["10.99"], None),
    "at the floor": ([1] * 28 + [11], 1),
    "a new seat": ([1] * 4 + [500], None),
    "after five days": ([1] * 5 + [500], 1),
    "after an idle weekend": ([50, 50, 50, 50, 50, 0, 0] * 4 + [55], None),
    "after a quiet weekend": ([50, 50, 50, 50, 50, 1, 1] * 4 + [55], None),
    "after a holiday": ([50] * 7 + [0] * 21 + [55], None),
    "a weekly job": ([90, 1, 1, 1, 1, 1, 1] * 4 + [100], None),
    "after one costly day": ([20] * 27 + [900, 60], 20),
}


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_rule(request, tmp_path, database):
    url = [DatabaseURL(request.getfixturevalue("postgresql").new_database())] if database == "postgresql" else []
    with Store(tmp_path, *url) as store, store.writing() as connection:
        for seat_id, (name, (costs, _)) in enumerate(HISTORIES.items(), 1):
            key = create_key(AdminTransaction("tests", connection), {"seat": name})
            row = {"seat_id": seat_id, "key_id": key.id, "model": "", "team_id": 0, "upstream": ""}
            days = [{"day": MONDAY.date() - timedelta(n), "cost_usd": str(cost)} for n, cost in enumerate(costs[::-1])]
            connection.execute(totals.insert(), [row | day for day in days])
        found = find_spikes(connection, range(1, len(HISTORIES) + 1), MONDAY, Decimal(3), Decimal(10))
        assert {[*HISTORIES][spike.seat_id - 1]: spike.usual for spike in found} == {
            name: usual for name, (_, usual) in HISTORIES.items() if usual
        }


def test_a_spike_is_told_once_across_nodes_with_its_cause(tmp_path, upstream, time_machine):
    def seat_with_five_days(name):
        seat = admin.seat(name)
        for days in range(1, 6):
            move_back(tmp_path / "data", send(seat, upstream, using(fresh=0, read=1_000_000)), days)
        return seat

    def miss_the_cache(seat, node):
        upstream.queue(using(fresh=1_000_000, read=0))
        node.ask(headers={"x-api-key": seat.key})

    time_machine.move_to(noon := MONDAY.replace(hour=12).timestamp())
    options = {"command": tailrace_at(noon), "spike_floor_usd": "$1.50"}
    with serving_in_thread(Hook) as hook:
        hook.status, hook.taken = 204, []
        with nodes(tmp_path, upstream.url, budget_webhook=hook.url, **options) as (first, second):
            admin = Admin(first)
            seat, later = seat_with_five_days("<!channel>"), seat_with_five_days("later")
            miss_the_cache(seat, first)
            wait_until(lambda: hook.taken)
            for node in (first, second):
                miss_the_cache(seat, node)
            miss_the_cache(later, second)
            wait_until(lambda: len(hook.taken) > 1)
            assert (first.log + second.log).count("Seat <!channel> has spent $2.00 today") == 1
            metrics = "".join(node.http.get("/metrics", headers=admin.headers).text for node in (first, second))
            assert metrics.count('tailrace_spending_spikes_total{seat="<!channel>"} 1.0') == 1
    assert [alert["seat"] for alert in hook.taken] == ["<!channel>", "later"]
    assert hook.taken[0] == {
        "id": ANY,
        "type": "spending_spike",
        "seat": "<!channel>",
        "team": None,
        "day": "2026-03-02",
        "spent_usd": "2.001",
        "usual_usd": "0.201",
        "usual_day": "2026-02-27",
        "cause": "cache",
        "cause_usd": "1.8",
        "cache_miss": None,
        "text": "Seat &lt;!channel&gt; has spent $2.00 today, and $0.201 on a usual day. The main cause is the prompt "
        f"cache (+$1.80). On {SONNET}, cache hits went from 100% to 0%.",
    }
