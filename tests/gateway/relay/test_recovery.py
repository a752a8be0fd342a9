"""Recovery through a real gateway, with the strict simulator behind it."""

import json

import anthropic
import pytest

import tailrace
from tailrace.simulator import Reply, Simulator
from tests.support.driver import CURRENT_MODEL, PREFILL_MODEL
from tests.support.frames import HELLO, HELLO_FRAMES, STOP, close_block, end, open_block, start, text
from tests.support.gateway.process import OUR_PING, QUESTION, Gateway
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand, refusing_port
from tests.support.sweep import next_turn

STORY = "Once upon a time there was a gateway that would not let a single answer go unfinished, come what may."
CALLS = [("lookup", {"topic": "gateways and the answers that they finish"})]


def story_of(answer):
    return [(attempt["method"], attempt["ending"]) for attempt in answer.record["attempts"]]


@pytest.mark.parametrize(
    ("fault", "ending"),
    [("http=529", "http_error"), ("hangup", "cut"), ("error@2", "error_event"), ("close@1.5", "cut")],
)
@pytest.mark.parametrize("stream", [True, False])
def test_an_early_failure_is_retried_unseen(gateway, upstream, fault, ending, stream):
    upstream.queue(Reply(fault=fault, headers={"retry-after": "0"}), Reply(text=STORY))
    answer = gateway.ask(mode="safe", stream=stream)
    assert (answer.status, answer.record["outcome"], answer.record["approximate"]) == (200, "recovered", False)
    assert (tailrace.assemble([answer.body]).text if stream else json.loads(answer.body)["content"][0]["text"]) == STORY
    assert story_of(answer) == [
        ("first", ending if stream else ending.replace("error_event", "http_error")),
        ("retry", "complete"),
    ]
    assert upstream.received[0].body == upstream.received[1].body
    assert (answer.headers["request-id"], answer.headers.get("retry-after")) == (
        answer.record["attempts"][1]["request_id"],
        None,
    )


def test_auto_is_the_default_and_a_stall_is_recovered_too(tmp_path, upstream):
    upstream.queue(Reply(text=STORY, fault="stall@6"), Reply(text=STORY))
    with Gateway(tmp_path, upstream.url, idle_timeout=2) as gateway:
        answer = gateway.ask(model=PREFILL_MODEL)
    assert (tailrace.assemble([answer.body]).text, answer.record["recovery"]) == (STORY, "auto")
    assert story_of(answer) == [("first", "stall"), ("prefill", "complete")]


def test_counting_tokens_is_retried_too(gateway, upstream):
    upstream.queue(Reply(fault="http=529"), Reply(body=b'{"input_tokens":7}'))
    assert gateway.ask("/v1/messages/count_tokens", mode="safe").body == b'{"input_tokens":7}'


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_the_sdk_does_not_multiply_attempts_that_are_spent(gateway, upstream, path):
    upstream.queue(Reply(fault="http=529"), *[Reply(fault="http=500")] * 3)
    client = anthropic.Anthropic(
        base_url=gateway.url, api_key=gateway.key, default_headers={"tailrace-recovery": "safe"}
    )
    with pytest.raises(anthropic.APIStatusError) as raised:
        client.post(path, body=QUESTION, cast_to=object)
    assert (raised.value.status_code, len(upstream.received)) == (529, 4)


def test_the_record_sums_the_attempts_and_the_caller_sees_one(gateway, upstream):
    first = start() + open_block() + text("".join(f"w{number:03} " for number in range(60)))
    second = (
        start(usage={"input_tokens": 150, "output_tokens": 1}) + open_block() + text("!") + close_block() + end() + STOP
    )
    upstream.queue(Reply(body=first), Reply(body=second))
    answer = gateway.ask(mode="continue")
    usage, record = tailrace.assemble([answer.body]).usage, answer.record
    assert (usage.input_tokens, usage.output_tokens) == (12, 105)
    assert [
        (attempt["usage"]["input_tokens"], attempt["usage"]["output_tokens"], attempt["estimated"])
        for attempt in record["attempts"]
    ] == [(12, 101, True), (150, 5, False)]
    assert (record["usage"]["input_tokens"], record["usage"]["output_tokens"]) == (162, 106)
    assert [record[name] for name in ("outcome", "approximate", "estimated", "error")] == [
        "recovered",
        True,
        True,
        None,
    ]
    assert "did not finish its answer" in record["attempts"][0]["error"]["message"]


