"""The caller is told the truth: by HTTP status while that is possible, and by an `error` event after."""

import json
import threading

import pytest

import tailrace
from tailrace.simulator import Reply
from tests.support.frames import (
    HELLO,
    HELLO_CUT,
    HELLO_FRAMES,
    PING,
    STOP,
    close_block,
    error,
    open_block,
    open_tool,
    start,
    text,
    tool_input,
)
from tests.support.gateway.process import Gateway, events_in
from tests.support.sockets import refusing_port, server_that_says

NOTHING = dict.fromkeys(["input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"], 0)
TOO_LONG = b'{"type": "error",  "error": {"type": "invalid_request_error", "message": "prompt is too long"}}'


@pytest.mark.parametrize("how", ["close", "reset"])
@pytest.mark.parametrize("position", [2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5])
def test_a_cut_gives_all_the_whole_events_and_then_an_error(gateway, upstream, how, position):
    upstream.queue(Reply(body=HELLO, fault=f"{how}@{position}"))
    answer = gateway.ask()
    assert events_in(answer.body)[:-1] == events_in(HELLO)[: int(position)]
    assert (answer.status, answer.error[0], answer.ending) == (200, "api_error", ("failed", "cut"))
    assert (answer.record["stop_reason"], answer.record["estimated"]) == (None, True)
    assert tuple(answer.record["error"].values()) == answer.error


@pytest.mark.parametrize("fault", ["hangup", "close@0", "reset@0", "close@0.5", "reset@1", "close@1", "close@1.5"])
def test_a_cut_before_any_content_is_an_http_error(gateway, upstream, fault):
    upstream.queue(Reply(body=HELLO, fault=fault))
    answer = gateway.ask()
    assert (answer.status, answer.error[0], answer.ending) == (502, "api_error", ("failed", "cut"))
    assert answer.record["status"] == 502


def test_a_cut_inside_a_tool_call_never_yields_a_runnable_call(gateway, upstream):
    upstream.queue(Reply(body=start() + open_tool() + tool_input('{"table":"users",')))
    answer = gateway.ask()
    assert [event["type"] for event in events_in(answer.body)][-2:] == ["content_block_delta", "error"]
    with pytest.raises(tailrace.APIError, match=r"inside block 0 \(tool_use\)") as raised:
        tailrace.assemble([answer.body])
    assert raised.value.partial.content[0].input is None


def test_an_error_event_after_content_is_relayed_unchanged(gateway, upstream):
    upstream.queue(Reply(body=HELLO_CUT + error() + text("more") + STOP))
    answer = gateway.ask()
    assert (answer.body, answer.ending) == (HELLO_CUT + error(), ("failed", "error_event"))


@pytest.mark.parametrize("before", [b"", PING + start() + PING])
@pytest.mark.parametrize(("kind", "status"), [("overloaded_error", 529), ("rate_limit_error", 429), ("new_error", 500)])
def test_an_error_event_before_content_gets_the_status_of_its_type(gateway, upstream, before, kind, status):
    upstream.queue(Reply(body=before + error(kind, "Try later")))
    answer = gateway.ask()
    assert (answer.status, answer.error, answer.ending) == (status, (kind, "Try later"), ("failed", "error_event"))


@pytest.mark.parametrize("stream", [True, False])
def test_an_error_body_under_200_gets_its_status_back(gateway, upstream, stream):
    upstream.queue(Reply(body=TOO_LONG))
    answer = gateway.ask(stream=stream)
    assert (answer.status, answer.body, answer.record["repairs"]) == (400, TOO_LONG, ["error_body"])
    assert len(upstream.received) == 1


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("status", [400, 404, 413, 429, 500, 529])
def test_an_http_error_keeps_its_status_its_wording_and_its_advice(gateway, upstream, stream, status):
    advice = {"retry-after": "7", "x-should-retry": "false", "request-id": "req_7"}
    upstream.queue(Reply(status=status, body=TOO_LONG, headers=advice))
    logged_before = gateway.log
    answer = gateway.ask(stream=stream)
    assert (answer.status, answer.body, answer.ending) == (status, TOO_LONG, ("failed", "http_error"))
    assert {name: answer.headers[name] for name in advice} == advice
    assert (answer.record["usage"], answer.record["estimated"]) == (NOTHING, False)
    # An upstream's words may quote the prompt.
    (line,) = [line for line in gateway.log.removeprefix(logged_before).splitlines() if answer.record["id"] in line]
    assert line.endswith(f"the upstream {'failed' if status >= 500 else 'refused it'} (invalid_request_error)")


@pytest.mark.parametrize("reply", [{"body": b"<html>Service Unavailable</html>"}, {"body": TOO_LONG, "fault": "close"}])
def test_an_http_error_in_another_shape_is_put_into_the_envelope(gateway, upstream, reply):
    upstream.queue(Reply(status=503, **reply))
    answer = gateway.ask()
    assert (answer.status, answer.error) == (503, ("api_error", "HTTP 503, with no error message"))


