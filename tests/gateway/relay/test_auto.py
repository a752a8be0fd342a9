"""The mode `auto` and void thinking through a real gateway, with the strict simulator behind it."""

import gzip
import json
from decimal import Decimal

import pytest

import tailrace
from tailrace.protocol.request.void_thinking import VOID_SIGNATURE
from tailrace.simulator import Reply
from tests.support.frames import HELLO, STOP, close_block, delta, end, open_block, open_tool, start, text, tool_input
from tests.support.gateway.process import MODES, QUESTION, Gateway, events_in
from tests.support.gateway.resumable import RESUMABLE, REWIND, finished, numbered, without_ids

STORY = "Once upon a time there was a gateway that would not let a single answer go unfinished, come what may."
THINKING = {"thinking": {"type": "adaptive"}}
THOUGHT = "The user wants a short story, so I should think of one."
SEARCH = [{"type": "web_search_20250305", "name": "web_search"}]
CUT_IN_THINKING = Reply(thinking=THOUGHT, text=STORY, fault="close@4")
CUT_IN_TEXT = Reply(text=STORY, fault="close@14")
VOID = {"type": "thinking", "thinking": "The user", "signature": VOID_SIGNATURE}


def story_of(answer):
    return [(attempt["method"], attempt["ending"]) for attempt in answer.record["attempts"]]


def asking(gateway, admin, **settings):
    """Return a function that asks in `auto` with a new key that has these settings."""
    key = admin.call("POST", "keys", {"seat": "web-app", **settings})["key"]
    return lambda **fields: gateway.ask(headers={"x-api-key": key}, **{"mode": "auto"} | fields)


def conversation(*blocks):
    reply = {"role": "assistant", "content": [*blocks, {"type": "text", "text": "Hello"}]}
    return [*QUESTION["messages"], reply, {"role": "user", "content": "And then?"}]


def test_thinking_that_is_cut_is_voided_and_the_next_turn_is_accepted(gateway, upstream):
    upstream.queue(CUT_IN_THINKING, Reply(thinking=THOUGHT, text=STORY))
    answer = gateway.ask(mode="auto", **THINKING)
    void, *kept = tailrace.assemble([answer.body]).to_dict()["content"]
    assert (void["signature"], kept[0]["thinking"], kept[1]["text"]) == (VOID_SIGNATURE, THOUGHT, STORY)
    assert [attempt["voids_thinking"] for attempt in answer.record["attempts"]] == [False, True]
    assert (answer.record["outcome"], answer.record["approximate"]) == ("recovered", False)

    turns = [*QUESTION["messages"], {"role": "assistant", "content": [void, *kept]}, {"role": "user", "content": "Go"}]
    assert gateway.ask(messages=turns, **THINKING).record["outcome"] == "complete"
    assert upstream.received[-1].json()["messages"][1]["content"] == kept


@pytest.mark.parametrize("rewind", ["false", "true"])
@pytest.mark.parametrize("mode", MODES)
def test_no_mode_loses_words_of_a_long_text_that_repeats_itself(gateway, mode, rewind):
    def ask(prompt):
        messages = [{"role": "user", "content": f"[words:600] {prompt}"}]
        return gateway.ask(mode=mode, headers={"tailrace-rewind": rewind}, messages=messages, **THINKING)

    whole, answer = tailrace.assemble([ask("").body]).text, ask("[cut]")
    assert len(whole.split()) == 600
    if mode == "off" or (mode, rewind) == ("safe", "false"):
        assert (answer.ending, answer.error[0]) == (("failed", "cut"), "api_error")
    else:
        assert (answer.record["outcome"], tailrace.assemble([answer.body]).text) == ("recovered", whole)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("path", "fields"),
    [("/v1/messages", {"stream": True}), ("/v1/messages", {"stream": False}), ("/v1/messages/count_tokens", {})],
)
def test_void_thinking_is_stripped_on_every_way_in_and_no_other_byte_changes(gateway, upstream, mode, path, fields):
    with_void, without = (QUESTION | fields | {"messages": conversation(*blocks)} for blocks in ([VOID], []))
    assert gateway.ask(path, mode=mode, content=json.dumps(with_void)).status == 200
    assert [received.body for received in upstream.received] == [json.dumps(without).encode()]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_void_thinking_is_stripped_from_a_compressed_body(gateway, upstream, path):
    with_void, without = (json.dumps(QUESTION | {"messages": conversation(*blocks)}) for blocks in ([VOID], []))
    compressed = gzip.compress(with_void.encode())
    assert VOID_SIGNATURE.encode() not in compressed
    assert gateway.ask(path, headers={"content-encoding": "gzip"}, content=compressed).status == 200
    assert [received.body for received in upstream.received] == [without.encode()]


