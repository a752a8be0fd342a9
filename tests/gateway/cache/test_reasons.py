"""Each way to lose the simulator's cache gets its reason and its price."""

import json
from decimal import Decimal

import pytest

from tailrace.simulator import Reply
from tests.gateway.cache.support import cached, read, why
from tests.support.frames import STOP, end, frame, start
from tests.support.gateway.resumable import RESUMABLE
from tests.support.prompts import HOUR, MARK, Chat, block, tool, words

IMAGE = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1/mill.png"}}
LATER = [block(words("the rules")), block("It is 09:43:55.", MARK)]
# Dollars for a million tokens of claude-sonnet-5.
FRESH, WRITTEN, WRITTEN_FOR_AN_HOUR, READ = map(Decimal, ("2", "2.5", "4", "0.2"))


def price(tokens, rate):
    return f"{(tokens * (rate - READ) / 10**6).normalize():f}"


@pytest.mark.parametrize(
    ("changes", "reason", "at"),
    [
        ({"system": LATER}, "system_changed", "system[1]"),
        ({"system": [block(words("the laws")), block("Be brief.", MARK)]}, "system_changed", "system[0]"),
        ({"system": [*Chat().fields["system"], block("Be brief.")]}, "system_changed", "system[2]"),
        ({"system": words("the rules")}, "system_changed", "system[1]"),
        ({"tools": [tool("write"), tool("read")]}, "tools_changed", "tools[0]"),
        ({"tools": [tool("read"), tool("write"), tool("list")], "system": LATER}, "tools_changed", "tools[2]"),
        ({"tools": [tool("read")]}, "tools_changed", "tools[1]"),
        ({"model": "claude-opus-5"}, "model_changed", "model"),
        ({"tool_choice": {"type": "none"}}, "settings_changed", "tool_choice"),
        ({"thinking": {"type": "adaptive"}}, "settings_changed", "thinking"),
        ({"output_config": {"effort": "low"}}, "settings_changed", "output_config.effort"),
        ({"speed": "fast"}, "settings_changed", "speed"),
    ],
)
@pytest.mark.parametrize("turns", [1, 3])
def test_a_change_of_the_setup_is_named(caller, changes, reason, at, turns):
    caller.talk(chat := Chat(), turns)
    chat.fields |= changes
    assert caller.why(chat.next()) == (reason, at)
    caller.talk(chat, 1)


@pytest.mark.parametrize(("mark", "rate"), [(MARK, WRITTEN), (HOUR, WRITTEN_FOR_AN_HOUR)])
@pytest.mark.parametrize(("stream", "headers"), [(True, None), (False, None), (True, RESUMABLE)])
def test_a_timestamp_costs_what_a_hit_would_have_saved(caller, mark, rate, stream, headers):
    stamped, steady = Chat("mills", mark, stream=stream), Chat("weirs", mark, stream=stream)
    tokens = cached(caller.talk(stamped))
    caller.talk(steady)
    stamped.fields["system"][1]["text"] = "It is 09:43:55."
    missed, hit = (caller.record(chat.next(), headers) for chat in (stamped, steady))
    expected = {"reason": "system_changed", "at": "system[1]", "tokens": tokens, "cost_usd": price(tokens, rate)}
    assert (missed["cache_miss"], hit["cache_miss"]) == (expected, None)
    assert Decimal(missed["cost_usd"]) - Decimal(hit["cost_usd"]) == Decimal(expected["cost_usd"])


@pytest.mark.parametrize("index", range(7))
def test_an_edited_turn_is_named_and_only_what_was_not_read_counts(caller, index):
    before = caller.talk(chat := Chat(), 4)
    chat.messages[index]["content"] += " Edited."
    record = caller.record(chat.next())
    assert why(record) == ("messages_changed", f"messages[{index}]")
    assert 0 < record["cache_miss"]["tokens"] == cached(before) - read(record) < cached(before)


def test_dropping_the_oldest_turns_changes_the_messages(caller):
    caller.talk(chat := Chat(), 4)
    del chat.messages[:2]
    assert caller.why(chat.next()) == ("messages_changed", "messages[0]")


