"""The simulator's prompt cache follows the documented rules."""

import json

import anthropic
import pytest

from tailrace.simulator import Reply
from tests.simulator.support import assistant, chat, fetch, request, sent, streamed, user
from tests.support.programs import wait_until
from tests.support.prompts import HOUR, MARK, Chat, block, tool, words

IMAGE = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1/mill.png"}}
CITABLE = {"type": "document", "source": {"type": "text", "data": "Mills."}, "citations": {"enabled": True}}


@pytest.fixture
def use(upstream):
    """Gives the tokens that were read and written."""

    def use(body, path="/v1/messages"):
        status, answer = fetch(upstream.url, body, path=path)
        assert status == 200, answer
        usage = json.loads(answer)["usage"]
        return usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]

    return use


@pytest.fixture
def client(upstream):
    with anthropic.Anthropic(base_url=upstream.url, api_key="any", max_retries=0) as client:
        yield client


def with_system(tokens=1500, mark=MARK, **changes):
    return request(system=[block(words("rules", tokens), mark)], **changes)


def test_a_conversation_reads_what_its_last_turn_wrote_and_the_counts_add_up(client):
    conversation, cached = Chat(), 0
    for _ in range(3):
        body = conversation.next()
        with client.messages.stream(**body) as stream:
            usage = stream.get_final_message().usage
        assert usage.cache_read_input_tokens == cached
        assert usage.cache_creation.ephemeral_5m_input_tokens == usage.cache_creation_input_tokens >= 400
        cached += usage.cache_creation_input_tokens
        del body["max_tokens"]
        assert cached + usage.input_tokens == client.messages.count_tokens(**body).input_tokens


def three_levels(**changes):
    tools = [tool("read", 1100) | {"cache_control": MARK}]
    return with_system(2000, tools=tools, messages=[user(block(words("mills", 4000), MARK))]) | changes


TOOLS, SYSTEM, MESSAGES = 1105, 3105, 7105


@pytest.mark.parametrize(
    ("changes", "read"),
    [
        ({"max_tokens": 5, "temperature": 0, "tool_choice": {"type": "auto"}}, MESSAGES),
        ({"system": [block("x-anthropic-billing-header: cch=1;"), block(words("rules", 2000), MARK)]}, MESSAGES),
        ({"system": words("rules", 2000)}, MESSAGES),
        ({"tools": [*three_levels()["tools"], tool("later") | {"defer_loading": True}]}, MESSAGES),
        ({"messages": [user(block(words("weirs", 4000), MARK))]}, SYSTEM),
        ({"messages": [user(block(words("mills", 4000), MARK), IMAGE)]}, SYSTEM),
        ({"tool_choice": {"type": "any"}}, SYSTEM),
        ({"thinking": {"type": "adaptive"}}, SYSTEM),
        ({"output_config": {"effort": "low"}}, SYSTEM),
        ({"system": [block(words("laws", 2000), MARK)]}, TOOLS),
        ({"speed": "fast"}, TOOLS),
        ({"messages": [user(block(words("mills", 4000), MARK), CITABLE)]}, TOOLS),
        ({"tools": [*three_levels()["tools"], {"type": "web_search_20250305", "name": "web_search"}]}, TOOLS),
        ({"tools": [tool("write", 1100) | {"cache_control": MARK}]}, 0),
        ({"model": "claude-opus-5"}, 0),
    ],
)
def test_a_change_loses_its_level_and_the_later_ones(use, changes, read):
    assert use(three_levels()) == (0, MESSAGES)
    assert use(three_levels(**changes))[0] == read


def test_only_a_breakpoint_writes(use):
    assert use(request(system=words("rules"))) == (0, 0)
    assert use(request(system=words("rules"), messages=[user(block("One.", MARK))])) == (0, 1501)
    assert use(request(system=words("rules"), messages=[user(block("Two.", MARK))])) == (0, 1501)


def test_a_top_level_cache_control_marks_the_last_block(use):
    assert use(chat(user(words("mills")), cache_control=MARK)) == (0, 1500)
    assert use(chat(user(words("mills")), assistant("Yes."), user("And?"), cache_control=MARK)) == (1500, 2)


@pytest.mark.parametrize(("more", "read"), [(19, 1500), (20, 0)])
def test_a_breakpoint_looks_back_twenty_positions_with_its_own(use, more, read):
    use(chat(user(words("mills")), cache_control=MARK))
    assert use(chat(user(words("mills"), *["More."] * more), cache_control=MARK))[0] == read