def test_void_thinking_takes_no_part_of_a_budget(admin, upstream):
    def held_for(*blocks):
        seat = admin.seat(budget_usd="100")
        upstream.queue(Reply(fault="wait"))
        with seat.open(headers=RESUMABLE, messages=conversation(*blocks)) as live:
            held = sum(map(Decimal, seat.usage("held_usd", "spent_usd")))
            upstream.release()
            live.finish()
        return held

    # The long block alone would hold more than a dollar.
    assert held_for(VOID | {"thinking": "word " * 500_000}) < held_for() + Decimal("0.1")


def test_a_repeat_is_recognised_by_the_body_that_was_sent_even_if_its_seat_is_suspended(admin, upstream):
    seat, headers = admin.seat(), RESUMABLE | {"idempotency-key": "once"}
    # A body this large is only hashed when the seat refuses new requests.
    messages = conversation(VOID | {"thinking": "word " * 100_000})
    first = seat.ask(headers=headers, messages=messages)
    assert seat.ask(headers=headers, messages=messages).body == first.body
    seat.change(suspended=True)
    assert (seat.ask(headers=headers, messages=messages).body, len(upstream.received)) == (first.body, 1)


def test_a_key_may_overrule_the_gateways_settings(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url, void_thinking="off", decline_threads="yes", retry_delay=0.001) as gateway:
        flags = ("--void-thinking", "on", "--decline-threads", "off")
        own = {"x-api-key": gateway.command("keys", "create", "--seat", "web-app", *flags)["key"]}
        upstream.queue(CUT_IN_THINKING, CUT_IN_THINKING)
        answers = [gateway.ask(headers=headers, **THINKING) for headers in ({}, own)]
        assert [answer.record["outcome"] for answer in answers] == ["failed", "recovered"]
        assert [gateway.ask(headers=headers, thread={"type": "create"}).status for headers in ({}, own)] == [400, 200]


def test_a_key_may_turn_void_thinking_off_and_still_has_it_stripped(gateway, admin, upstream):
    ask = asking(gateway, admin, void_thinking=False)
    upstream.queue(CUT_IN_THINKING)
    assert (answer := ask(**THINKING)).ending == ("failed", "cut")
    assert VOID_SIGNATURE.encode() not in answer.body
    assert ask(messages=conversation(VOID)).status == 200


@pytest.mark.parametrize("fields", [{"stream": True}, {"stream": False}], ids=["streamed", "not streamed"])
def test_a_declined_thread_is_refused_before_anything_goes_upstream(gateway, admin, upstream, fields):
    ask = asking(gateway, admin, decline_threads=True, resumable="always")
    answer = ask(thread={"type": "create"}, **fields)
    assert (answer.status, answer.record["outcome"], upstream.received) == (400, "failed", [])
    assert json.loads(answer.body)["error"]["details"] == {"error_code": "thread_unsupported_request"}
    assert ask(thread=None, **fields).status == 200


@pytest.mark.parametrize(
    ("settings", "methods"),
    [
        ({}, ["first", "user_turn"]),
        ({"forbidden_recovery": "continue"}, ["first"]),
        ({"forbidden_recovery": "continue", "user_turn": "on"}, ["first", "user_turn"]),
        ({"user_turn": "off"}, ["first"]),
    ],
)
def test_a_key_that_forbids_continue_gets_a_user_turn_only_if_it_is_allowed(
    gateway, admin, upstream, settings, methods
):
    upstream.queue(CUT_IN_TEXT, *[Reply(text=STORY)] * (len(methods) - 1))
    answer = asking(gateway, admin, **settings)()
    assert [method for method, _ in story_of(answer)] == methods
    expected = ("recovered", True) if len(methods) > 1 else ("failed", False)
    assert (answer.record["outcome"], answer.record["approximate"]) == expected


