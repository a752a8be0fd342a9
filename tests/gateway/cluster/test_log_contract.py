"""What the embedded log and Valkey must do alike, with two nodes on each."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

import tailrace
from tailrace.protocol.request.void_thinking import VOID_SIGNATURE
from tailrace.simulator import Reply
from tests.gateway.cluster.support import PATIENCE, expiring_streams, two_nodes_keeping_streams
from tests.support.frames import HELLO, HELLO_CUT, HELLO_FRAMES, close_block, open_block, open_tool, start, tool_input
from tests.support.gateway.cluster import nodes
from tests.support.gateway.process import events_in
from tests.support.gateway.resumable import (
    REWIND,
    cancel,
    counting,
    finished,
    following,
    numbered,
    path_of,
    read,
    refusal,
    started,
    without_ids,
)
from tests.support.programs import wait_until

STALLING = Reply(body=HELLO, fault="stall@3")
WORDS = " ".join(f"w{number}" for number in range(30))
STOPPED = "The gateway stopped before this answer was finished."
# They compare bytes, however long a reader has waited.
NO_PINGS = {"ping_interval": 600}


@pytest.fixture(scope="module")
def pair(stores, tmp_path_factory, shared_simulator):
    settings = {"unread_timeout": PATIENCE, "recovery": "off", **NO_PINGS, **stores()}
    with two_nodes_keeping_streams(600, tmp_path_factory.mktemp("pair"), shared_simulator.url, **settings) as both:
        yield both


def test_a_stream_reads_the_same_on_any_node_from_any_place_until_it_expires(pair, upstream):
    here, there = pair
    upstream.queue(Reply(body=(stream := counting(40, "x" * 20_000)), pace=200))
    with started(here, {"idempotency-key": "read"}) as live, following(there, live.id) as follower:
        assert follower.finish().body == live.finish().body == numbered(stream)
    for after in (0, 1, 17, 44):
        assert read(there, live.id, after).content == numbered(stream, after)
    assert [read(there, live.id, after).status_code for after in (45, 46)] == [204, 400]
    assert read(there, live.id, key=here.new_key("stranger")["key"]).status_code == 404
    with expiring_streams(pair):
        wait_until(lambda: read(there, live.id, 45).status_code == 410)
        assert (refusal(read(here, live.id))[0], finished(there, {"idempotency-key": "read"}).status) == (410, 410)
        assert cancel(there, live.id).json()["outcome"] == "complete"


def test_repeats_at_both_nodes_at_once_are_one_request(pair, upstream):
    upstream.queue(Reply(body=HELLO, pace=50))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda node: finished(node, {"idempotency-key": "once"}), pair * 4))
    assert ({answer.body for answer in answers}, len(upstream.received)) == ({numbered(HELLO)}, 1)
    assert finished(pair[1], {"idempotency-key": "once"}, max_tokens=7).status == 409


def test_any_node_cancels(pair, upstream):
    upstream.queue(STALLING)
    with started(pair[0]) as live:
        live.read_until(b"Hello, ")
        assert cancel(pair[1], live.id).json() == {"id": live.id, "outcome": "cancelled"}
        assert (live.finish().error[0], upstream.received[0].finished.wait(20)) == ("cancelled", True)


def test_a_reader_on_another_node_keeps_a_stream_alive(pair, upstream):
    here, there = pair
    upstream.queue(STALLING, STALLING)
    with ExitStack() as stack:
        with started(here) as watched:
            watched.read_until(b"Hello, ")
            follower = stack.enter_context(following(there, watched.id))
        with started(here) as left:
            left.read_until(b"Hello, ")
        wait_until(lambda: there.record(left.id)["outcome"] == "abandoned" and not upstream.stalled - 1)
        upstream.release()
        assert follower.finish().body == numbered(HELLO)


def test_a_dead_nodes_streams_end_as_recovery_says(stores, tmp_path, upstream):
    text, search = Reply(text=WORDS, fault="stall@10"), [{"type": "web_search_20250305", "name": "web_search"}]
    in_a_call = start() + open_tool() + tool_input('{"a"')
    # What it asks, what its first attempt sends, how many events a reader then has, and what should come of it.
    cases = [
        ({"model": "claude-haiku-4-5"}, text, 10, ("recovered", ["first", "prefill"])),
        ({"mode": "continue"}, text, 10, ("recovered", ["first", "user_turn"])),
        ({"mode": "atomic"}, text, 0, ("recovered", ["first", "retry"])),
        ({"mode": "atomic", "tools": search}, text, 0, ("recovered", ["first", "retry"])),
        ({}, Reply(body=start() + open_block(), fault="stall@2"), 1, ("recovered", ["first", "retry"])),
        ({}, Reply(body=b"".join(HELLO_FRAMES), fault="stall@6"), 6, ("complete", ["first"])),
        ({}, text, 10, ("interrupted", ["first"])),
        ({"mode": "off"}, Reply(fault="wait"), 0, ("interrupted", ["first"])),
        ({"model": "claude-haiku-4-5"}, Reply(body=in_a_call, fault="stall@3"), 3, ("interrupted", ["first"])),
        ({"model": "claude-haiku-4-5", "tools": search}, text, 10, ("interrupted", ["first"])),
        ({"mode": "atomic", "mcp_servers": [{"name": "a"}]}, text, 0, ("interrupted", ["first"])),
    ]
    settings = {"lease_timeout": PATIENCE, "recovery": "safe", **NO_PINGS, **stores()}
    with nodes(tmp_path, upstream.url, **settings) as (dying, survivor), ExitStack() as stack:
        readers = []
        for fields, reply, events, _ in cases:
            upstream.queue(reply)
            live = stack.enter_context(started(dying, {"anthropic-beta": "a-beta"}, **fields))
            readers.append(reader := stack.enter_context(following(survivor, live.id)))
            wait_until(lambda: upstream.stalled == len(readers))
            reader.read_until(b"id: ", events)
        upstream.queue(Reply(body=HELLO_CUT, fault="stall@3"), *[Reply(text=WORDS)] * 5)
        plain = stack.enter_context(dying.open())
        dying.process.kill()
        answers = [reader.finish() for reader in readers]
        wait_until(lambda: survivor.record(plain.id)["outcome"] == "interrupted")
        assert read(survivor, readers[0].id).content == answers[0].body
    for (*_, expected), answer in zip(cases, answers, strict=True):
        assert (answer.record["outcome"], [attempt["method"] for attempt in answer.record["attempts"]]) == expected
        assert answer.body == numbered(without_ids(answer.body))
        assert float(answer.record["attempts"][0]["cost_usd"]) > 0
    assert [tailrace.assemble([answer.body]).text for answer in answers[:6]] == [*[WORDS] * 5, "Hello, 世界"]
    assert {events_in(answer.body)[-1]["error"]["message"] for answer in answers[6:]} == {STOPPED}
    assert (answers[1].record["approximate"], answers[5].record["estimated"]) == (True, False)
    later = upstream.received[len(cases) + 1 :]
    assert [(one.headers["anthropic-beta"], json.loads(one.body)["messages"][0]["content"]) for one in later] == [
        ("a-beta", "Hi")
    ] * 5


def test_every_node_refuses_a_reader_or_a_repeat_that_does_not_accept_rewinds(pair, upstream):
    upstream.queue(Reply(body=HELLO_CUT), Reply(body=HELLO, fault="stall@3"))
    once = {"idempotency-key": "rewind"}

    def check_refusals():
        for node in pair:
            status, message = refusal(read(node, live.id))
            assert (status, "tailrace-rewind: true" in message, "?rewind=true" in message) == (400, True, True)
            repeat = finished(node, once)
            assert (repeat.status, repeat.error) == (400, ("invalid_request_error", message))

    with started(pair[0], REWIND | once, mode="auto") as live:
        live.read_until(b"event: rewind")
        check_refusals()
        upstream.release()
        whole = live.finish().body
    for node in pair:
        assert read(node, live.id, rewind="true").content == finished(node, REWIND | once).body == whole
    check_refusals()
    assert len(upstream.received) == 2


def test_a_dead_nodes_streams_with_voids_rewinds_and_tool_calls_are_finished(stores, tmp_path, upstream):
    thinking, whole = {"thinking": {"type": "adaptive"}}, Reply(thinking="Let me count them.", text=WORDS)
    call = start() + open_tool() + tool_input("{}") + close_block() + open_tool(1, id="toolu_2")

    def cut(*faults):
        return [replace(whole, fault=fault) for fault in faults]

    with nodes(tmp_path, upstream.url, lease_timeout=PATIENCE, **stores()) as (dying, survivor), ExitStack() as stack:
        no_voids = {"x-api-key": dying.command("keys", "create", "--seat", "web-app", "--void-thinking", "off")["key"]}
        # Its headers, its replies, what a reader has when the node dies, and the attempts that it takes.
        cases = [
            ({}, cut("stall@4"), b'" me"', ["first", "retry"]),
            ({}, cut("close@4", "stall@25"), b"w14", ["first", "retry", "user_turn"]),
            (REWIND, cut("close@4", "stall@12"), b"w2", ["first", "retry", "retry"]),
            ({}, [Reply(body=call, fault="stall@5")], b"content_block_stop", ["first"]),
            (no_voids, cut("stall@4"), b'" me"', ["first"]),
        ]
        readers = []
        for headers, replies, last, _ in cases:
            upstream.queue(*replies)
            live = stack.enter_context(started(dying, headers, **thinking))
            readers.append(stack.enter_context(survivor.open(path_of(live.id), method="GET", headers=REWIND)))
            readers[-1].read_until(last)
            wait_until(lambda: upstream.stalled == len(readers))
        upstream.queue(*[whole] * 3)
        dying.process.kill()
        answers = [reader.finish() for reader in readers]
    assert [[one["method"] for one in answer.record["attempts"]] for answer in answers] == [case[-1] for case in cases]
    assert [answer.record["outcome"] for answer in answers] == [*["recovered"] * 4, "interrupted"]
    assert [answer.record["approximate"] for answer in answers] == [False, True, False, False, False]
    assert [tailrace.assemble([answer.body]).text for answer in answers[:3]] == [WORDS] * 3
    assert [answer.body.count(VOID_SIGNATURE.encode()) for answer in answers] == [1, 1, 0, 0, 0]
    assert [answer.body.count(b"event: rewind") for answer in answers] == [0, 0, 2, 0, 0]
    early = answers[3]
    assert (tailrace.assemble([early.body]).stop_reason, early.ending[1]) == ("tool_use", "interrupted")
    names = ("stop_reason", "repairs", "estimated")
    assert [early.record[name] for name in names] == ["tool_use", ["missing_stop_reason"], True]


def test_a_dead_nodes_search_is_neither_repeated_nor_left_off_the_record(tmp_path, upstream):
    tools, reply = [{"type": "web_search_20250305", "name": "web_search"}], Reply(search="mills", text=WORDS)
    with nodes(tmp_path, upstream.url) as (dying, survivor):
        upstream.queue(replace(reply, fault="stall@7"), reply)
        with started(dying, tools=tools) as live, following(survivor, live.id) as reader:
            reader.read_until(b"event: content_block_stop", times=2)
            dying.process.kill()
            answer = reader.finish()
    attempts = answer.record["attempts"]
    searches = [sum(line["count"] for line in one["cost_lines"] if line["item"] == "web_search") for one in attempts]
    assert ([one["method"] for one in attempts], searches) == (["first", "paused_turn"], [1, 0])
    assert tailrace.assemble([answer.body]).text == WORDS


def test_text_from_a_user_turn_is_still_approximate_after_a_takeover_unless_it_is_rewound(tmp_path, upstream):
    long = " ".join(f"word{number}" for number in range(120))
    with nodes(tmp_path, upstream.url) as (dying, survivor), ExitStack() as stack:
        readers = []
        for headers in ({}, REWIND):
            upstream.queue(Reply(text=long, fault="close@80"), Reply(text=long, fault="stall@30"))
            live = stack.enter_context(started(dying, headers))
            readers.append(stack.enter_context(survivor.open(path_of(live.id), method="GET", headers=headers)))
            readers[-1].read_until(b"word85")
            wait_until(lambda: survivor.record(readers[-1].id)["approximate"] and upstream.stalled == len(readers))
        upstream.queue(*[Reply(text=long, continuation="refuse")] * 3)
        dying.process.kill()
        records = [reader.finish().record for reader in readers]
    assert [(one["outcome"] == "recovered", one["approximate"]) for one in records] == [(False, True), (True, False)]