@pytest.mark.parametrize(("path", "read"), [("/v1/messages", 1500), ("/anthropic/v1/messages", 0)])
def test_adjacent_tool_blocks_count_once_on_the_claude_api_alone(use, path, read):
    calls = [{"type": "tool_use", "id": f"call_{n}", "name": "read", "input": {}} for n in range(15)]
    results = [{"type": "tool_result", "tool_use_id": call["id"]} for call in calls]
    use(chat(user(words("mills")), cache_control=MARK), path)
    assert use(chat(user(words("mills")), assistant(*calls), user(*results), cache_control=MARK), path)[0] == read


@pytest.mark.parametrize(("mark", "seconds"), [(MARK, 300), (HOUR, 3600)])
def test_a_hit_renews_an_entry_and_a_pause_ends_it(use, upstream, mark, seconds):
    seen = []
    for pause in (0, seconds - 60, seconds - 60, seconds):
        upstream.advance(pause)
        seen.append(use(with_system(mark=mark)))
    assert seen == [(0, 1500), (1500, 0), (1500, 0), (0, 1500)]


def test_an_entry_is_readable_once_its_response_begins_and_lives_from_its_requests_start(use, upstream):
    for other, pause, expected in [(with_system(), 0, 0), (request(), 300, 0), (request(), 0, 1500)]:
        upstream.reset()
        upstream.queue(Reply(fault="wait"))
        with sent(upstream.url, with_system()) as connection:
            wait_until(lambda: upstream.stalled)
            meanwhile = use(other)
            upstream.advance(pause)
            upstream.release()
            connection.getresponse().read()
        assert (meanwhile if "system" in other else use(with_system()))[0] == expected


def test_writes_are_split_by_lifetime(client):
    usage = client.messages.create(**with_system(mark=HOUR, messages=[user(block(words("a", 200), MARK))])).usage
    assert usage.cache_creation.to_dict() == {"ephemeral_1h_input_tokens": 1500, "ephemeral_5m_input_tokens": 200}


@pytest.mark.parametrize(
    ("model", "least"),
    [
        ("claude-opus-5", 512),
        ("claude-sonnet-5-5", 512),
        ("claude-sonnet-5", 1024),
        ("claude-opus-4-8", 1024),
        ("claude-opus-4-7", 2048),
        ("claude-haiku-4-5-20251001", 4096),
    ],
)
def test_a_prefix_under_the_models_minimum_is_not_cached(use, model, least):
    assert [use(with_system(tokens, model=model)) for tokens in (least - 1, least)] == [(0, 0), (0, least)]


def test_the_cached_marker_overrules_the_cache(upstream):
    usage = streamed(upstream.url, "[cached:100]", system=[block(words("rules"), MARK)]).usage
    assert (usage.input_tokens, usage.cache_creation_input_tokens) == (0, 0)
    assert usage.cache_read_input_tokens > 1500


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (chat(user(*[block("A", MARK)] * 4, "B"), cache_control=MARK), "A maximum of 4 blocks"),
        (chat(user(block("A", MARK), block("B", HOUR))), "must not come after"),
        (chat(user(block("A", HOUR)), cache_control=MARK), "another ttl"),
        (chat(user(block("A", {"type": "ephemeral", "ttl": ["1d"]}))), "cache_control: expected"),
        (request(diagnostics={"previous_message_id": 1}), "diagnostics.previous_message_id"),
    ],
)
def test_it_refuses_what_the_api_refuses(upstream, body, message):
    status, answer = fetch(upstream.url, body)
    assert (status, message in json.loads(answer)["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        ({"model": "claude-opus-5"}, {"type": "model_changed", "cache_missed_input_tokens": MESSAGES}),
        ({"tools": [tool("write")]}, {"type": "tools_changed", "cache_missed_input_tokens": MESSAGES}),
        ({"system": "Be brief."}, {"type": "system_changed", "cache_missed_input_tokens": 6000}),
        ({"messages": [user("Hi")]}, {"type": "messages_changed", "cache_missed_input_tokens": 4000}),
        ({"tool_choice": {"type": "any"}}, {"type": "unavailable"}),
        ({"diagnostics": {"previous_message_id": "msg_1"}}, {"type": "previous_message_not_found"}),
    ],
)
def test_it_answers_diagnostics(client, changes, reason):
    first = client.messages.create(**three_levels(), diagnostics={"previous_message_id": None})
    assert first.diagnostics is None
    with client.messages.stream(**three_levels(diagnostics={"previous_message_id": first.id}) | changes) as stream:
        diagnostics = stream.get_final_message().diagnostics
    assert (diagnostics and diagnostics.cache_miss_reason.to_dict()) == reason