def test_the_order_of_a_tool_inputs_keys_is_part_of_the_prompt(caller):
    caller.talk(chat := Chat(), 1)
    chat.add_turn([{"type": "tool_result", "tool_use_id": "call_1", "content": words("the result")}])
    call = {"type": "tool_use", "id": "call_1", "name": "read", "input": {"path": "a", "lines": 2}}
    chat.messages[1]["content"] = [call]
    assert caller.why(chat.request()) is None
    call["input"] = {"lines": 2, "path": "a"}
    assert caller.why(chat.next()) == ("messages_changed", "messages[1]")


def test_a_first_image_acts_as_a_setting(caller):
    caller.talk(chat := Chat())
    assert caller.why(chat.next([IMAGE, block("And this?")])) == ("settings_changed", "images")


@pytest.mark.parametrize(("mark", "seconds"), [(MARK, 300), (HOUR, 3600)])
def test_a_pause_past_the_lifetime_has_expired(caller, upstream, mark, seconds):
    caller.talk(chat := Chat(mark=mark))
    upstream.advance(seconds - 60)
    caller.talk(chat, 1)
    upstream.advance(seconds)
    assert caller.why(chat.next()) == ("expired", None)


def test_of_a_pause_and_a_change_the_one_that_loses_more_is_named(caller, upstream):
    caller.talk(chat := Chat(), 3)
    upstream.advance(300)
    chat.messages[-1]["content"] = "Edited."
    assert caller.why(chat.next()) == ("expired", None)
    upstream.advance(300)
    assert caller.why(chat.next() | {"system": LATER}) == ("system_changed", "system[1]")


@pytest.mark.parametrize("changes", [{"system": LATER}, {"model": "claude-opus-5"}])
def test_a_change_is_not_blamed_after_a_pause_that_no_cache_outlives(caller, upstream, changes):
    caller.talk(chat := Chat(), 1)
    upstream.advance(3600)
    assert caller.why(chat.next() | changes) == ("expired", None)


def test_a_server_that_caches_without_being_asked_has_no_misses(caller):
    chat = Chat(mark=None)
    assert [caller.why(chat.next(f"[cached:{share}]")) for share in (90, 40, 0)] == [None] * 3


def test_a_prompt_that_repeats_without_cache_control_was_not_requested(caller, upstream):
    chat = Chat(mark=None)
    tokens = caller.talk(chat, 1)["usage"]["input_tokens"]
    miss = {"reason": "not_requested", "at": None, "tokens": tokens, "cost_usd": price(tokens, FRESH)}
    assert caller.record(chat.next())["cache_miss"] == miss
    upstream.advance(300)
    # No cache would have lasted, and the first write is no miss either.
    caller.talk(chat, 1)
    chat.mark = MARK
    caller.talk(chat)


def test_a_prompt_without_cache_control_that_is_too_short_to_cache_is_no_miss(caller):
    caller.talk(Chat(mark=None, tools=[], system="Be brief."), 3)


def test_leaving_out_cache_control_midway_was_not_requested(caller):
    tokens = cached(caller.talk(chat := Chat()))
    chat.mark = chat.fields["system"][1]["cache_control"] = None
    miss = {"reason": "not_requested", "at": None, "tokens": tokens, "cost_usd": price(tokens, FRESH)}
    assert caller.record(chat.next())["cache_miss"] == miss


@pytest.mark.parametrize(("blocks", "expected"), [(18, None), (19, ("not_requested", "messages[2]"))])
def test_a_breakpoint_beyond_the_look_back_names_the_turn_to_mark(caller, blocks, expected):
    caller.talk(chat := Chat())
    assert caller.why(chat.next([block(f"Page {number}.") for number in range(blocks)])) == expected


def test_a_marked_prefix_under_the_models_minimum_is_too_short(caller):
    caller.talk(chat := Chat(model="claude-haiku-4-5"), 1)
    assert [caller.why(chat.next()) for _ in range(4)] == [("too_short", None)] * 2 + [None] * 2


def test_a_miss_that_nothing_explains_is_unknown(caller, upstream):
    tokens = cached(caller.talk(chat := Chat()))
    upstream.reset()
    miss = {"reason": "unknown", "at": None, "tokens": tokens, "cost_usd": price(tokens, WRITTEN)}
    assert caller.record(chat.next())["cache_miss"] == miss


def reporting(written, read=0, *, later=(), **fields):
    usage = {"input_tokens": 5, "cache_creation_input_tokens": written, "cache_read_input_tokens": read}
    return Reply(body=start(usage=usage, **fields) + b"".join(later) + end() + STOP)


