"""Counts that an upstream left out, or gave as zeros."""

import json
from decimal import Decimal

import httpx2
import pytest

import tailrace
from tailrace.simulator import Reply
from tests.support.corpus import recordings
from tests.support.frames import STOP, close_block, end, open_block, start, text
from tests.support.gateway.process import QUESTION

OLD, NEW = "claude-sonnet-4-6", "claude-opus-4-7"
ANSWER = open_block() + text("x" * 120) + close_block()
NO_CACHE = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}


def asking(**fields):
    """A body of 1,200 bytes."""
    return json.dumps(QUESTION | {"stream": True} | fields).ljust(1200)


def counts(record):
    return (*record["usage"].values(), record["estimated"])


@pytest.mark.parametrize(
    ("requested", "answering", "size"),
    [
        (OLD, OLD, 4),
        (NEW, NEW, 3),
        ("claude-3-5-haiku-20241022", "", 4),
        ("claude-sonnet-4-20250514", "", 4),
        ("claude-haiku-5-5", "", 3),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "", 4),
        ("global.anthropic.claude-opus-4-8", "", 3),
        ("claude-opus-4-1@20250805", "", 4),
        ("claude-mythos-preview", "", 3),
        ("my-deployment", OLD, 4),
        (OLD, "my-deployment", 4),
        ("my-deployment", "my-deployment", 3),
        (OLD, NEW, 3),
    ],
)
def test_bytes_count_as_tokens_of_the_model_that_reads_them(gateway, upstream, requested, answering, size):
    upstream.queue(Reply(body=start(model=answering, usage={"input_tokens": 0, "output_tokens": 0}) + ANSWER))
    record = gateway.ask(content=asking(model=requested)).record
    assert counts(record) == (1200 // size, 120 // size, 0, 0, True)


@pytest.mark.parametrize(("model", "held"), [(OLD, "0.00105"), (NEW, "0.00225")])
def test_a_budget_holds_the_prompt_by_its_models_tokens(admin, upstream, model, held):
    """300 x 3 + 10 x 15, and 400 x 5 + 10 x 25."""
    seat = admin.seat(budget_usd="1", budget_rule="loose")
    upstream.queue(Reply(body=start(model=model, usage=None) + ANSWER.replace(b"x" * 120, b"x"), fault="stall@3"))
    with seat.open(content=asking(model=model, max_tokens=10)):
        assert seat.usage("held_usd") == (held,)


@pytest.mark.parametrize(("model", "left"), [(OLD, 70), (NEW, 60)])
def test_a_continuation_may_use_what_is_left_of_max_tokens(gateway, upstream, model, left):
    upstream.queue(Reply(body=start(model=model) + open_block() + text("x" * 120)))
    assert gateway.ask(model=model, max_tokens=100, mode="continue").record["outcome"] == "recovered"
    assert upstream.received[1].json()["max_tokens"] == left


def usage(fresh, **more):
    return {"input_tokens": fresh, "output_tokens": 9} | more


CACHED = {"cache_read_input_tokens": 50_000}
REPORTS = {
    "a zero at the end": (usage(50_000), usage(0), (50_000, 9, 0, 0, False)),
    "zeros for the cache too": (usage(70, **CACHED), usage(0, **NO_CACHE), (70, 9, 0, 50_000, False)),
    "a zero that leaves the cache out": (usage(70, **CACHED), usage(0), (70, 9, 0, 50_000, False)),
    "zeros in the iterations": (usage(70), usage(0, iterations=[usage(0)]), (70, 9, 0, 0, False)),
    "zeros at the start": (usage(0), usage(70), (70, 9, 0, 0, False)),
    "zeros in both": (usage(0, **NO_CACHE), usage(0), (400, 9, 0, 0, True)),
    "no output for all that text": (usage(70), usage(70, output_tokens=0), (70, 40, 0, 0, True)),
    "a prompt that was all cached": (usage(0, **CACHED), usage(0, **CACHED), (0, 9, 0, 50_000, False)),
    "one that turned out to be": (usage(50_000), usage(0, **CACHED), (0, 9, 0, 50_000, False)),
    "a fall after compaction": (usage(70, **CACHED), usage(600, **NO_CACHE), (600, 9, 0, 0, False)),
}


@pytest.mark.parametrize(("first", "last", "billed"), REPORTS.values(), ids=REPORTS)
def test_no_prompt_is_empty(gateway, upstream, first, last, billed):
    body = start(usage=first) + ANSWER + end(**last) + STOP
    upstream.queue(Reply(body=body))
    answer = gateway.ask(content=asking())
    assert (answer.body, answer.record["outcome"], counts(answer.record)) == (body, "complete", billed)


def test_zeros_after_a_server_tool_do_not_make_the_second_reading_free(gateway, upstream):
    result = open_block(1, type="web_fetch_tool_result", tool_use_id="a", content="x" * 3000) + close_block(1)
    upstream.queue(Reply(body=start(usage=usage(1000)) + ANSWER + result + end(**usage(0)) + STOP))
    # The prompt twice, the text, and the result's 3,063 bytes.
    assert counts(gateway.ask().record) == (2000 + 40 + 1021, 9, 0, 0, True)


def test_a_message_that_is_not_streamed_has_a_prompt_too(gateway, upstream):
    message = tailrace.assemble([start(usage=usage(0)) + ANSWER + end(**usage(0)) + STOP])
    upstream.queue(Reply(body=json.dumps(message.to_dict()).encode()))
    assert counts(gateway.ask(content=asking(stream=False)).record) == (400, 9, 0, 0, True)


@pytest.mark.parametrize("stream", [True, False])
def test_a_tool_call_from_running_code_is_free_since_no_model_ran(gateway, upstream, stream):
    caller = {"type": "code_execution_20250825", "tool_id": "srvtoolu_1"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "roll", "input": {}, "caller": caller}
    body = start(content=[call], stop_reason="tool_use", usage=usage(0, output_tokens=0)) + STOP
    message = tailrace.assemble([body])
    upstream.queue(Reply(body=body if stream else json.dumps(message.to_dict()).encode()))
    assert (counts(gateway.ask(stream=stream).record), tailrace.price(message).estimated) == (
        (0,) * 4 + (False,),
        False,
    )


@pytest.mark.parametrize("last", [usage(0), usage(50_000, output_tokens=0)])
def test_the_price_of_a_message_with_such_a_zero_is_an_estimate(last):
    assert tailrace.price(tailrace.assemble([start() + ANSWER + end(**last) + STOP])).estimated


def test_the_library_bills_the_prompt_that_the_start_reported(upstream):
    upstream.queue(Reply(body=start(usage=usage(50_000)) + ANSWER + end(**usage(0)) + STOP))
    with tailrace.Client(base_url=upstream.url, api_key="any") as client, client.stream(**QUESTION) as stream:
        stream.until_done()
    assert (stream.usage.input_tokens, stream.cost().usd, stream.cost().estimated) == (
        50_000,
        Decimal("0.10009"),
        False,
    )


def _is_plain_text(recording):
    if not (recording.real and recording.complete):
        return False
    content = recording.expected["content"]
    is_plain = all(block["type"] == "text" and not block.get("citations") for block in content)
    return is_plain and sum(len(block["text"]) for block in content) >= 100


@pytest.mark.parametrize("recording", recordings(_is_plain_text))
def test_recorded_text_is_estimated_within_a_factor_of_two(recording):
    cut = recording.stream[: recording.stream.rindex(b"event: message_delta")]
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=cut)))
    client = tailrace.Client(base_url="http://127.0.0.1:9", api_key="any", http_client=http, recovery="off")
    with client.stream(**QUESTION) as stream, pytest.raises(tailrace.IncompleteStream):
        stream.until_done()
    assert 0.5 < stream.usage.output_tokens / recording.expected["usage"]["output_tokens"] < 2
