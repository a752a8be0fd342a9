"""Which request a request is compared with. Those that have nothing to do with each other must never be."""

import json
import random

import pytest

from tailrace.gateway.cache import tracker
from tests.gateway.cache.support import Caller, cached, read, why
from tests.support.prompts import MARK, Chat, block, tool, words

EXPIRED = ("expired", None)


def question(text, system, **fields):
    """A request of an application that has no conversations, and marks only its system prompt."""
    messages = [{"role": "user", "content": text}]
    return {
        "model": "claude-sonnet-5",
        "max_tokens": 16,
        "system": [block(system, MARK)],
        "messages": messages,
    } | fields


def test_interleaved_conversations_are_told_apart_though_they_open_and_go_on_in_the_same_words(caller):
    chats = [Chat("mills"), Chat("weirs"), Chat("locks"), Chat("ponds", system="Be brief.", model="claude-opus-5")]
    for chat, opening in zip(chats, ["Hi", "Hi", "Hello", words("ponds")], strict=True):
        assert caller.why(chat.next(opening)) is None
    for chat in random.Random(1).sample(chats * 4, 16):
        assert caller.why(chat.next("Go on.")) is None
    chats[1].messages[3]["content"] = "Edited."
    found = [caller.why(chat.next("Go on.")) for chat in chats]
    assert found == [None, ("messages_changed", "messages[3]"), None, None]


def test_a_new_conversation_is_no_miss_even_if_nothing_is_cached(caller, upstream):
    caller.talk(Chat("mills"))
    upstream.advance(300)
    for chat in Chat("weirs"), Chat("locks", tools=[tool("write"), tool("read")]), Chat("ponds", system="Be brief."):
        assert read(caller.talk(chat, 1)) == 0


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("adds_a_turn", [True, False])
def test_a_side_call_about_the_same_messages_is_no_miss_and_causes_none(caller, marked, adds_a_turn):
    caller.talk(chat := Chat(), 3)
    side = Chat(mark=MARK if marked else None, system="Write a title.", tools=[], model="claude-opus-5")
    side.messages = [*chat.messages]
    assert caller.why(side.next("The title?") if adds_a_turn else side.request()) is None
    caller.talk(chat)


def test_a_branch_and_a_repeat_are_no_miss(caller):
    caller.talk(chat := Chat(), 4)
    assert caller.why(chat.request()) is None
    for turns_back in (2, 4):
        del chat.messages[-turns_back:]
        assert caller.why(chat.next(words(f"another way {turns_back}"))) is None
    caller.talk(chat)


@pytest.mark.parametrize("header", ["tailrace-end-user", "x-claude-code-session-id", "x-claude-code-agent-id"])
def test_a_request_follows_only_one_of_the_same_user_and_agent(caller, upstream, header):
    caller.record((chat := Chat()).next(), {header: "ada"})
    found = []
    for name in ("grace", "ada"):
        upstream.advance(300)
        found.append(caller.why(chat.next(), {header: name}))
    assert found == [None, EXPIRED]


def test_a_request_follows_none_of_another_seat(caller, embedded, upstream):
    caller.talk(chat := Chat())
    upstream.advance(300)
    with Caller(embedded.url, embedded.new_key("another")) as other:
        assert read(other.talk(chat, 1)) == 0


@pytest.mark.parametrize("tokens", [1500, 50_000])
@pytest.mark.parametrize("stamp", ["Now it is 9:4{}.", "Today is 2026-12-0{}."])
def test_questions_that_share_a_system_prompt_follow_each_other(caller, upstream, tokens, stamp):
    def ask(text, time, **fields):
        return caller.why(question(text, f"{words('rules', tokens)} {stamp.format(time)}", **fields))

    assert [ask("One?", 1), ask("Two?", 1), ask("Three?", 2)] == [None, None, ("system_changed", "system[0]")]
    assert ask("Four?", 2, model="claude-opus-5") is None
    assert caller.why(question("Five?", words("other rules", tokens))) is None
    upstream.advance(300)
    assert ask("Six?", 2) == EXPIRED


def turns(*contents):
    return [{"role": ("user", "assistant")[at % 2], "content": content} for at, content in enumerate(contents)]