@pytest.mark.parametrize("ask", [Gateway.ask, finished], ids=["plain", "resumable"])
def test_an_answer_that_is_finished_after_a_tool_call_keeps_its_cut_attempt(gateway, upstream, ask):
    calls = start() + open_tool() + tool_input('{"table": "users"}') + close_block() + open_tool(1, id="toolu_2")
    upstream.queue(Reply(body=calls + tool_input('{"ta', 1)))
    answer = ask(gateway, mode="auto")
    message = tailrace.assemble([answer.body])
    assert (message.stop_reason, [block.id for block in message.content]) == ("tool_use", ["toolu_1"])
    assert answer.ending == ("recovered", "cut")
    names = ("stop_reason", "repairs", "estimated", "error", "recovery_cost_usd")
    assert [answer.record[name] for name in names] == ["tool_use", ["missing_stop_reason"], True, None, "0"]


def searches_in(answer):
    lines = [attempt["cost_lines"] for attempt in answer.record["attempts"]]
    return [[(line["count"], line["estimated"]) for line in each if line["item"] == "web_search"] for each in lines]


def events_before(gateway, upstream, marker):
    """Count the events that an uncut search sends before the one with that marker."""
    upstream.queue(Reply(search="gateways", text=STORY))
    return next(at for at, event in enumerate(events_in(gateway.ask(tools=SEARCH).body)) if marker in str(event))


@pytest.mark.parametrize(
    ("mode", "marker", "offset", "method", "searches"),
    [
        ("auto", "web_search_tool_result", -1, "retry", [[], [(1, False)]]),
        ("auto", "web_search_tool_result", 0, "paused_turn", [[(1, True)], [(1, False)]]),
        ("auto", "web_search_tool_result", 1, "paused_turn", [[(1, True)], [(1, False)]]),
        ("auto", "web_search_tool_result", 2, "paused_turn", [[(1, True)], []]),
        ("atomic", "unfinished", 0, "retry", [[(1, True)], [(1, False)]]),
    ],
    ids=["in the call", "before the result", "in the result", "after the result", "atomic, in the text"],
)
def test_every_search_is_on_the_record_and_in_the_cost(gateway, upstream, mode, marker, offset, method, searches):
    cut = events_before(gateway, upstream, marker) + offset
    upstream.queue(Reply(search="gateways", text=STORY, fault=f"close@{cut}"), Reply(search="gateways", text=STORY))
    answer = gateway.ask(mode=mode, tools=SEARCH)
    assert (tailrace.assemble([answer.body]).text, story_of(answer)) == (
        STORY,
        [("first", "cut"), (method, "complete")],
    )
    assert searches_in(answer) == searches
    assert Decimal(answer.record["cost_usd"]) > Decimal("0.01") * sum(map(len, searches))


@pytest.mark.parametrize(
    ("tools", "fault", "searches"),
    [
        (SEARCH, "hangup", [[(1, True)], [(1, False)]]),
        (SEARCH, "http=529", [[], [(1, False)]]),
        ([{"name": "web_search", "input_schema": {"type": "object"}}], "hangup", [[], []]),
    ],
    ids=["lost", "refused", "the caller's own tool"],
)
def test_a_lost_call_that_was_not_streamed_is_taken_to_have_searched(gateway, upstream, tools, fault, searches):
    upstream.queue(Reply(fault=fault), Reply(search="gateways" if tools is SEARCH else None, text=STORY))
    answer = gateway.ask(mode="auto", stream=False, tools=tools)
    assert (answer.record["outcome"], searches_in(answer)) == ("recovered", searches)
    assert Decimal(answer.record["cost_usd"]) > Decimal("0.01") * sum(map(len, searches))


