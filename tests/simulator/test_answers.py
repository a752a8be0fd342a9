import json
import os

import pytest

from tailrace.simulator import Reply, Simulator
from tests import fixtures
from tests.simulator.support import HEADERS, WORDS, answered, envelope, event_names, fetch, healthy, request, streamed
from tests.support import corpus, frames

WEATHER = {
    "name": "weather",
    "input_schema": {
        "type": "object",
        "properties": {"city": {"type": "string"}, "unit": {"enum": ["C", "F"]}, "days": {"type": "integer"}},
    },
}
WEATHER_CALL = ("weather", {"city": "example", "unit": "C", "days": 1})


def calls_in(message):
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


def test_the_default_answer_says_that_it_is_not_a_model(tailrace_simulator):
    message = streamed(tailrace_simulator.url, "Which model are you?")
    assert message.text.startswith("This is the Tailrace simulator, not a model.")
    assert message.id.startswith("msg_sim_")
    assert (message.model, message.stop_reason) == ("claude-sonnet-5", "end_turn")


def test_text_comes_one_word_to_a_delta_and_each_delta_is_a_token(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=WORDS))
    with answered(tailrace_simulator.url) as response:
        assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
        stream = response.read()
    assert event_names(stream) == [
        "message_start",
        "content_block_start",
        *["content_block_delta"] * 3,
        "content_block_stop",
        "message_delta",
        "message_stop",
    ]
    assert healthy(stream).usage.output_tokens == 3


@pytest.mark.parametrize("text", ["", " ", "  a\r\n\n\tb  ", "放水路 🌊" * 20, "x" * 100, "data: \n\nevent: error"])
def test_scripted_text_arrives_exactly(tailrace_simulator, text):
    tailrace_simulator.queue(Reply(text=text))
    assert streamed(tailrace_simulator.url).to_dict()["content"] == [{"type": "text", "text": text}]


def test_thinking_text_and_tool_calls_come_in_that_order(tailrace_simulator):
    calls = [("search", {"query": '放水路 "mill" 🌊', "limit": [1, None]}), ("now", {})]
    tailrace_simulator.queue(Reply(thinking="Let me look.", text="Looking.", tool_calls=calls))
    message = streamed(tailrace_simulator.url)
    thinking, text, first, second = message.content
    assert (thinking.thinking, text.text, calls_in(message)) == ("Let me look.", "Looking.", calls)
    assert thinking.signature
    assert first.id != second.id
    assert message.stop_reason == "tool_use"


@pytest.mark.parametrize(
    ("thinking", "expected"),
    [
        ({"type": "adaptive"}, ["These words stand in for thinking. The simulator does none."]),
        ({"type": "enabled", "budget_tokens": 1024, "display": "omitted"}, [""]),
        ({"type": "disabled"}, []),
    ],
)
def test_the_request_decides_whether_there_is_thinking(tailrace_simulator, thinking, expected):
    message = streamed(tailrace_simulator.url, thinking=thinking, max_tokens=2000)
    assert [block.thinking for block in message.content if block.type == "thinking"] == expected


@pytest.mark.parametrize(
    ("prompt", "choice", "expected"),
    [
        ("Hello", {"type": "auto"}, []),
        ("Hello", {"type": "any"}, [WEATHER_CALL]),
        ("Hello", {"type": "tool", "name": "weather"}, [WEATHER_CALL]),
        ("Hello [tool: weather]", {"type": "auto"}, [WEATHER_CALL]),
        ([{"type": "text", "text": "[TOOL:unlisted]"}], {"type": "auto"}, [("unlisted", {})]),
    ],
)
def test_a_tool_is_called_when_the_request_asks_for_it(tailrace_simulator, prompt, choice, expected):
    assert calls_in(streamed(tailrace_simulator.url, prompt, tools=[WEATHER], tool_choice=choice)) == expected


def test_only_the_last_user_turn_holds_markers(tailrace_simulator):
    turns = [("user", "[fault:http=500] [tool:weather]"), ("assistant", "[fault:hangup]"), ("user", "[words:4]")]
    messages = [{"role": role, "content": content} for role, content in turns]
    assert streamed(tailrace_simulator.url, messages=messages).text == "This is the Tailrace"


def test_max_tokens_cuts_text(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=WORDS, tool_calls=[WEATHER_CALL]))
    message = streamed(tailrace_simulator.url, max_tokens=2)
    assert message.to_dict()["content"] == [{"type": "text", "text": "one two"}]
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 2)


def test_max_tokens_cuts_a_tool_input(tailrace_simulator):
    message = streamed(tailrace_simulator.url, "[tool:weather]", tools=[WEATHER], max_tokens=1)
    assert [(call.invalid, call.partial_json) for call in message.content] == [(True, '{"city": "ex')]
    assert message.stop_reason == "max_tokens"


def test_a_cut_tool_call_in_a_json_answer_has_only_the_fields_of_the_api(tailrace_simulator):
    _, body = fetch(tailrace_simulator.url, request("[tool:weather]", tools=[WEATHER], max_tokens=1))
    [call] = json.loads(body)["content"]
    assert call == {"type": "tool_use", "id": call["id"], "name": "weather", "input": {}}


def test_queued_replies_come_in_order_and_then_the_default():
    with Simulator(Reply(text="default")) as simulator:
        simulator.queue(Reply(text="first"), Reply(text="second"))
        assert [streamed(simulator.url).text for _ in range(4)] == ["first", "second", "default", "default"]