@pytest.mark.parametrize(
    ("tokens", "changes", "expected"),
    [(1023, {}, ("too_short", None)), (1024, {}, ("unknown", None)), (2400, {"system": words("the laws")}, None)],
)
def test_a_prefix_that_is_long_enough_is_never_called_too_short(caller, upstream, tokens, changes, expected):
    upstream.queue(*[Reply(body=start(usage={"input_tokens": tokens}) + end() + STOP)] * 2)
    caller.talk(chat := Chat(tools=[tool("read")]), 1)
    assert caller.why(chat.next() | changes) == expected


def test_a_change_that_the_upstream_forgives_is_no_miss(caller, upstream):
    tokens = cached(caller.talk(chat := Chat()))
    upstream.queue(reporting(400, tokens))
    assert caller.why(chat.next() | {"system": LATER}) is None


def test_what_a_server_tool_reads_again_is_not_expected_of_the_next_turn(caller, upstream):
    summed = {"input_tokens": 9, "cache_creation_input_tokens": 9000, "cache_read_input_tokens": 6000}
    upstream.queue(reporting(3000, later=[frame("message_delta", delta={}, usage=summed)]), reporting(400, 3000))
    caller.talk(Chat())


def test_the_sums_of_an_answer_that_is_not_streamed_are_not_expected_either(caller, upstream):
    caller.talk(chat := Chat(stream=False), 1)
    usage = {"input_tokens": 9, "output_tokens": 5, "cache_read_input_tokens": 90_000}
    usage["server_tool_use"] = {"web_search_requests": 1}
    message = {"type": "message", "id": "msg_1", "content": [block("Yes.")], "stop_reason": "end_turn", "usage": usage}
    upstream.queue(Reply(body=json.dumps(message).encode()))
    caller.talk(chat)


def test_the_apis_context_editing_changes_the_messages(caller, upstream):
    caller.talk(chat := Chat())
    upstream.queue(reporting(2000, context_management={"applied_edits": [{"type": "clear_tool_uses_20250919"}]}))
    assert caller.why(chat.next()) == ("messages_changed", "context_management")


def test_a_compaction_is_no_miss(caller, upstream):
    caller.talk(chat := Chat())
    chat.add_turn().messages[-2]["content"] = [{"type": "compaction", "content": "A summary."}, block("Yes.")]
    upstream.queue(reporting(2000))
    assert caller.why(chat.request()) is None


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"system": LATER}, ("system_changed", "system[1]")),
        ({"speed": "fast"}, ("model_changed", None)),
        ({"tool_choice": {"type": "none"}}, ("settings_changed", "tool_choice")),
        ({"messages": [{"role": "user", "content": [block(words("weirs"), MARK)]}]}, ("messages_changed", None)),
    ],
)
def test_the_apis_own_verdict_is_kept(caller, changes, expected):
    chat = Chat(diagnostics={"previous_message_id": None})
    chat.fields["diagnostics"]["previous_message_id"] = caller.talk(chat, 1)["attempts"][0]["message_id"]
    assert caller.why(chat.next() | changes) == expected


@pytest.mark.parametrize(("mode", "method"), [("atomic", "retry"), ("continue", "user_turn")])
def test_a_recovered_answer_keeps_its_first_attempts_miss_and_the_next_turn_has_none(caller, upstream, mode, method):
    chat = Chat(mark=None, cache_control=MARK)
    tokens = cached(caller.talk(chat))
    chat.fields["system"] = LATER
    upstream.queue(Reply(fault="close@6"))
    record = caller.record(chat.next() | {"max_tokens": 500}, {"tailrace-recovery": mode})
    assert [attempt["method"] for attempt in record["attempts"]] == ["first", method]
    assert (why(record), record["cache_miss"]["tokens"]) == (("system_changed", "system[1]"), tokens)
    caller.talk(chat, 1)


def test_the_setting_turns_it_off_without_a_restart(caller, embedded):
    caller.talk(chat := Chat())
    embedded.configure(cache_diagnosis=False)
    try:
        record = caller.record(chat.next() | {"system": LATER})
    finally:
        embedded.configure(cache_diagnosis=None)
    assert (read(record), record["cache_miss"]) == (0, None)