CODE = {"tools": [{"type": "code_execution_20260120", "name": "code_execution"}]}
TOOL_CLASSES = {
    "repeatable": ({"tools": SEARCH}, "server_tool_use", "web_search", "recovered"),
    "sandboxed": (CODE, "server_tool_use", "bash_code_execution", "recovered"),
    "in a named container": (CODE | {"container": "container_1"}, "server_tool_use", "bash_code_execution", "failed"),
    "MCP": ({"mcp_servers": [{"name": "mail"}]}, "mcp_tool_use", "send", "failed"),
    "unknown": ({"tools": [{"type": "novel_20270101"}]}, "server_tool_use", "novel", "failed"),
}


@pytest.mark.parametrize("tool", TOOL_CLASSES)
@pytest.mark.parametrize(("mode", "stream"), [("atomic", True), *((mode, False) for mode in MODES if mode != "off")])
def test_atomic_and_calls_that_are_not_streamed_repeat_any_tool_without_effects(gateway, upstream, tool, mode, stream):
    fields, kind, name, outcome = TOOL_CLASSES[tool]
    call = start() + open_block(type=kind, id="srvtoolu_1", name=name, input={}) + close_block()
    upstream.queue(*([Reply(body=call), Reply(body=HELLO)] if stream else [Reply(fault="hangup"), Reply(text=STORY)]))
    answer = gateway.ask(mode=mode, stream=stream, **fields)
    assert (answer.record["outcome"], len(upstream.received)) == (outcome, 2 if outcome == "recovered" else 1)
    if outcome == "failed":
        assert (answer.status, answer.headers["x-should-retry"]) == (502, "false")
    else:
        assert answer.body == HELLO if stream else json.loads(answer.body)["content"][-1]["text"] == STORY


def test_a_tool_that_the_settings_leave_out_is_never_run_again(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url, repeatable_tools="web-fetch, Advisor") as gateway:
        cut = events_before(gateway, upstream, "web_search_tool_result")
        upstream.queue(Reply(search="gateways", text=STORY, fault=f"close@{cut}"))
        assert gateway.ask(tools=SEARCH).ending == ("failed", "cut")


VISIBLE = [
    *(start(), open_block(type="thinking", thinking="", signature="")),
    *(delta(type="thinking_delta", thinking=words) for words in ("First", " second")),
    *(delta(type="signature_delta", signature="c2ln"), close_block(), open_block(1), text("One", 1), text(" two", 1)),
    *(close_block(1), end(), STOP),
]
AFTER_HELD_BLOCKS = [
    *(start(), open_block(type="thinking", thinking="", signature="")),
    *(delta(type="signature_delta", signature="c2ln"), close_block(), open_block(1), text("One", 1), close_block(1)),
    *(open_block(2, type="server_tool_use", id="srvtoolu_1", name="web_search", input={}), tool_input("{}", 2)),
    *(close_block(2), open_block(3, type="web_search_tool_result", tool_use_id="srvtoolu_1", content=[])),
    *(close_block(3), open_block(4), text("Two", 4), close_block(4), end(), STOP),
]


@pytest.mark.parametrize("mode", ["off", "auto"])
@pytest.mark.parametrize("headers", [{}, REWIND, RESUMABLE], ids=["unchanged", "with rewind", "resumable"])
@pytest.mark.parametrize("frames", [VISIBLE, AFTER_HELD_BLOCKS], ids=["visible thinking", "after held blocks"])
def test_text_and_visible_thinking_arrive_before_the_upstream_sends_anything_more(
    gateway, upstream, mode, headers, frames
):
    stalls = [sent for sent, frame in enumerate(frames, 1) if b"text_delta" in frame or b"thinking_delta" in frame]
    upstream.queue(Reply(body=b"".join(frames), fault=",".join(f"stall@{sent}" for sent in stalls)))
    with gateway.open(mode=mode, headers=headers, tools=SEARCH) as live:
        for sent in stalls:
            # A ping would show that a timer, and not the event's arrival, had let it go.
            assert without_ids(live.read_until(frames[sent - 1])) == b"".join(frames[:sent])
            upstream.release()
        whole = b"".join(frames)
        assert live.finish().body == (numbered(whole) if headers is RESUMABLE else whole)