MALFORMED = {
    "delta with no block": (text("x", index=1), "block 1, which is not open"),
    "another message": (start(id="msg_2"), "a second message_start"),
    "skipped index": (close_block() + open_block(2), "block 2 started where block 1 was due"),
    "broken JSON": (b'event: content_block_delta\ndata: {"type":\n\n', "content_block_delta event is malformed"),
    "stop with no reason": (close_block() + STOP, "message_stop came too early"),
    "too large": (text("x" * 20_000), "larger than the limit of 16,384 bytes"),
}


@pytest.mark.parametrize(("damage", "cause"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_stream_ends_in_an_error_that_names_the_cause(small_gateway, upstream, damage, cause):
    upstream.queue(Reply(body=HELLO_CUT + damage + b"".join(HELLO_FRAMES[3:])))
    answer = small_gateway.ask()
    assert answer.body.startswith(HELLO_CUT)
    assert tailrace.assemble([HELLO]).text[-2:].encode() not in answer.body
    assert cause in answer.error[1]
    assert answer.record["outcome"] == "failed"


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b'{"choices": []}', b""])
@pytest.mark.parametrize("stream", [True, False])
def test_a_success_that_is_no_message_is_a_502(gateway, upstream, body, stream):
    upstream.queue(Reply(body=body))
    answer = gateway.ask(stream=stream)
    assert (answer.status, answer.error[0], answer.record["outcome"]) == (502, "api_error", "failed")


@pytest.mark.parametrize("fault", ["close", "reset"])
def test_half_a_json_message_is_a_502(gateway, upstream, fault):
    upstream.queue(Reply(fault=fault))
    answer = gateway.ask(stream=False)
    assert (answer.status, answer.record["outcome"], answer.record["estimated"]) == (502, "failed", True)


def test_a_json_message_with_no_stop_reason_is_a_502(gateway, upstream):
    upstream.queue(Reply(body=json.dumps(events_in(start())[0]["message"]).encode()))
    answer = gateway.ask(stream=False)
    assert (answer.status, answer.record["usage"]["input_tokens"]) == (502, 12)


def test_a_json_message_over_the_size_cap_is_a_502(small_gateway, upstream):
    upstream.queue(Reply(text="x" * 70_000))
    answer = small_gateway.ask(stream=False, max_tokens=9000)
    assert (answer.status, "more than 65,536 bytes" in answer.error[1]) == (502, True)


def test_a_resend_without_streaming_is_a_record_of_its_own(gateway, upstream):
    upstream.queue(Reply(fault="reset@5"), Reply())
    session = {"x-claude-code-session-id": "s-1"}
    records = [gateway.ask(headers=session, stream=stream).record for stream in (True, False)]
    assert [(record["outcome"], record["session_id"]) for record in records] == [("failed", "s-1"), ("complete", "s-1")]
    assert records[0]["id"] != records[1]["id"]


def test_an_unreachable_upstream_is_a_502_and_one_line_in_the_log(tmp_path):
    with refusing_port() as port, Gateway(tmp_path, f"http://127.0.0.1:{port}", recovery="off") as gateway:
        # It answers only once it has logged all that it says at its start.
        gateway.http.get("/healthz")
        before = gateway.log
        answer = gateway.ask()
        message = 'The upstream "anthropic" cannot be reached: connection refused.'
        assert (answer.status, answer.error, answer.ending) == (502, ("api_error", message), ("failed", "unreachable"))
        assert (answer.record["usage"], answer.record["estimated"]) == (NOTHING, False)
        (line,) = gateway.log.removeprefix(before).splitlines()
        assert line.endswith(f"{answer.record['id']}: api_error: {message}")
        assert gateway.ask("/v1/models", method="GET").error == ("api_error", message)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (b"SSH-2.0-OpenSSH\r\n\r\n", 502),
        (b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 9\r\n\r\nnot gzip!", 502),
    ],
)
def test_an_upstream_that_breaks_http_itself_is_a_502(tmp_path, reply, status):
    with server_that_says(reply) as url, Gateway(tmp_path, url, recovery="off") as gateway:
        answer = gateway.ask()
    assert (answer.status, answer.record["outcome"]) == (status, "failed")


def test_a_chunk_that_breaks_the_framing_is_a_cut_and_not_a_long_silence(tmp_path):
    head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(HELLO_CUT), HELLO_CUT)
    go_on = threading.Event()
    with (
        server_that_says(head, go_on, b"zz\r\n") as url,
        Gateway(tmp_path, url, recovery="off") as gateway,
        gateway.open() as live,
    ):
        live.read_until(HELLO_CUT)
        go_on.set()
        assert live.finish().ending == ("failed", "cut")


def test_an_http_error_whose_body_stalls_keeps_its_status_and_costs_nothing(gateway, upstream):
    upstream.queue(Reply(status=429, fault="stall"))
    answer = gateway.ask()
    assert (answer.status, answer.record["usage"]) == (429, NOTHING)
