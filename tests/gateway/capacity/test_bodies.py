import gzip
import json
import sys

import pytest

from tailrace.simulator import Reply
from tests.gateway.capacity.support import KB, Crowded, answer_on, body_of
from tests.support.frames import HELLO
from tests.support.gateway.process import QUESTION
from tests.support.gateway.resumable import RESUMABLE, cancel
from tests.support.programs import wait_until

CAP = "max_bodies_size = '1000KB'"
FULL = 429, "seat_bodies_limit", "2"
IN_A_SMALL_CONTAINER = """
from tailrace.cli import main
from tailrace.gateway.capacity import node
node.usable_memory = lambda: 3000 * 1024
main()
"""
PATHS = ["/v1/messages", "/v1/messages/count_tokens", "/v1/messages/batches"]


def holds(node, size):
    wait_until(lambda: node.used("bodies") == size)


@pytest.mark.parametrize("path", PATHS)
def test_a_body_past_the_seats_share_is_refused_unread_and_another_seat_is_served(node, path):
    node.reload(CAP)
    with node.begin(node.greedy, {"content-length": 700 * KB}):
        holds(node, 700 * KB)
        with node.begin(node.greedy, {"content-length": 101 * KB}, path) as refused:
            assert answer_on(refused) == FULL
        assert node.modest.ask(content=body_of(240 * KB)).record["outcome"] == "complete"
        full = node.modest.ask(content=body_of(241 * KB))
        assert full.status == full.record["status"] == 503
        assert full.error[1] == "This gateway has no more room for request bodies (max_bodies_size)."


def test_chunks_and_inflated_bytes_count(node):
    node.reload(CAP)
    with node.begin(node.greedy, {"transfer-encoding": "chunked"}) as chunked:
        chunked.sendall(b"%x\r\n%b\r\n" % (700 * KB, b" " * 700 * KB))
        holds(node, 700 * KB)
        answer = node.greedy.ask(content=gzip.compress(body_of(200 * KB)), headers={"content-encoding": "gzip"})
        assert answer.error[1].startswith("This seat has its whole share of the room for request bodies")
        with node.begin(node.greedy, {"transfer-encoding": "chunked"}) as second:
            second.sendall(b"%x\r\n%b\r\n" % (101 * KB, b" " * 101 * KB))
            assert answer_on(second) == FULL


def test_a_body_that_could_never_fit_is_not_to_be_sent_again(node):
    node.reload(CAP)
    with node.begin(node.greedy, {"content-length": 801 * KB}) as refused:
        assert answer_on(refused) == (413, None, None)
    node.reload(f"{CAP}\nmax_seat_share = 1")
    assert node.greedy.ask(content=body_of(1000 * KB)).status == 200


def test_the_default_cap_lets_in_one_body_of_any_size_and_small_ones_beside_it(tmp_path, upstream):
    large = body_of(2000 * KB)
    batch = json.dumps({"requests": [{"custom_id": "a", "params": json.loads(large) | {"stream": False}}]})
    with Crowded(tmp_path, upstream.url, command=[sys.executable, "-c", IN_A_SMALL_CONTAINER]) as node:
        upstream.queue(*[Reply(body=HELLO)] * 2)
        for sent in ({"content": large}, {"content": gzip.compress(large), "headers": {"content-encoding": "gzip"}}):
            assert node.ask(**sent).record["outcome"] == "complete"
            holds(node, 0)
        first, second = node.admin.seat(), node.admin.seat()
        wait_until(lambda: node.metric("seat_share") < 1)
        assert first.ask("/v1/messages/batches", content=batch).status == 200
        holds(node, 0)
        upstream.queue(Reply(body=HELLO, fault="stall@3"), Reply(body=HELLO))
        with first.open(content=large):
            assert node.used("bodies") == 600 * KB
            with node.begin(second, {"content-length": len(large)}) as refused:
                assert answer_on(refused) == (503, "node_bodies_limit", "2")
            assert second.ask(content=body_of(300 * KB)).status == 200
        holds(node, 0)


def test_a_resumable_streams_body_counts_until_its_end_whoever_reads(node, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with node.greedy.open(content=body_of(50 * KB), headers=RESUMABLE | {"idempotency-key": "kept"}) as live:
        live.read_until(b"id: 3")
        with node.greedy.open(content=body_of(50 * KB), headers=RESUMABLE | {"idempotency-key": "kept"}):
            assert node.used("bodies") == 50 * KB
    wait_until(lambda: node.used("connections") == 0)
    assert node.used("bodies") == 50 * KB
    cancel(node, live.id, node.greedy.key)


def test_a_request_that_waits_for_a_budget_counts_until_its_caller_leaves(node, upstream):
    seat, body = node.admin.seat(budget_usd="0.07", budget_rule="strict"), body_of(2 * KB)
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with seat.open(content=body):
        with node.begin(seat, {"content-length": len(body)}) as waiting:
            waiting.sendall(body)
            wait_until(lambda: node.metric("waiting_requests") == 1)
            assert node.used("bodies") == 4 * KB
        holds(node, 2 * KB)


@pytest.mark.parametrize("path", PATHS)
def test_room_is_given_back_however_the_reading_ends(node, path):
    for fields, sent, status in [
        ({"content-length": 5}, b"{nope", 400),
        ({"content-length": 5, "content-encoding": "gzip"}, b"{nope", 400),
        ({"transfer-encoding": "chunked"}, b"1\r\n{\r\n", None),
        ({"content-length": 500}, b"{", None),
    ]:
        with node.begin(node.greedy, fields, path) as connection:
            connection.sendall(sent)
            assert answer_on(connection)[0] == status if status else wait_until(lambda: node.used("bodies"))
        holds(node, 0)
    node.reload("caller_timeout = 0.2")
    with node.begin(node.greedy, {"content-length": 500}, path) as slow:
        assert (answer_on(slow)[0], node.used("bodies")) == (408, 0)


def test_room_is_given_back_however_the_answer_ends(node, upstream):
    for headers in ({}, RESUMABLE):
        for fault in ("", "http=400", "reset@1"):
            upstream.queue(Reply(fault=fault))
            node.greedy.ask(headers=headers)
            holds(node, 0)
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with node.greedy.open(content=body_of(KB)):
        holds(node, KB)
    batch = json.dumps({"requests": [{"custom_id": "a", "params": QUESTION}]})
    assert node.greedy.ask("/v1/messages/batches", content=batch).status == 200