@pytest.mark.parametrize(
    ("mode", "model", "thinking", "manner"),
    [
        ("safe", PREFILL_MODEL, None, "exact"),
        ("continue", CURRENT_MODEL, "summarized", "exact"),
        ("continue", CURRENT_MODEL, "omitted", "repeat"),
        ("continue", CURRENT_MODEL, "summarized", "restart"),
        ("atomic", CURRENT_MODEL, "summarized", "exact"),
    ],
)
def test_wherever_it_is_cut_a_recovered_message_is_whole_and_is_taken_back(
    gateway, upstream, mode, model, thinking, manner
):
    body = QUESTION | {
        "model": model,
        "system": "Be brief",
        "tools": [{"name": "lookup", "input_schema": {"type": "object"}}],
    }
    body["messages"] = [*body["messages"], {"role": "system", "content": "The last word"}]
    if thinking:
        body["thinking"] = {"type": "adaptive", "display": thinking}
    words = {"text": STORY, "thinking": thinking and "Let me think.", "tool_calls": CALLS, "continuation": manner}
    client = anthropic.Anthropic(base_url=gateway.url, api_key=gateway.key, max_retries=0)
    recovered = 0
    # Below three words, a repeat is rightly left in.
    for position in [0, 1, 2, *range(11, 40)]:
        upstream.received.clear()
        upstream.queue(Reply(**words, fault=f"error@{position}"), Reply(**words))
        try:
            with client.beta.messages.stream(**body, extra_headers={"tailrace-recovery": mode}) as stream:
                message = stream.get_final_message()
        except anthropic.APIError:
            message = None
        if len(upstream.received) == 1:
            assert message or mode != "atomic"
            gateway.ask()
            continue
        recovered += 1
        assert "".join(block.text for block in message.content if block.type == "text") == STORY
        assert [(block.name, block.input) for block in message.content if block.type == "tool_use"] == CALLS
        assert [block.type for block in message.content].count("thinking") == bool(thinking)
        content = [block.to_dict(exclude_none=True) for block in message.content]
        assert client.beta.messages.create(**next_turn(body, content)).stop_reason == "end_turn"
    assert recovered >= 15


def test_a_model_that_refuses_prefill_gets_the_operators_words_in_continue_only(tmp_path, upstream):
    upstream.queue(Reply(text=STORY, fault="close@8"), Reply(), Reply(text=STORY, continuation="repeat"))
    with Gateway(tmp_path, upstream.url, recovery="continue", prefill_models="*", continue_prompt="Weiter!") as gateway:
        answer = gateway.ask(model=CURRENT_MODEL)
        upstream.queue(Reply(text=STORY, fault="close@8"), Reply(text=STORY))
        in_auto = gateway.ask(mode="auto", thinking={"type": "adaptive"})
    assert story_of(in_auto) == [("first", "cut"), ("user_turn", "complete")]
    assert b"Weiter!" not in upstream.received[-1].body
    assert story_of(answer) == [("first", "cut"), ("prefill", "http_error"), ("user_turn", "complete")]
    assert (tailrace.assemble([answer.body]).text, upstream.received[2].json()["messages"][-1]["content"]) == (
        STORY,
        "Weiter!",
    )


def test_atomic_sends_only_pings_until_it_has_the_whole_answer(pinging_gateway, upstream):
    upstream.queue(Reply(text=STORY, fault="stall@9,close@9"), Reply(body=HELLO))
    with pinging_gateway.open(mode="atomic") as live:
        live.read_until(OUR_PING, times=2)
        upstream.release()
        assert live.finish().body.replace(OUR_PING, b"") == HELLO


