"""A healthy stream is relayed unchanged, as it is sent."""

import json

import pytest

from tailrace.simulator import Reply
from tests import fixtures
from tests.support.corpus import recordings
from tests.support.frames import HELLO, HELLO_FRAMES, PING, STOP, close_block, end, frame, open_block, start, text
from tests.support.gateway.process import MODES, QUESTION, events_in

COUNTS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def billed(usage):
    return {name: sum(part.get(name) or 0 for part in usage.get("iterations") or [usage]) for name in COUNTS}


@pytest.mark.parametrize(
    "recording", recordings(lambda found: found.complete and "done_sentinel" not in found.features)
)
@pytest.mark.parametrize("mode", MODES)
def test_a_well_formed_recording_is_relayed_byte_for_byte_and_is_billed_as_reported(gateway, upstream, recording, mode):
    upstream.queue(Reply(body=recording.stream))
    answer = gateway.ask(mode=mode)
    assert answer.body == recording.stream
    expected = recording.expected
    assert answer.record["usage"] == billed(expected["usage"])
    has_no_price = expected["model"] in ("primary-model", "fallback-model")
    assert [answer.record[name] for name in ("outcome", "model", "stop_reason", "estimated", "repairs")] == [
        *("complete", expected["model"], expected["stop_reason"], has_no_price, [])
    ]


@pytest.mark.parametrize("recording", recordings(lambda found: "done_sentinel" in found.features))
def test_a_recording_with_a_foreign_trailer_loses_only_that(lingering_gateway, upstream, recording):
    upstream.queue(Reply(body=recording.stream))
    answer = lingering_gateway.ask()
    assert answer.body + b"event: data\ndata: [DONE]\n\n" == recording.stream
    assert (answer.record["repairs"], answer.record["usage"]) == (["trailer"], billed(recording.expected["usage"]))


@pytest.mark.parametrize("recording", recordings(lambda found: not found.complete))
def test_a_broken_recording_ends_in_an_error(gateway, upstream, recording):
    upstream.queue(Reply(body=recording.stream))
    answer = gateway.ask()
    assert answer.error[0] in ("api_error", "overloaded_error")
    assert answer.record["outcome"] == "failed"


@pytest.mark.parametrize("name", fixtures.NAMES)
@pytest.mark.parametrize("chunks", ["", "chunks=1", "chunks=7"])
def test_how_the_upstream_splits_its_bytes_makes_no_difference(gateway, upstream, name, chunks):
    upstream.queue(Reply(body=fixtures.stream(name), fault=chunks))
    assert gateway.ask().body == fixtures.stream(name)


WELL_FORMED = {
    "split character": HELLO,
    "CRLF": HELLO.replace(b"\n", b"\r\n"),
    "CR": HELLO.replace(b"\n", b"\r"),
    "comments and ids": b": hello\n\n" + HELLO.replace(b"event: ", b"id: 7\nevent: ") + b": bye\n\n\n",
    "pings everywhere": PING.join([b"", *HELLO_FRAMES]),
    "unknown event": frame("vertex_event", x=[1]).join([b"", *HELLO_FRAMES]),
    "unknown block": start() + open_block(type="hologram", depth=3) + close_block() + end() + STOP,
    "whole in its start": start(content=[{"type": "text", "text": "Hi"}], stop_reason="end_turn") + STOP,
}


@pytest.mark.parametrize("stream", WELL_FORMED.values(), ids=WELL_FORMED)
@pytest.mark.parametrize("chunks", ["", "chunks=1"])
@pytest.mark.parametrize("mode", MODES)
def test_whatever_the_format_allows_is_relayed_unchanged(lingering_gateway, upstream, stream, chunks, mode):
    upstream.queue(Reply(body=stream, fault=chunks))
    answer = lingering_gateway.ask(mode=mode)
    assert (answer.body, answer.record["outcome"], answer.record["repairs"]) == (stream, "complete", [])


def test_each_event_is_forwarded_before_the_next_is_sent(gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@2,stall@3,stall@4.5,stall@6"))
    with gateway.open() as live:
        for sent in (2, 3, 4, 6):
            assert live.read_until(HELLO_FRAMES[sent - 1]) == b"".join(HELLO_FRAMES[:sent])
            upstream.release()
        assert live.finish().body == HELLO


def test_a_stream_tells_proxies_to_leave_it_alone(gateway):
    headers = gateway.ask().headers
    assert headers["content-type"] == "text/event-stream; charset=utf-8"
    assert (headers["x-accel-buffering"], headers["cache-control"]) == ("no", "no-cache, no-transform")
    assert not {"content-length", "content-encoding"} & set(headers)


def test_an_upstream_that_stays_open_after_the_end_does_not_keep_the_caller(gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@7"))
    assert gateway.ask().body == HELLO
    assert upstream.received[0].finished.wait(20)


def test_a_large_event_is_relayed(gateway, upstream):
    stream = start() + open_block() + text("語" * 2_000_000) + close_block() + end() + STOP
    upstream.queue(Reply(body=stream))
    assert gateway.ask().body == stream


def test_a_long_tool_input_in_small_deltas_is_relayed(gateway, upstream):
    upstream.queue(Reply(tool_calls=[("write", {"text": "x" * 65536})]))
    deltas = [event["delta"] for event in events_in(gateway.ask(max_tokens=9000).body) if "delta" in event][:-1]
    assert json.loads("".join(delta["partial_json"] for delta in deltas)) == {"text": "x" * 65536}


def test_a_message_that_is_not_streamed_is_relayed_unchanged_and_is_billed(gateway, upstream):
    document = json.dumps(fixtures.message("tool_call"), indent=3).encode()
    upstream.queue(Reply(body=document))
    answer = gateway.ask(stream=False)
    assert (answer.status, answer.headers["content-type"], answer.body) == (200, "application/json", document)
    assert answer.record["usage"] == billed(fixtures.message("tool_call")["usage"])
    assert [answer.record[name] for name in ("outcome", "stream", "estimated")] == ["complete", False, False]


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/v1/messages/count_tokens?beta=true"),
        ("GET", "/v1/models?limit=1000&after_id=a%20b%2Fc"),
        ("GET", "/v1/models/claude-sonnet-4-5@20250929"),
    ],
)
def test_calls_that_are_not_billed_are_relayed_unchanged_and_have_no_record(gateway, upstream, method, path):
    upstream.queue(Reply(body=b'{"input_tokens":  7}'))
    answer = gateway.ask(path, method=method, content=json.dumps(QUESTION) if method == "POST" else None)
    assert (answer.status, answer.body, answer.record) == (200, b'{"input_tokens":  7}', None)
    assert [(received.method, received.path) for received in upstream.received] == [(method, path)]


def test_health_needs_no_key(gateway):
    response = gateway.http.get("/healthz")
    assert (response.status_code, response.json()) == (200, {"status": "ok"})
