"""A seat's share of the stream store and a token's number of streams, on each store and across nodes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from tailrace.simulator import Reply
from tests.gateway.cluster.support import expiring_streams, new_token, status_of, two_nodes_keeping_streams
from tests.support.frames import HELLO
from tests.support.gateway.admin import Admin
from tests.support.gateway.budgets import metric
from tests.support.gateway.resumable import RESUMABLE, counting, finished, numbered
from tests.support.programs import wait_until

AT_ITS_SHARE = "This seat has its whole share of the room for resumable streams (max_seat_share of max_stored_size)."
NEXT_TO_NOTHING = 20_000


@pytest.fixture(scope="module")
def pair(stores, tmp_path_factory, shared_simulator):
    settings = {"max_stored_size": "400KB", "recovery": "off", **stores()}
    # A node counts the other's streams four times in each retention, and the tests wait for that.
    with two_nodes_keeping_streams(10, tmp_path_factory.mktemp("shares"), shared_simulator.url, **settings) as both:
        yield both


def used(admin, node):
    return metric(admin, node, "capacity_used", cap="stored_streams")


def clear_the_room(admin, pair):
    """Returns once both nodes count next to no streams, and know that there are several seats."""

    def is_clear():
        return all(used(admin, node) < NEXT_TO_NOTHING for node in pair)

    if not is_clear():
        with expiring_streams(pair):
            wait_until(is_clear)
    wait_until(lambda: all(metric(admin, node, "seat_share") < 1 for node in pair))


def test_a_token_starts_as_many_streams_as_it_may_and_a_repeat_is_not_another(pair, upstream):
    refusals = partial(metric, Admin(pair[1]), pair[1], "capacity_refusals_total", cap="token_streams", seat="web-app")
    before, token = refusals(), new_token(pair[0], max_streams=1) | RESUMABLE
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda node: finished(node, token | {"idempotency-key": "a"}), pair * 3))
    assert ({answer.status for answer in answers}, len({answer.body for answer in answers})) == ({200}, 1)
    refused = finished(pair[1], token | {"idempotency-key": "b"})
    assert (refused.status, refused.record["outcome"], refused.headers["x-should-retry"]) == (403, "failed", "false")
    assert "has started all the streams that it may, which is 1." in refused.error[1]
    assert status_of(pair[0], token | {"idempotency-key": "a", "tailrace-resumable": "false"}) == 403
    assert (status_of(pair[1], token | {"idempotency-key": "a"}), len(upstream.received)) == (200, 1)
    assert refusals() - before == 1


def test_requests_at_both_nodes_at_once_do_not_pass_a_tokens_number(pair, upstream):
    token = new_token(pair[0], max_streams=3)
    assert status_of(pair[0], token, model="claude-opus-5") == 403
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda node: status_of(node, token), pair * 4)) == [200] * 3 + [403] * 5
    assert len(upstream.received) == 3


def test_a_seat_that_fills_its_share_on_both_nodes_ends_only_its_own_streams(pair, upstream):
    here = pair[0]
    admin = Admin(here)
    greedy = {"x-api-key": (seat := admin.seat()).key} | RESUMABLE
    token = new_token(here, seat.key, max_streams=1) | RESUMABLE
    clear_the_room(admin, pair)
    large = Reply(body=counting(50, "x" * 10_000), fault="stall@30")
    upstream.queue(large, large, Reply(body=HELLO, fault="stall@3"))
    with ExitStack() as stack:
        both = [stack.enter_context(node.open(headers=greedy)) for node in pair]
        for live in both:
            live.read_until(b"id: 30\n")
        upstream.release()
        modest = stack.enter_context(here.open(headers=RESUMABLE))
        assert {live.finish().error for live in both} == {("rate_limit_error", AT_ITS_SHARE)}
        wait_until(lambda: used(admin, here) > 400 * 1024)
        refused = finished(here, token)
        assert (refused.status, refused.error[1], refused.headers["retry-after"]) == (429, AT_ITS_SHARE, "2")
        upstream.release()
        assert modest.finish().body == numbered(HELLO)
    assert finished(here).record["outcome"] == "complete"
    clear_the_room(admin, pair)
    assert status_of(here, token) == 200


def test_a_seat_that_grows_is_refused_and_does_not_end_the_stream_of_one_that_holds_more(pair, upstream):
    admin = Admin(here := pair[0])
    growing = {"x-api-key": admin.seat().key} | RESUMABLE
    clear_the_room(admin, pair)
    large = counting(26, "x" * 10_000)
    upstream.queue(Reply(body=large, fault="stall@25"), Reply(body=counting(200, "x" * 1000)))
    with here.open(headers=RESUMABLE) as first:
        first.read_until(b"id: 25\n")
        # Small events take the second seat right up to its share.
        refused = finished(here, growing)
        assert "room for resumable streams" in refused.error[1]
        # A sweep that meets a stream's last commit counts that stream twice, until the next sweep.
        wait_until(lambda: used(admin, here) < len(first.body) + len(refused.body) + NEXT_TO_NOTHING)
        upstream.release()
        assert first.finish().body == numbered(large)


def test_past_the_cap_the_seats_that_hold_much_are_stopped_and_a_modest_one_finishes(pair, upstream):
    admin = Admin(here := pair[0])
    greedy = [{"x-api-key": admin.seat().key} | RESUMABLE for _ in range(3)]
    clear_the_room(admin, pair)
    # Each of these fits in the share that its seat has at the start.
    upstream.queue(*[Reply(body=counting(28, "x" * 10_000), fault="stall@3")] * 3)
    with ExitStack() as stack:
        large = [stack.enter_context(here.open(headers=headers)) for headers in greedy]
        for live in large:
            live.read_until(b"id: 3\n")
        upstream.queue(Reply(body=(small := counting(100)), fault="stall@3", pace=200))
        modest = stack.enter_context(here.open(headers=RESUMABLE))
        modest.read_until(b"id: 3\n")
        upstream.release()
        answers = [live.finish() for live in large]
        assert modest.finish().body == numbered(small)
    assert sum(len(answer.body) for answer in answers) < 2 * 400 * 1024
    ended = [answer for answer in answers if b"message_stop" not in answer.body]
    assert len(ended) >= 2
    assert all("room for resumable streams" in answer.error[1] for answer in ended)