def test_a_hold_ends_on_time_while_the_upstream_is_silent(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with (
        Gateway(tmp_path, upstream.url, max_hold=0.3, ping_interval=600) as gateway,
        gateway.open(mode="atomic") as live,
    ):
        assert live.read_until(b"Hello, ") == b"".join(HELLO_FRAMES[:3])
        upstream.release()
        assert live.finish().body == HELLO


def test_a_server_tool_with_effects_is_run_again_neither_by_us_nor_by_the_sdk(gateway, upstream):
    upstream.queue(
        Reply(body=start() + open_block(type="mcp_tool_use", id="mcptoolu_1", name="pay", server_name="bank", input={}))
    )
    answer = gateway.ask(mode="atomic")
    assert (answer.status, answer.headers["x-should-retry"], len(upstream.received)) == (502, "false", 1)


def test_a_caller_that_leaves_during_the_wait_ends_the_retries(gateway, upstream):
    upstream.queue(Reply(status=429, headers={"retry-after": "25"}))
    with post_by_hand(gateway.url, gateway.headers | {"tailrace-recovery": "safe"}, json.dumps(QUESTION).encode()):
        wait_until(lambda: upstream.received and upstream.received[0].finished.is_set())
    record = wait_until(lambda: (newest := gateway.records()[0])["outcome"] != "running" and newest)
    assert (record["outcome"], len(record["attempts"])) == ("abandoned", 1)


def test_upstreams_are_tried_in_order_each_with_its_own_key_and_a_failing_one_rests(tmp_path, upstream):
    with refusing_port() as port, Simulator(Reply(status=401)) as wrong_key:
        urls = {"down": f"http://127.0.0.1:{port}", "wrong": wrong_key.url, "good": upstream.url}
        tables = [
            f'[[upstreams]]\nname = "{name}"\nbase_url = "{url}"\napi_key_env = "{name}"\n'
            for name, url in urls.items()
        ]
        (tmp_path / "tailrace.toml").write_text("".join(tables))
        with Gateway(tmp_path, variables={name: f"{name}-key" for name in urls}) as gateway:
            records = [gateway.ask(stream=number != 1).record for number in range(4)]
    assert [[attempt["upstream"] for attempt in record["attempts"]] for record in records] == [list(urls)] * 3 + [
        ["good"]
    ]
    assert [record["outcome"] for record in records] == ["recovered"] * 3 + ["complete"]
    assert {received.headers["x-api-key"] for received in upstream.received} == {"good-key"}


def test_the_header_beats_the_key_which_beats_the_settings_and_a_key_can_forbid(gateway):
    made = json.loads(
        gateway.run(
            "keys",
            "create",
            "--seat",
            "web-app",
            "--recovery",
            "Atomic",
            "--forbid-recovery",
            "continue, off",
            "--json",
        )
    )
    rotated = json.loads(gateway.run("keys", "rotate", made["id"], "--json"))

    def ask(mode=None):
        return gateway.ask(headers={"x-api-key": rotated["key"]}, mode=mode)

    assert [answer.record["recovery"] for answer in (gateway.ask(), ask(), ask("SAFE"))] == ["off", "atomic", "safe"]
    assert ask("continue").error == ("permission_error", "This key may not use tailrace-recovery: continue.")
    assert ask("always").error == (
        "invalid_request_error",
        "tailrace-recovery: expected auto, off, safe, continue or atomic",
    )
    gateway.run("keys", "set", rotated["id"], "--recovery", "default")
    wait_until(lambda: ask().record["recovery"] == "safe")
    gateway.run("keys", "set", rotated["id"], "--forbid-recovery", "none")
    wait_until(lambda: ask().record["recovery"] == "off")


def test_the_record_of_a_continuation_that_does_not_fit_describes_what_the_caller_got(gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="close@3"), Reply(body=start(model="another")))
    answer = gateway.ask(mode="continue")
    assert story_of(answer) == [("first", "cut"), ("user_turn", "unjoinable")]
    assert [answer.record[name] for name in ("outcome", "model", "approximate")] == ["failed", "claude-sonnet-5", False]


def test_counting_tokens_keeps_to_the_rules_for_upstreams(tmp_path, upstream):
    with Simulator() as spare:
        tables = [
            f'[[upstreams]]\nname = "{number}"\nbase_url = "{one.url}"\n'
            for number, one in enumerate((upstream, spare))
        ]
        (tmp_path / "tailrace.toml").write_text("".join(tables))
        with Gateway(tmp_path, retry_delay=0.001) as gateway:
            upstream.queue(*[Reply(status=529), Reply()] * 4)
            statuses = {gateway.ask("/v1/messages/count_tokens").status for _ in range(6)}
            statuses.add(gateway.ask("/v1/messages/count_tokens", container="container_1").status)
    assert (statuses, len(upstream.received), len(spare.received)) == ({200}, 8, 3)


@pytest.mark.parametrize("headers", [{}, {"tailrace-resumable": "true"}])
def test_a_long_run_of_deltas_is_kept_and_metered_alike_whether_it_comes_at_once_or_one_by_one(
    gateway, upstream, headers
):
    words, seen = " ".join(f'"wörd" {number}' for number in range(200)), []
    for pace in (0, 500):
        upstream.queue(Reply(text=words, pace=pace, fault="close@170"))
        answer = gateway.ask(mode="auto", model=PREFILL_MODEL, headers=headers)
        assert (tailrace.assemble([answer.body]).text, answer.record["outcome"]) == (words, "recovered")
        seen.append((upstream.received[-1].json()["messages"][-1], answer.record["attempts"][0]["usage"]))
    assert seen[0] == seen[1]
    assert seen[0][0]["role"] == "assistant"
    assert seen[0][1]["output_tokens"] > 150
