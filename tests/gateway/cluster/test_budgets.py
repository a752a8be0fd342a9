"""Budgets across two nodes, on PostgreSQL and Valkey."""

import json
from decimal import Decimal
from types import SimpleNamespace

import pytest

from tailrace.simulator import Reply
from tests.gateway.batches.support import Caller, params
from tests.gateway.cluster.support import new_token, status_of
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.budgets import (
    A_DOLLAR,
    budget_of,
    burst,
    callers,
    code_in,
    cost_of,
    cut_after,
    new_team,
    overall_budget,
    waiting_on,
)
from tests.support.gateway.cluster import nodes
from tests.support.gateway.process import Gateway
from tests.support.gateway.resumable import RESUMABLE
from tests.support.outside.servers import Valkey
from tests.support.programs import wait_until


@pytest.fixture(scope="module")
def server():
    with Valkey() as server:
        yield server


@pytest.fixture(scope="module")
def both(tmp_path_factory, shared_simulator, postgresql, server):
    stores = {"database_url": postgresql.new_database(), "redis_url": server.url}
    settings = {"budget_wait": 100, "retry_delay": 0.001, "recovery": "off"}
    with nodes(tmp_path_factory.mktemp("budgets"), shared_simulator.url, **stores, **settings) as both:
        yield both


@pytest.fixture(scope="module")
def admin(both):
    return Admin(both[0])


def on(node, seat):
    def ask(headers=(), **fields):
        return node.ask(headers={"x-api-key": seat.key, **dict(headers)}, **fields)

    return SimpleNamespace(ask=ask)


def keys_like(server, pattern):
    with server.client() as client:
        return [key.decode() for key in client.keys(f"tailrace:*:{pattern}")]


@pytest.mark.parametrize(
    ("rule", "budget", "at_once", "spent"),
    [("strict", "10.5", 10, 11), ("loose", "2.5", 60, 60)],
)
def test_300_at_once_against_a_teams_last_dollars(admin, both, upstream, server, rule, budget, at_once, spent):
    team = new_team(admin, budget_usd=str(100 + Decimal(budget)), budget_rule=rule)
    upstream.queue(costing("100"))
    admin.seat(team=team).ask()
    with overall_budget(admin, "1000"):
        seats = [admin.seat(team=team, budget_usd="1000", end_user_rpm=1000) for _ in range(5)]
        outcome = burst(admin, both, upstream, seats, headers={"tailrace-end-user": "ana"})
    assert outcome == (at_once, {(200, None): spent, (402, "team_budget"): 300 - spent})
    assert cost_of(admin, seats) == spent
    assert (spent - Decimal(budget) <= 1) == (rule == "strict")
    wait_until(lambda: not keys_like(server, "load:team:*") + keys_like(server, "load:overall:*"))


def test_an_end_users_limits_hold_across_nodes_and_leave_only_keys_that_expire(admin, both, upstream, server):
    ana, spender = {"tailrace-end-user": "ana@example.com"}, admin.seat(end_user_budget_usd="2.5")
    assert burst(admin, both, upstream, [spender], 20, ana) == (2, {(200, None): 3, (402, "end_user_budget"): 17})
    hurried = admin.seat(end_user_rpm=3)
    assert burst(admin, both, upstream, [hurried], 20, ana) == (3, {(200, None): 3, (429, "end_user_rate_limit"): 17})
    keys = keys_like(server, "*end_user:*")
    with server.client() as client:
        assert (any("example" in key for key in keys), -1 in map(client.ttl, keys), bool(keys)) == (False, False, True)


def test_waiting_requests_get_in_in_the_order_in_which_they_came_to_any_node(admin, both, upstream):
    seat = admin.seat(budget_usd="1.5")
    with callers(upstream) as pool:
        answers = [pool.running(on(both[0], seat), system="0", **A_DOLLAR)]
        for number, node in enumerate([1, 0, 0, 1, 1, 0], start=1):
            answers.append(pool.submit(on(both[node], seat).ask, system=str(number), **A_DOLLAR))
            wait_until(lambda number=number: budget_of(seat, "seat")["waiting"] == waiting_on(admin, *both) == number)
        upstream.release()
        assert [answer.result().status for answer in answers] == [200] * 7
    assert "".join(json.loads(received.body)["system"] for received in upstream.received) == "0123456"


def test_further_attempts_on_two_nodes_neither_wait_for_each_other_nor_pass_the_bound(admin, both, upstream):
    seat = admin.seat(team=new_team(admin, budget_usd="4.1"))
    with callers(upstream) as pool:
        answers = [pool.running(on(node, seat), cut_after(0.7), mode="safe", **A_DOLLAR) for node in both * 2]
        upstream.queue(*[costing("1")] * 4)
        upstream.release()
        assert sorted(answer.result().status for answer in answers) == [200, 200, 402, 402]
    assert cost_of(admin, [seat]) == Decimal("4.8")


