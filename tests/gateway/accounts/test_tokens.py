"""No token does more than it says, and only listed origins may use one."""

import gzip
import json

import pytest

from tailrace.simulator import Reply
from tests.support.frames import HELLO
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.resumable import cancel, finished, numbered, path_of, read, refusal
from tests.support.programs import wait_until

START = {"scope": "start", "models": [QUESTION["model"]], "max_tokens": QUESTION["max_tokens"]}
FILE = {"type": "file", "file_id": "file_1"}
APP = "https://chat.example.com"


def minting(gateway, key=None, **terms):
    return gateway.http.post("/tailrace/v1/tokens", headers={"x-api-key": key or gateway.key}, json=terms)


def token(gateway, key=None, **terms):
    return minting(gateway, key, **terms).raise_for_status().json()["token"]


def as_user(credential):
    return {"x-api-key": None, "authorization": f"Bearer {credential}"}


def saying(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def test_a_start_token_reads_and_cancels_only_what_it_started(gateway, upstream):
    mine, yours = (token(gateway, **START, user="ann") for _ in range(2))
    upstream.queue(Reply(body=HELLO))
    once = {"idempotency-key": "1"}
    answer = finished(gateway, as_user(mine) | once)
    stream_id, others = answer.record["id"], [finished(gateway, as_user(yours) | once), finished(gateway, once)]
    assert (answer.record["seat"], read(gateway, stream_id, key=mine).content) == ("web-app", numbered(HELLO))
    assert (cancel(gateway, stream_id, mine).status_code, len(upstream.received)) == (200, 3)
    assert {ask(gateway, one.record["id"], key=mine).status_code for ask in (read, cancel) for one in others} == {404}
    assert mine not in str(upstream.received[0].headers)
    assert mine.encode() not in gateway.stored_bytes()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"model": "claude-opus-5"}, "the model claude-opus-5"),
        ({"max_tokens": 4097}, "max_tokens above 4096, or leave it out"),
        ({"max_tokens": None}, "max_tokens above 4096, or leave it out"),
        *[({name: []}, f"the field {name}") for name in ("fallbacks", "mcp_servers", "thread", "container", "novel")],
        ({"tools": [{"name": "f"}, {"type": "advisor_20260301"}]}, "the server tool advisor_20260301"),
        ({"tools": [{"type": "bash_20250124"}, {"type": "bash_remote_1"}]}, "the server tool bash_remote_1"),
        ({"tools": {"type": "mcp_toolset"}}, "the server tool mcp_toolset"),
        (saying({"type": "container_upload", "file_id": "file_1"}), "a block of type container_upload"),
        (saying({"type": "document", "source": FILE}), "a source of type file"),
        (saying({"type": "image", "source": {"type": "url"}}), "a source of type url"),
        (saying({"type": "tool_result", "content": [{"type": "image", "source": FILE}]}), "a source of type file"),
        (
            saying({"type": "document", "source": {"type": "content", "content": [{"type": "image", "source": FILE}]}}),
            "a source of type file",
        ),
        (saying({"type": "server_tool_use"}), "a block of type server_tool_use"),
        ({"system": [{"type": "tool_addition"}]}, "a block of type tool_addition"),
        ({"messages": [{"role": "system", "content": "", "tools": []}]}, "tools in a message"),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
def test_a_start_token_is_held_to_its_terms(gateway, upstream, fields, named, stream):
    answer = finished(gateway, as_user(token(gateway, **START)), stream=stream, **fields)
    assert (answer.status, answer.error[1], upstream.received) == (403, f"This token may not use {named}.", [])


def test_a_start_token_may_use_its_own_tools_and_thinking(gateway):
    call = {"type": "tool_use", "id": "toolu_1", "name": "open", "input": {"source": FILE}}
    turns = [*QUESTION["messages"], {"role": "assistant", "content": [call]}]
    turns += saying({"type": "tool_result", "tool_use_id": "toolu_1", "content": "Empty"})["messages"]
    fields = {"tools": [{"name": "open", "input_schema": {"type": "object"}}], "thinking": {"type": "adaptive"}}
    assert gateway.ask(headers=as_user(token(gateway, **START)), messages=turns, **fields).ending[0] == "complete"


@pytest.mark.parametrize(
    ("tool", "status"),
    [
        (r'{"type":"web_search","type":"custom"}', 400),
        (r'{"t\u0079pe":"web_search","x":1e999}', 403),
        ("[" * 9999, 400),
    ],
    ids=["repeated", "escaped", "deep"],
)
def test_a_body_that_could_be_read_in_two_ways_does_not_get_past(gateway, upstream, tool, status):
    body = json.dumps(QUESTION | {"tools": ["@"]}).replace('"@"', tool + "]" * tool.count("["))
    assert (gateway.ask(headers=as_user(token(gateway, **START)), content=body).status, upstream.received) == (
        status,
        [],
    )


@pytest.mark.parametrize(("terms", "limit"), [({}, 262_144), ({"max_body_size": 500}, 500)])
def test_a_start_token_fixes_the_size_of_the_body(gateway, terms, limit):
    user, body = as_user(token(gateway, **START, **terms)), json.dumps(QUESTION).encode()
    assert gateway.ask(headers=user, content=body.ljust(limit)).status == 200
    for content, coding in [(body.ljust(limit + 1), None), (gzip.compress(body.ljust(limit + 1)), "gzip")]:
        answer = gateway.ask(headers=user | {"content-encoding": coding}, content=content)
        assert (answer.status, f"this token's limit of {limit:,} bytes" in answer.error[1]) == (413, True)


