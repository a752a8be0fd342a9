import json

import pytest

from tailrace import APIError
from tailrace.simulator import Reply
from tailrace.simulator.rules import check_request
from tests.simulator.support import OLD_MODEL, THINKS, assistant, chat, envelope, fetch, text, user

HI, SURE = user("Hi"), assistant("Sure")
SYSTEM = {"role": "system", "content": "Be brief."}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
FORMAT = {"type": "json_schema", "schema": {}}
TOKEN = {"type": "enabled", "token": "t"}
NO_PREFILL = "does not support assistant message prefill"
NO_RESULT = "`tool_use` ids were found without `tool_result` blocks immediately after"
NO_CALL = "unexpected `tool_use_id` found in `tool_result` blocks"
MISPLACED = "a `system` entry must follow a user turn"


def call(name="a", **changes):
    return {"type": "tool_use", "id": name, "name": "now", "input": {}} | changes


def result(name="a"):
    return {"type": "tool_result", "tool_use_id": name, "content": "noon"}


def thought(**fields):
    return assistant({"type": "thinking", "thinking": "Hm."} | fields, "Sure")


REFUSED = [
    (chat(HI, SURE), NO_PREFILL),
    (chat(HI, SURE, model="claude-opus-4-6"), NO_PREFILL),
    (chat(HI, SURE, resumption={"type": "enabled"}), NO_PREFILL),
    (chat(HI, assistant(SEARCH, FOUND), HI, SURE), NO_PREFILL),
    (chat(HI, SURE, model=OLD_MODEL, thinking=THINKS), f"thinking on {NO_PREFILL}"),
    (chat(HI, SURE, model=OLD_MODEL, output_config={"format": FORMAT}), f"output format {NO_PREFILL}"),
    (chat(HI, SURE, model=OLD_MODEL, output_format=FORMAT), f"output format {NO_PREFILL}"),
    (chat(HI, assistant("Sure "), model=OLD_MODEL), "final assistant content cannot end with trailing whitespace"),
    (chat(HI, assistant("a", "b\u3000"), model=OLD_MODEL), "cannot end with trailing whitespace"),
    (chat(user("")), "messages.0.content.0: text content blocks must be non-empty"),
    (chat(HI, assistant("a", " \n"), HI), "messages.1.content.1: text content blocks must contain non-whitespace"),
    (chat(HI, system=[text("")]), "system.0: text content blocks must be non-empty"),
    (chat(user(text(5))), "messages.0.content.0.text: Input should be a valid string"),
    (chat(HI, thought(), HI), "messages.1.content.0: a `thinking` block must have its `signature`"),
    (chat(HI, thought(signature=""), HI), "must have its `signature`"),
    (chat(HI, thought(signature="x", thinking=None), HI), "thinking: Input should be a valid string"),
    (chat(HI, assistant(call()), HI), f"messages.1.content.0: {NO_RESULT}: a."),
    (chat(HI, assistant(call()), user("Here", result())), NO_RESULT),
    (chat(HI, assistant(call(), call("b")), user(result())), f"{NO_RESULT}: b."),
    (chat(HI, assistant(call(), call("b")), user(result()), SURE, user(result("b"))), f"{NO_RESULT}: b."),
    (chat(HI, assistant(call()), model=OLD_MODEL), NO_RESULT),
    (chat(HI, SURE, user(result())), f"messages.2.content.0: {NO_CALL}: a."),
    (chat(HI, assistant(call()), user(result(), result())), NO_CALL),
    (chat(HI, assistant(result()), HI), "can only be in user messages"),
    (chat(HI, assistant(call()), user(result()), assistant(call()), user(result())), "ids must be unique"),
    (chat(HI, assistant(call(input='{"a":')), user(result())), "input: Input should be an object"),
    (chat(HI, assistant(call(id=[])), HI), "id: Input should be a valid string"),
    (chat(HI, assistant(SEARCH), HI), "the server tool call s has no result"),
    (chat(HI, assistant(SEARCH, call()), user(result(), "Go on")), "the server tool call s has no result"),
    (chat(HI, thinking={"type": "enabled", "budget_tokens": 1000}), "greater than `thinking.budget_tokens`"),
    (chat(HI, SURE, SYSTEM, HI), f"messages.2: {MISPLACED}"),
    (chat(HI, SYSTEM, HI), MISPLACED),
    (chat(SYSTEM, HI), MISPLACED),
    (chat(HI, system=json.loads("[" * 400 + "]" * 400)), "nested too deeply"),
]
ACCEPTED = [
    chat(HI, SURE, model=OLD_MODEL, thinking={"type": "disabled"}, output_config={"effort": "low"}),
    chat(HI, SURE, model="claude-simulated"),
    chat(HI, assistant("Sure "), HI),
    chat(HI, assistant("Looking.", SEARCH), thinking=THINKS),
    chat(HI, assistant(SEARCH), assistant(FOUND, "Found."), HI),
    chat(HI, assistant("Sure ", call()), resumption=TOKEN, thinking=THINKS),
    chat(HI, SURE, fallback_credit_token="t"),
    chat(HI, thought(signature="from a capture"), HI),
    chat(HI, assistant(call(), call("b")), user(result("b"), result(), "Thanks")),
    chat(HI, assistant(call()), assistant(call("b")), user(result()), user(result("b"))),
    chat(HI, assistant(SEARCH, call()), user(result()), assistant(FOUND, "Found."), HI),
    chat(HI, thinking={"type": "enabled", "budget_tokens": 999}),
    chat(HI, SYSTEM),
    chat(HI, SYSTEM, SURE, HI, SYSTEM),
    chat(user({"type": ["new"]}, "half a pair: \ud83c")),
]


@pytest.mark.parametrize(("body", "cause"), REFUSED)
def test_the_route_and_the_function_refuse_alike_whatever_is_queued(tailrace_simulator, body, cause):
    with pytest.raises(APIError) as raised:
        check_request(json.dumps(body).encode())
    assert cause in raised.value.message
    tailrace_simulator.queue(Reply(body=b"{}", fault="hangup"))
    status, answer = fetch(tailrace_simulator.url, body)
    assert (status, json.loads(answer)) == (400, envelope("invalid_request_error", raised.value.message))


@pytest.mark.parametrize("body", ACCEPTED)
def test_what_the_api_allows_is_answered(tailrace_simulator, body):
    check_request(json.dumps(body).encode())
    status, answer = fetch(tailrace_simulator.url, body)
    assert (status, json.loads(answer)["stop_reason"]) == (200, "end_turn")
