"""Thinking that the official SDK streamed, sent back as the next turn."""

import anthropic
import pytest

from tailrace.simulator import Reply, Simulator
from tests.simulator.support import THINKS, assistant, chat, fetch, text, user

TOOL = {"name": "now", "description": "The time", "input_schema": {"type": "object", "maxProperties": 1.0}}
SETTINGS = {"system": "Be brief.", "tools": [TOOL], "thinking": THINKS}
CACHED = {"cache_control": {"type": "ephemeral"}}
HI, MORE = user("Hi"), user("More")
REBOUND = "bound to a different conversation"


def answer(client, *messages, **changes):
    with client.messages.stream(**chat(*messages, **SETTINGS | changes)) as stream:
        return stream.get_final_message().content


def blocks(client, *messages):
    return [block.to_dict() for block in answer(client, *messages)]


def types(content):
    return [block.type for block in content]


@pytest.mark.parametrize("changes", [{}, {"thinking": THINKS | {"display": "omitted"}}, {"max_tokens": 3}])
def test_a_streamed_message_is_accepted_back(client, changes):
    first = assistant(*answer(client, HI, **changes))
    assert types(answer(client, HI, first, MORE)) == ["thinking", "text"]


def test_a_tool_loop_is_accepted_back_however_its_results_are_spelt(tailrace_simulator, client):
    tailrace_simulator.queue(Reply(thinking="Hm.", text="Looking.", tool_calls=[("now", {"zone": None})]))
    first = answer(client, HI)
    result = {"type": "tool_result", "tool_use_id": first[2].id, "content": "noon"}
    second = answer(client, HI, assistant(*first), user(result))
    dumped = assistant(*(block.model_dump() for block in first))
    respelt = user(result | {"content": [text("noon") | CACHED], "is_error": None})
    assert types(answer(client, HI, dumped, respelt, assistant(*second), MORE)) == ["thinking", "text"]

    dumped["content"][2]["input"] = {}
    with pytest.raises(anthropic.BadRequestError, match=REBOUND):
        answer(client, HI, dumped, respelt, assistant(*second), MORE)


def test_the_spelling_of_the_context_is_not_compared(client):
    first = assistant(*blocks(client, HI))
    tool = {"input_schema": {"maxProperties": 1, "type": "object"}, "description": "The time", "name": "now"} | CACHED
    changes = {"system": [text("Be brief.") | CACHED], "tools": [tool], "max_tokens": 500}
    hi = user(text("Hi") | CACHED | {"citations": None})
    assert types(answer(client, hi, first, MORE, **changes)) == ["thinking", "text"]


def test_other_thinking_may_be_left_out(client):
    thinking, words = blocks(client, HI)
    second = assistant(*blocks(client, HI, assistant(thinking, words), MORE))
    assert types(answer(client, HI, assistant(words["text"]), MORE, second, MORE)) == ["thinking", "text"]


def test_another_simulator_can_check_a_signature(client):
    first = assistant(*blocks(client, HI))
    with Simulator() as other:
        assert [fetch(other.url, chat(turn, first, MORE, **SETTINGS))[0] for turn in (HI, MORE)] == [200, 400]


@pytest.mark.parametrize("field", ["thinking", "signature"])
def test_an_edited_block_is_refused(client, field):
    thinking, words = blocks(client, HI)
    with pytest.raises(anthropic.BadRequestError, match="cannot be modified"):
        answer(client, HI, assistant(thinking | {field: thinking[field][:-1]}, words), MORE)


@pytest.mark.parametrize(
    ("earlier", "opening", "changes"),
    [
        ([HI], [], {"system": "Be long."}),
        ([HI], [], {"tools": [TOOL | {"description": "The date"}]}),
        ([user("Hello")], [], {}),
        ([HI, {"role": "system", "content": "Be kind."}], [], {}),
        ([HI], ["Well."], {}),
    ],
)
def test_a_block_in_another_context_is_refused(client, earlier, opening, changes):
    first = assistant(*opening, *blocks(client, HI))
    with pytest.raises(anthropic.BadRequestError, match=REBOUND):
        answer(client, *earlier, first, MORE, **changes)


def test_the_thinking_of_a_continuation_is_bound_to_its_closing_turn(client):
    cut = [HI, assistant("This is"), user("Go on")]
    thinking, rest = blocks(client, *cut)
    assert types(answer(client, *cut, assistant(thinking, rest), MORE)) == ["thinking", "text"]
    with pytest.raises(anthropic.BadRequestError, match=REBOUND):
        answer(client, HI, assistant("This is", thinking, rest), MORE)
