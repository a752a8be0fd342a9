"""Harmless dialects are mended, and the record says so."""

import re

import pytest

import tailrace
from tailrace.simulator import Reply
from tests.support.frames import HELLO, HELLO_FRAMES, STOP, frame, start
from tests.support.gateway.process import events_in

START, REST = HELLO_FRAMES[0], b"".join(HELLO_FRAMES[1:])

DIALECTS = {
    "event_name": re.sub(rb"event: \w+\n", b"", HELLO),
    "trailer": HELLO + b"data: [DONE]\n\n",
    "event_without_data": START + b"event: content_block_delta\n\n" + REST,
    "repeated_message_start": START + START + REST,
    "byte_order_mark": b"\xef\xbb\xbf" + HELLO,
    "foreign_event": START + b"event: keepalive\ndata: ok\n\n" + REST,
}


@pytest.mark.parametrize("repair", DIALECTS)
@pytest.mark.parametrize("chunks", ["", "chunks=5"])
def test_a_dialect_becomes_the_standard_stream(lingering_gateway, upstream, repair, chunks):
    upstream.queue(Reply(body=DIALECTS[repair], fault=chunks))
    answer = lingering_gateway.ask()
    assert (answer.body, answer.record["repairs"], answer.record["outcome"]) == (HELLO, [repair], "complete")
    assert (answer.record["usage"]["input_tokens"], answer.record["usage"]["output_tokens"]) == (12, 5)


def test_a_compressed_stream_is_inflated_as_it_arrives(gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="gzip,stall@3"))
    with gateway.open(headers={"accept-encoding": "gzip"}) as live:
        live.read_until(b"Hello, ")
        upstream.release()
        answer = live.finish()
    assert (answer.body, answer.record["repairs"]) == (HELLO, ["compressed"])
    assert "content-encoding" not in answer.headers
    assert upstream.received[0].headers["accept-encoding"] == "identity"


@pytest.mark.parametrize("fault", ["close@6", "reset@6", "close@6.5", "reset@6.5"])
def test_a_stop_reason_with_all_blocks_closed_is_a_whole_message(gateway, upstream, fault):
    upstream.queue(Reply(body=HELLO, fault=fault))
    answer = gateway.ask()
    assert events_in(answer.body) == events_in(HELLO)
    assert (answer.ending, answer.record["repairs"]) == (("complete", "complete"), ["missing_message_stop"])


def test_a_message_that_is_whole_in_its_start_gets_its_stop(gateway, upstream):
    whole = start(content=[{"type": "text", "text": "Hi"}], stop_reason="end_turn")
    upstream.queue(Reply(body=whole))
    assert events_in(gateway.ask().body) == events_in(whole + STOP)


def test_usage_that_was_never_reported_is_unknown_and_not_zero(gateway, upstream):
    upstream.queue(Reply(body=start(usage=None) + REST))
    answer = gateway.ask()
    assert tailrace.assemble([answer.body]).text == "Hello, 世界"
    assert answer.record["repairs"] == ["missing_usage"]
    assert list(answer.record["usage"].values()) == [None, 5, None, None]


def test_output_that_was_never_reported_is_estimated(gateway, upstream):
    no_usage = frame("message_delta", delta={"stop_reason": "end_turn"})
    upstream.queue(Reply(body=b"".join(HELLO_FRAMES[:5]) + no_usage + STOP))
    record = gateway.ask().record
    # One token from message_start, and 13 bytes of text at three to a token.
    assert (record["outcome"], record["estimated"], record["usage"]["output_tokens"]) == ("complete", True, 6)
