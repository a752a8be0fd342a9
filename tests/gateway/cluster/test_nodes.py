"""Two nodes behind nginx, on PostgreSQL and Valkey, while something goes wrong."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import httpx2
import psutil
import pytest

from tailrace.simulator import Reply, Simulator
from tests.gateway.cluster.support import PATIENCE, TEXT, check, reading
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin, costing
from tests.support.gateway.cluster import balanced, nodes, restart
from tests.support.gateway.process import OUR_PING, events_in
from tests.support.gateway.resumable import finished, following, path_of, read, started
from tests.support.programs import wait_until

STREAMS = 200
STALLING = Reply(body=HELLO, fault="stall@3")


@pytest.fixture
def cluster(tmp_path, postgresql, valkey):
    @contextmanager
    def start(**settings):
        stores = {"database_url": postgresql.new_database(), "redis_url": valkey.url}
        with (
            Simulator(Reply(text=TEXT)) as upstream,
            nodes(tmp_path, upstream.url, **stores, **settings) as both,
            balanced(both, tmp_path) as url,
        ):
            yield SimpleNamespace(upstream=upstream, nodes=both, url=url, key=both[0].key, admin=Admin(both[1]))

    return start


def flowing(count):
    """Each stops somewhere in its text, so that none has ended when the trouble comes."""
    return [Reply(text=TEXT, pace=20, fault=f"stall@{6 + number % 19}") for number in range(count)]


def under_way(it, readers):
    wait_until(lambda: len(it.upstream.received) == len(readers))
    wait_until(lambda: all(len(reader.frames) > 2 for reader in readers if reader.kind[0] != "atomic"))


def release_until_done(upstream, readers):
    def done():
        if upstream.stalled:
            with suppress(TimeoutError):
                upstream.release(0.1)
        return all(reader.ended for reader in readers)

    wait_until(done, 60)


def test_kill_9_loses_no_answer_and_readers_need_no_connections_of_their_own(cluster, valkey, postgresql):
    with cluster(lease_timeout=PATIENCE) as it:
        it.upstream.queue(*flowing(STREAMS))
        with reading(it.url, it.key, STREAMS) as readers:
            under_way(it, readers)
            it.nodes[0].process.kill()
            release_until_done(it.upstream, readers)
        outcomes = Counter(record["outcome"] for record in check(readers, it.admin))
        assert outcomes["complete"] + outcomes["recovered"] + outcomes["interrupted"] == STREAMS
        assert (outcomes["recovered"] > 50, len(it.upstream.received)) == (True, STREAMS + outcomes["recovered"])
        ports = Counter(
            one.raddr.port for one in psutil.Process(it.nodes[1].process.pid).net_connections() if one.raddr
        )
        assert (0 < ports[valkey.port] <= 10, 0 < ports[postgresql.port] <= 10) == (True, True)


def test_a_stream_is_its_users_on_every_node_and_after_a_takeover(cluster):
    with cluster(drain_timeout=0.1) as it:
        first, second = it.nodes
        ann, bob = ({"tailrace-end-user": name, "idempotency-key": "1"} for name in ("ann", "bob"))
        tokens = [
            first.http.post(
                "/tailrace/v1/tokens", headers=first.headers, json={"scope": ["read", "cancel"], "user": name}
            )
            for name in ("ann", "bob")
        ]
        anns_token, bobs_token = ({"x-api-key": token.json()["token"]} for token in tokens)

        def statuses(method, path, *callers):
            return [second.http.request(method, path, headers=second.headers | one).status_code for one in callers]

        it.upstream.queue(Reply(text=TEXT, fault="stall@5"), Reply(text=TEXT, fault="stall@5"))
        with started(first, ann) as live:
            path = path_of(live.id)
            wait_until(lambda: it.upstream.stalled)
            assert statuses("GET", path, bob, bobs_token) == [404, 404]
            assert statuses("POST", f"{path}/cancel", bob, bobs_token) == [404, 404]
            first.process.terminate()
            # Once it has gone, no signal can catch it as it exits.
            assert first.process.wait(30) == 0
            wait_until(lambda: len(it.upstream.received) == 2, 30)
        assert statuses("POST", f"{path}/cancel", bob, bobs_token, anns_token) == [404, 404, 200]
        assert statuses("GET", path, bob, bobs_token, ann, anns_token, {}) == [404, 404, 200, 200, 200]
        repeats = [finished(second, one).headers["tailrace-request-id"] for one in (ann, bob)]
        assert ([one == live.id for one in repeats], len(it.upstream.received)) == ([True, False], 3)


def test_a_rolling_restart_loses_no_answer(cluster):
    with cluster(drain_timeout=0.3, lease_timeout=60) as it:
        it.upstream.queue(*flowing(STREAMS))
        with reading(it.url, it.key, STREAMS) as readers:
            under_way(it, readers)
            it.upstream.queue(*[Reply(text=TEXT, fault="stall@3")] * 20)
            for node in it.nodes:
                node.process.terminate()
                assert node.process.wait(30) == 0
                # Those 20 are to be handed over twice, so the first node must not come back in time to take them.
                wait_until(lambda: len(it.upstream.received) >= STREAMS + 20)
                restart(node)
            release_until_done(it.upstream, readers)
        records = check(readers, it.admin)
        assert Counter(record["outcome"] for record in records) == {"recovered": 160, "interrupted": 40}
        assert max(len(record["attempts"]) for record in records) == 3


def test_a_node_that_wakes_past_its_lease_changes_nothing_but_its_own_plain_streams(cluster):
    # However long the node is frozen, no ping falls due in its plain stream.
    with cluster(lease_timeout=PATIENCE, ping_interval=600) as it, ExitStack() as stack:
        frozen, other = it.nodes
        it.upstream.queue(*flowing(STREAMS), STALLING)
        with reading(it.url, it.key, STREAMS) as readers:
            under_way(it, readers)
            plain = stack.enter_context(frozen.open())
            frozen.process.send_signal(signal.SIGSTOP)
            # Its upstreams go on, so it wakes to whole answers that it must not store.
            wait_until(lambda: it.upstream.stalled == STREAMS + 1)
            it.upstream.release()
            wait_until(lambda: not it.admin.all("requests", outcome="running"), 60)
            before = it.admin.all("requests", limit=1000)
            assert other.record(plain.id)["outcome"] == "interrupted"
            frozen.process.send_signal(signal.SIGCONT)
            assert plain.finish().body == HELLO
            # A call to a store that the freeze caught fails on waking, and the node then needs a second try.
            wait_until(lambda: other.record(plain.id)["outcome"] == "complete")
            wait_until(lambda: frozen.http.get("/readyz").json() == {"status": "ok"})
        records = check(readers, it.admin)
        assert records == [record for record in before if record["resumable"]]
        assert sum(record["outcome"] == "recovered" for record in records) > 50
        assert finished(frozen).record["outcome"] == "complete"


def test_restarting_postgresql_and_then_valkey_under_load_loses_nothing(cluster, postgresql, valkey):
    with cluster(lease_timeout=60, ping_interval=0.3) as it, ExitStack() as stack:
        one, other = it.nodes
        limited = {"x-api-key": it.admin.seat(concurrency=100).key}
        it.upstream.queue(*[Reply(text=TEXT, fault="stall@8,stall@16")] * 60, *[STALLING] * 4)
        with reading(it.url, it.key, 60) as readers:
            under_way(it, readers)
            plain = [stack.enter_context(node.open()) for node in it.nodes * 2]
            wait_until(lambda: it.upstream.stalled == 64)

            postgresql.stop()
            try:
                it.upstream.release()
                assert [live.read_until(b"message_stop").replace(OUR_PING, b"") for live in plain] == [HELLO] * 4
                wait_until(lambda: {node.http.get("/readyz").status_code for node in it.nodes} == {503})
                assert one.ask().error == ("api_error", "The gateway cannot use its database, so it gives no answers.")
                wait_until(lambda: all(len(reader.frames) == 16 for reader in readers if reader.kind[0] != "atomic"))
            finally:
                postgresql.start()
            wait_until(lambda: {node.http.get("/readyz").status_code for node in it.nodes} == {200})
            assert [other.record(live.id)["outcome"] for live in plain] == ["complete"] * 4
            watcher = stack.enter_context(following(other, readers[0].id))

            valkey.stop()
            try:
                it.upstream.release()
                watcher.read_until(OUR_PING, watcher.body.count(OUR_PING) + 2)
                refused = "The gateway cannot use Valkey, so it gives no answers."
                assert [finished(one).error[1], one.ask(headers=limited).error[1]] == [refused] * 2
                assert (one.ask().status, any(reader.ended for reader in readers)) == (200, False)
                wait_until(lambda: one.http.get("/readyz").json() == {"status": "stream_log_down"})
            finally:
                valkey.start()
        assert {record["outcome"] for record in check(readers, it.admin)} == {"complete"}
        assert events_in(watcher.finish().body)[-1]["type"] == "message_stop"
        assert one.ask(headers=limited).status == 200


def test_a_valkey_that_stays_away_or_forgets_ends_streams_in_an_error(cluster, valkey):
    with cluster(lease_timeout=PATIENCE) as it:
        here, there = it.nodes
        it.upstream.queue(Reply(body=HELLO, fault="stall@3,stall@4"), STALLING)
        with started(here) as live, following(there, live.id) as follower:
            follower.read_until(b"Hello, ")
            valkey.stop()
            try:
                it.upstream.release()
                for reader in (live, follower):
                    assert reader.finish().error[1] == "The gateway cannot use Valkey, so it gives no answers."
            finally:
                valkey.start()
        rest = wait_until(lambda: (got := read(there, live.id, 4)).status_code == 200 and got.content)
        assert ([event["type"] for event in events_in(rest)], there.record(live.id)["outcome"]) == (
            ["error"],
            "interrupted",
        )

        with started(here) as live, following(there, live.id) as follower:
            follower.read_until(b"Hello, ")
            with valkey.client() as client:
                client.flushall()
            for reader in (live, follower):
                assert reader.finish().error[1] == "The gateway has lost this stream: Valkey no longer has it."
        wait_until(lambda: there.record(live.id)["outcome"] == "interrupted")
        assert (read(there, live.id).status_code, finished(there).record["outcome"]) == (404, "complete")


def test_a_seats_limits_hold_across_nodes(cluster):
    def ask(headers, node, **fields):
        return node.ask(headers=headers, **fields).status

    def all_at_once(count, **limits):
        seat = it.admin.seat(**limits)
        it.upstream.queue(*[Reply(body=costing("0.010024").body, fault="wait")] * 5)
        with ThreadPoolExecutor(count) as pool:
            asking = partial(ask, {"x-api-key": seat.key}, max_tokens=1000)
            answers = [pool.submit(asking, node) for node in it.nodes * (count // 2)]
            wait_until(lambda: sum(answer.done() for answer in answers) + it.upstream.stalled == count)
            assert it.admin.get(f"seats/{seat.name}")["running"] == seat.usage("running")[0] == 5
            it.upstream.release()
        return seat, Counter(answer.result() for answer in answers)

    with cluster() as it:
        seat, statuses = all_at_once(60, budget_usd="0.051", budget_rule="loose")
        assert statuses == {200: 5, 402: 55}
        assert seat.usage("spent_usd", "held_usd", "running") == ("0.0501", "0", 0)
        assert all_at_once(20, concurrency=5)[1] == all_at_once(20, rpm=5)[1] == {200: 5, 429: 15}

        # One after the other, each on the node that has not seen the last.
        key = {"x-api-key": it.admin.seat(budget_usd="5", concurrency=1).key}
        it.upstream.queue(*[costing("1")] * 5)
        assert [ask(key, node) for node in it.nodes * 4] == [200] * 5 + [402] * 3
        assert httpx2.get(f"{it.url}/readyz", trust_env=False).json() == {"status": "ok"}