@pytest.mark.parametrize(
    "around",
    [
        lambda document: {"system": [block("Be brief."), document], "messages": turns("Sum it up.")},
        lambda document: {"messages": turns([document], "The summary:")},
        lambda document: {"messages": turns([document], "I have read it.", "Sum it up.")},
        lambda document: {"messages": turns("Be brief.", "Yes.", [document], "I have read it.", "Sum it up.")},
    ],
    ids=["system", "prefill", "first turn", "middle turn"],
)
def test_another_document_in_the_same_template_is_no_miss(caller, upstream, around):
    def ask(topic, tokens):
        fields = around(block(words(topic, tokens), MARK))
        return caller.why({"model": "claude-haiku-4-5", "max_tokens": 16} | fields)

    assert [ask("mills", 5000), ask("weirs", 5100), ask("locks", 4900)] == [None] * 3
    upstream.advance(300)
    assert ask("mills", 5000) == EXPIRED


@pytest.mark.parametrize("ids", [("a9f", "0c47e"), ("", "Request 3f2b8c1e-5d4a-4e9b-b7c6-0a1d2e3f4a5b.")])
def test_the_same_question_under_a_system_prompt_with_another_id_in_it_is_a_miss(caller, ids):
    found = [caller.why(question("One?", f"{words('rules')} {one}")) for one in ids]
    assert found == [None, ("system_changed", "system[0]")]


def test_questions_about_one_document_without_cache_control_repeat_about_its_size(caller):
    def ask(text):
        content = [block(words("a document", 20_000)), block(text)]
        return caller.record(question(content, "") | {"system": "Be brief."})["cache_miss"]

    assert ask(words("one", 5000)) is None
    miss = ask(words("two", 5000))
    assert (miss["reason"], miss["tokens"]) == ("not_requested", pytest.approx(20_000, rel=0.01))


def test_notation_is_no_change(caller, upstream):
    chat = Chat(system=[block("x-anthropic-billing-header: cch=1;"), block(words("rüles \ud83d"))])
    tokens = cached(caller.talk(chat, 3))
    body = chat.next() | {"system": words("rüles \ud83d")}
    body["tools"] += [tool("later") | {"defer_loading": True}]
    body["messages"][0]["content"] = [block(body["messages"][0]["content"], MARK) | {"citations": None}]
    upstream.advance(300)
    record = caller.record(json.dumps(body, indent=2, sort_keys=True).encode())
    assert (why(record), record["cache_miss"]["tokens"]) == (EXPIRED, tokens)


def test_the_oldest_requests_are_forgotten_when_the_history_is_full(caller, embedded, upstream):
    chats = [Chat(f"topic {number}") for number in range(6)]
    embedded.configure(max_fingerprints_size="5KB")
    try:
        for chat in chats:
            caller.talk(chat, 1)
    finally:
        embedded.configure(max_fingerprints_size=None)
    upstream.advance(300)
    assert [caller.why(chat.next() | {"tools": []}) for chat in chats[::5]] == [None, ("tools_changed", "tools[0]")]


@pytest.mark.parametrize("part", ["fingerprint_of", "is_side_call", "diagnose", "cost_over_hit"])
def test_a_fault_in_the_diagnosis_fails_no_request_and_logs_no_prompt(caller, upstream, monkeypatch, caplog, part):
    def fail(*_, **__):
        raise RuntimeError("All about mills")

    caller.talk(chat := Chat())
    upstream.advance(300)
    monkeypatch.setattr(tracker, part, fail)
    record = caller.record(chat.next())
    assert (record["outcome"], record["cache_miss"]) == ("complete", None)
    assert caplog.messages == ["cannot diagnose a request's prompt cache: RuntimeError"]


@pytest.mark.parametrize(
    "fields",
    [
        *({name: value} for name in ("messages", "tools") for value in (words("text"), 7, {}, [], [1, None, [], {}])),
        {"system": {"cache_control": 1}, "tools": 1},
        {"messages": [{"role": {}, "content": [{"type": [], "cache_control": {"ttl": {}}, "n": 10**30}]}]},
        {"messages": [{"content": [{"type": "tool_result", "content": 7}]}], "cache_control": MARK, "speed": []},
        {"messages": [{"content": [{}] * 30_000}]},
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_a_prompt_of_the_wrong_shape_gets_the_upstreams_refusal(caller, upstream, caplog, fields):
    body = Chat().next() | {"max_tokens": None} | fields
    assert caller.post("/v1/messages", json=body).status_code == 400
    assert len(upstream.received) == 1
    assert [message for message in caplog.messages if "diagnose" in message] == []