@pytest.mark.parametrize(
    ("scope", "statuses"),
    [("read", [200, 403, 200]), ("cancel", [403, 200, 401]), (["cancel", "read"], [200, 200, 401])],
)
def test_a_streams_token_does_just_what_its_scope_says(gateway, scope, statuses):
    stream_id, other = (finished(gateway).record["id"] for _ in range(2))
    made = token(gateway, scope=scope, stream=stream_id)
    uses = [
        read(gateway, stream_id, key=made),
        cancel(gateway, stream_id, made),
        read(gateway, stream_id, key="", token=made),
    ]
    assert [response.status_code for response in uses] == statuses
    assert {ask(gateway, other, key=made).status_code for ask in (read, cancel)} == {404}
    refused = finished(gateway, as_user(made))
    assert (refused.error[1], refused.record) == ("This token may not start a stream.", None)
    assert gateway.http.post(f"{path_of(stream_id)}/cancel", params={"token": made}).status_code == 401


def test_no_key_or_start_token_is_taken_from_a_url_and_no_token_opens_another_route(gateway):
    starter = token(gateway, **START)
    stream_id = finished(gateway, as_user(starter)).record["id"]
    assert {read(gateway, stream_id, key="", token=one).status_code for one in (starter, gateway.key)} == {401}
    for made in (starter, token(gateway, scope=["read", "cancel"], stream=stream_id)):
        paths = ["/v1/models", "/v1/models/a", f"/tailrace/v1/requests/{stream_id}"]
        answers = [gateway.http.get(path, headers={"x-api-key": made}) for path in paths]
        answers.append(gateway.http.post("/v1/messages/count_tokens", headers={"x-api-key": made}, json=QUESTION))
        assert {response.status_code for response in [*answers, minting(gateway, made, **START)]} == {403}


def test_a_streams_token_is_only_for_the_seat_and_the_user_that_started_it(gateway):
    anns = finished(gateway, as_user(token(gateway, **START, user="Ann"))).record["id"]
    nobodys, stranger = finished(gateway).record["id"], gateway.new_key("stranger")["key"]
    asked = [(anns, {"user": "Ann"}), (anns, {}), (anns, {"user": "ann"}), (nobodys, {"user": "Ann"})]
    asked += [(anns, {"key": stranger}), (anns, {"user": None}), (anns, {"user": ""})]
    statuses = [minting(gateway, scope="read", stream=stream, **more).status_code for stream, more in asked]
    assert statuses == [200, 200, 404, 404, 404, 400, 400]


def test_a_token_expires_and_dies_with_its_key(gateway):
    key = gateway.new_key("web-app")
    stream_id = finished(gateway).record["id"]
    brief, lasting = (token(gateway, key["key"], scope="read", stream=stream_id, expires_in=time) for time in (0.2, 99))
    wait_until(lambda: read(gateway, stream_id, key=brief).status_code == 401)
    assert "has expired" in refusal(read(gateway, stream_id, key=brief))[1]
    assert read(gateway, stream_id, key=lasting).status_code == 200
    gateway.run("keys", "revoke", key["id"])
    wait_until(lambda: read(gateway, stream_id, key=lasting).status_code == 401, seconds=2)
    assert refusal(read(gateway, stream_id, key=lasting + "0"))[0] == 401


@pytest.mark.parametrize(
    ("terms", "says"),
    [
        ({}, "missing required field `scope`"),
        ({"scope": "admin"}, "Invalid enum value 'admin'"),
        ({"scope": "start", "max_tokens": 1}, "needs models and max_tokens"),
        (START | {"scope": ["start", "read"]}, "start stands alone"),
        (START | {"stream": "trq_1"}, "and no stream"),
        (START | {"expires_in": 3601}, "<= 3600"),
        (START | {"model": "a"}, "unknown field `model`"),
        ({"scope": "read"}, "needs stream"),
    ],
)
def test_bad_terms_are_named(gateway, terms, says):
    status, message = refusal(minting(gateway, **terms))
    assert (status, says in message) == (400, True)


def preflight(gateway, origin):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,x-stainless-os"}
    return gateway.http.options("/v1/messages", headers={"origin": origin} | asked)


def test_no_origin_is_allowed_by_default_but_any_may_import_the_client(gateway):
    answers = [preflight(gateway, APP), finished(gateway, {"origin": APP})]
    assert [answer.headers.get("access-control-allow-origin") for answer in answers] == [None, None]
    assert refusal(answers[0]) == (403, "That origin is not in this gateway's allowed_origins.")
    headers = gateway.http.get("/tailrace.js").headers
    assert (headers["content-type"], headers["access-control-allow-origin"]) == ("text/javascript; charset=utf-8", "*")


def test_a_listed_origin_may_read_streams_and_errors(tmp_path, upstream):
    with Gateway(tmp_path, upstream.url, allowed_origins=f"http://localhost:3000, {APP}/") as gateway:
        allowed, ours = preflight(gateway, APP), {"origin": APP}
        assert (allowed.status_code, allowed.headers["access-control-allow-headers"]) == (
            204,
            "authorization,x-stainless-os",
        )
        for answer in (
            allowed,
            finished(gateway, ours),
            gateway.ask(headers=ours),
            gateway.http.get("/x", headers=ours),
        ):
            assert (answer.headers["access-control-allow-origin"], answer.headers["vary"]) == (APP, "Origin")
            assert "tailrace-request-id" in answer.headers["access-control-expose-headers"]
        for origin in (f"{APP}.example.org", "null", "http://localhost:3001"):
            assert "access-control-allow-origin" not in preflight(gateway, origin).headers
    assert "origin" not in upstream.received[0].headers