def test_a_batchs_hold_counts_on_the_other_node_at_once(admin, both, upstream, server):
    caller = Caller(admin, team=new_team(admin, budget_usd="0.52"))
    assert on(both[1], caller.seat).ask().status == 200
    upstream.hold_batches()
    batch = caller.send(params(max_tokens=100_000))
    assert code_in(on(both[1], caller.seat).ask().body) == "team_budget"
    upstream.end_batch(batch.id)
    caller.batches.retrieve(batch.id)
    with server.client() as client:
        assert {client.get(key) for key in keys_like(server, "batches:team:*")} <= {b"0", None}
    # If the other node read the hold from the database meanwhile, it keeps that until its next reading.
    wait_until(lambda: on(both[1], caller.seat).ask().status == 200)


@pytest.mark.parametrize("limits", [{"concurrency": 1}, {"rpm": 2}])
def test_a_request_that_its_token_refuses_takes_nothing_from_the_seat_on_the_other_node(admin, both, upstream, limits):
    seat = admin.seat(**limits)
    token = new_token(both[0], seat.key, max_streams=1)
    assert [status_of(both[0], token), status_of(both[0], token), on(both[1], seat).ask().status] == [200, 403, 200]


def test_a_node_of_the_first_release_and_a_new_one_count_each_others_load(admin, both, upstream, server):
    seat = admin.seat(budget_usd="1.5")
    with callers(upstream) as pool, server.client() as client:
        others = keys_like(server, "load:[0-9]*")
        first = pool.running(seat, **A_DOLLAR)
        (load,) = {*keys_like(server, "load:[0-9]*")} - {*others}
        (living,) = keys_like(server, "nodes")
        client.zadd(living, {"node-old": 2**40})
        client.hset(load, "node-old", "1 1000000000 0 0")
        waiting = pool.in_line(admin, seat, **A_DOLLAR)
        # The old script reads the first four numbers of a load, and passes over the rest.
        wait_until(lambda: any(value.startswith(b"1 1000230000 0 0;") for value in client.hvals(load)))
        upstream.release()
        assert (first.result().status, seat.usage("running", "held_usd"), waiting.done()) == (200, (1, "1"), False)
        client.hset(load, "node-old", "0 0 0 0")
        assert waiting.result().status == 200
        client.zrem(living, "node-old")


def test_a_stream_that_is_taken_over_still_counts_against_its_team_and_its_end_user(
    tmp_path, upstream, postgresql, valkey
):
    stores = {"database_url": postgresql.new_database(), "redis_url": valkey.url}
    with nodes(tmp_path, upstream.url, **stores, drain_timeout=0.01) as (leaving, staying):
        admin, ana = Admin(staying), {"tailrace-end-user": "ana"}
        seat = admin.seat(team=new_team(admin, budget_usd="5"), end_user_budget_usd="1.5")
        upstream.queue(Reply(body=HELLO, fault="stall@1"), costing("1.5", "wait"))
        with leaving.open(headers={"x-api-key": seat.key} | ana | RESUMABLE, mode="atomic", **A_DOLLAR) as live:
            wait_until(lambda: upstream.stalled)
            leaving.process.terminate()
            # Once it has gone, the only stalled reply is the second, and no signal can catch it as it exits.
            assert leaving.process.wait(30) == 0
            wait_until(lambda: len(upstream.received) == 2 and upstream.received[0].finished.is_set())
            wait_until(lambda: upstream.stalled)
        budget = budget_of(seat, "team")
        assert (budget["running"], round(Decimal(budget["held_usd"]), 2)) == (1, 1)
        upstream.release()
        wait_until(lambda: seat.get(f"requests/{live.id}")["outcome"] == "recovered")
        assert budget_of(seat, "team")["spent_usd"] == seat.get(f"requests/{live.id}")["cost_usd"]
        assert code_in(seat.ask(headers=ana).body) == "end_user_budget"


def test_without_valkey_an_answer_is_still_recovered_and_a_new_request_is_refused(tmp_path, upstream, postgresql):
    with (
        Valkey() as valkey,
        Gateway(tmp_path, upstream.url, database_url=postgresql.new_database(), redis_url=valkey.url) as gateway,
        callers(upstream) as pool,
    ):
        admin = Admin(gateway)
        seat = admin.seat(team=new_team(admin, budget_usd="5"))
        answer = pool.running(seat, cut_after(0.5), mode="safe", **A_DOLLAR)
        upstream.queue(costing("1"))
        valkey.stop()
        upstream.release()
        assert (answer.result().record["outcome"], seat.ask().status) == ("recovered", 503)
        valkey.start()
        wait_until(lambda: seat.ask(max_tokens=0).status == 200)
        budget = budget_of(seat, "team")
        assert (Decimal(budget["spent_usd"]), budget["held_usd"]) == (cost_of(admin, [seat]), "0")