def test_a_paced_answer_is_whole(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=WORDS, pace=200))
    assert streamed(tailrace_simulator.url).text == WORDS


def test_a_slow_pace_sends_the_first_event_and_holds_the_next(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=WORDS, pace=0.001))
    with answered(tailrace_simulator.url) as response:
        assert response.readline() == b"event: message_start\n"
    [received] = tailrace_simulator.received
    assert received.finished.wait(20)
    assert (received.events_sent, received.disconnected) == (1, True)


def test_a_request_is_kept_as_it_came(tailrace_simulator):
    body = json.dumps(request(stream=True), indent=3).encode()
    tailrace_simulator.queue(Reply(text=WORDS))
    fetch(tailrace_simulator.url, body, path="/v1/messages?beta=true", headers=HEADERS | {"Anthropic-Beta": "x"})
    [received] = tailrace_simulator.received
    assert received.finished.wait(20)
    assert (received.method, received.path, received.body) == ("POST", "/v1/messages?beta=true", body)
    assert (received.headers["anthropic-beta"], received.json()) == ("x", request(stream=True))
    assert (received.events_sent, received.disconnected) == (8, False)


@pytest.mark.parametrize("name", fixtures.NAMES)
def test_a_replay_is_the_file_or_its_message(name):
    with Simulator(Reply(replay=fixtures.FOLDER / f"{name}.sse")) as simulator:
        assert fetch(simulator.url) == (200, fixtures.stream(name))
        assert json.loads(fetch(simulator.url, request())[1]) == fixtures.message(name)


@pytest.mark.parametrize("recording", corpus.recordings(lambda recording: recording.real and recording.complete)[::10])
def test_a_real_stream_is_replayed_byte_for_byte(tailrace_simulator, recording):
    tailrace_simulator.queue(Reply(replay=corpus.ROOT / "streams" / f"{recording.name}.sse"))
    assert fetch(tailrace_simulator.url) == (200, recording.stream)


def test_a_replay_leaves_out_what_saving_added(tailrace_simulator, tmp_path):
    (saved := tmp_path / "saved.sse").write_bytes(b"\xef\xbb\xbfHTTP/2 200\r\na: b\r\n\r\n" + frames.HELLO.rstrip())
    tailrace_simulator.queue(Reply(replay=saved))
    assert fetch(tailrace_simulator.url) == (200, frames.HELLO)


def test_a_saved_http_error_is_replayed_with_its_status(tailrace_simulator, tmp_path):
    body = json.dumps(envelope("overloaded_error")).encode()
    (saved := tmp_path / "saved.sse").write_bytes(b"HTTP/2 529\r\n\r\n" + body)
    tailrace_simulator.queue(Reply(replay=saved))
    assert fetch(tailrace_simulator.url) == (529, body)


def test_a_cut_replay_stays_cut_and_is_never_a_json_message(tmp_path):
    (saved := tmp_path / "cut.sse").write_bytes(frames.HELLO_CUT)
    with Simulator(Reply(replay=saved)) as simulator:
        assert fetch(simulator.url) == (200, frames.HELLO_CUT)
        status, body = fetch(simulator.url, request())
    why = "The replayed stream holds no whole message: the stream ended inside block 0 (text)"
    assert (status, json.loads(body)) == (500, envelope("api_error", why))


def test_a_body_goes_out_exactly_with_its_status_and_headers(tailrace_simulator):
    tailrace_simulator.queue(Reply(body=b"<h1>Bad gateway</h1>", status=502, headers={"Content-Type": "text/html"}))
    with answered(tailrace_simulator.url) as response:
        seen = response.status, response.headers.get_all("content-type"), response.read()
    assert seen == (502, ["text/html"], b"<h1>Bad gateway</h1>")


def test_an_error_status_with_no_body_gets_the_envelope(tailrace_simulator):
    tailrace_simulator.queue(Reply(status=429))
    status, body = fetch(tailrace_simulator.url)
    assert (status, json.loads(body)) == (429, envelope("rate_limit_error"))


@pytest.mark.parametrize(
    ("body", "options", "status", "cause"),
    [
        (None, {"headers": {"anthropic-version": "2023-06-01"}}, 401, "Send x-api-key or Authorization"),
        (None, {"headers": {"authorization": "Bearer any"}}, 400, "anthropic-version: header is required"),
        (None, {"path": "/v1/complete"}, 404, "Not found"),
        (b"{", {}, 400, "The request body is not valid"),
        (b"\xff", {}, 400, "The request body is not valid"),
        (request(messages=[]), {}, 400, "$.messages"),
        (request(max_tokens=None), {}, 400, "max_tokens: Field required"),
        (request("[words:many]", stream=True), {}, 400, "[words:N] takes a number up to"),
        (request("[fault:explode]", stream=True), {}, 400, "'explode' is not a fault"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(tailrace_simulator, body, options, status, cause):
    with answered(tailrace_simulator.url, body, **options) as response:
        assert (response.status, response.headers["content-type"]) == (status, "application/json")
        assert cause in json.load(response)["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pace": -1}, "pace is a number of events per second"),
        ({"pace": float("nan")}, "pace is a number of events per second"),
        ({"replay": os.devnull}, "is empty"),
        ({"status": 42}, "status is an HTTP status"),
        ({"text": "a", "body": b"b"}, "give one of these"),
        ({"tool_calls": [("now", {"zones": {"UTC"}})]}, "a tool's input must be JSON"),
    ],
)
def test_a_reply_that_makes_no_sense_is_refused_where_it_is_made(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Reply(**fields)
