"""Every route through the gateway and the clients, and the choice between them."""

import asyncio
import json
from decimal import Decimal

import pytest

import tailrace
from tailrace.protocol.request.void_thinking import VOID_SIGNATURE
from tailrace.simulator import Reply
from tests.support.clouds import AWS_TOKEN, CLOUD_KEY, PLACES, signature_of
from tests.support.frames import HELLO, STOP, end, start
from tests.support.gateway.process import QUESTION

COUNT = "/v1/messages/count_tokens"
SEARCH, FETCH = ({"type": f"web_{kind}_20260209", "name": f"web_{kind}"} for kind in ("search", "fetch"))
AWS_ROUTES = {
    "aws": ["us-west-2", "aws-external-anthropic"],
    "bedrock-invoke": ["us-east-1", "bedrock"],
    "bedrock-messages": ["eu-west-1", "bedrock"],
    "bedrock-mantle": ["us-east-1", "bedrock-mantle"],
}


def saying(*blocks):
    return {"messages": [{"role": "user", "content": [*blocks, {"type": "text", "text": "Hi"}]}]}


def upstreams_of(answer):
    return [attempt["upstream"] for attempt in answer.record["attempts"]]


@pytest.mark.parametrize("platform", PLACES)
def test_one_request_gets_one_kind_of_answer_on_every_route(pinned, upstream, platform):
    seat = pinned(platform)
    upstream.queue(Reply(body=HELLO), Reply(text="Whole"))
    streamed, whole = seat.ask("/v1/messages?beta=true"), seat.ask(stream=False)
    assert (streamed.body, json.loads(whole.body)["content"][0]["text"]) == (HELLO, "Whole")
    assert (upstreams_of(streamed), whole.record["estimated"]) == ([platform], False)
    assert streamed.headers["request-id"] == streamed.record["attempts"][0]["request_id"] == upstream.received[0].id
    assert CLOUD_KEY in str(upstream.received[0].headers)
    assert seat.key not in str(upstream.received[0].headers)
    counted = seat.ask(COUNT, content=json.dumps({"model": "claude-sonnet-5", **saying()}))
    if platform == "bedrock-messages":
        assert counted.error[1] == 'No upstream can take this request: "bedrock-messages" does not count tokens.'
    else:
        assert list(json.loads(counted.body)) == ["input_tokens"]
    listed = seat.ask("/v1/models", method="GET")
    assert listed.status == (200 if platform in ("anthropic", "aws", "google-cloud") else 404)


@pytest.mark.parametrize("platform", PLACES)
def test_both_clients_stream_create_and_count_on_every_route(upstream, platform):
    options = {
        "platform": platform,
        **PLACES[platform],
        "api_key": CLOUD_KEY,
        "base_url": upstream.url,
        "retry_delay": 0,
    }
    question = QUESTION | {"model": "claude-haiku-4-5", "messages": [{"role": "user", "content": "Hi [cut]"}]}

    async def streamed():
        async with tailrace.AsyncClient(**options) as client, client.stream(**question) as stream:
            return await stream.get_final_text(), len(stream.attempts)

    with tailrace.Client(**options) as client:
        text = client.create(**QUESTION).text
        with client.stream(**question) as stream:
            assert (stream.get_final_text(), len(stream.attempts)) == (text, 2) == asyncio.run(streamed())
        if platform == "bedrock-messages":
            with pytest.raises(tailrace.NotFoundError, match="does not count tokens"):
                client.count_tokens(model="claude-sonnet-5", **saying())
        else:
            assert client.count_tokens(model="claude-sonnet-5", **saying()).input_tokens > 0


@pytest.mark.parametrize("route", [*PLACES, *(f"signed {platform}" for platform in AWS_ROUTES)])
def test_an_answer_that_is_cut_in_thinking_is_finished_and_can_be_sent_back_on_every_route(pinned, upstream, route):
    seat, question = pinned(route), QUESTION | {"thinking": {"type": "adaptive"}}
    upstream.queue(*(Reply(thinking="Let me think it over.", text="Whole", fault=fault) for fault in ("close@4", "")))
    message = tailrace.assemble([seat.ask(**question).body])
    assert (message.content[0].signature, message.text) == (VOID_SIGNATURE, "Whole")

    turns = [*question["messages"], message.to_param(), {"role": "user", "content": "Go on"}]
    # The simulator refuses void thinking, on every route.
    for path in ["/v1/messages"] + [COUNT] * (not route.endswith("bedrock-messages")):
        assert seat.ask(path, content=json.dumps(question | {"messages": turns})).status == 200


@pytest.mark.parametrize("platform", AWS_ROUTES)
@pytest.mark.parametrize("size", [1, 300_000])
def test_the_gateway_signs_the_bytes_that_it_sends(pinned, clouds, upstream, platform, size):
    headers = [*clouds.headers.items(), ("anthropic-beta", "one"), ("Anthropic-Beta", "two,  three")]
    headers[0] = ("x-api-key", pinned(f"signed {platform}").key)
    body = QUESTION | {"model": "claude-haiku-4-5", "system": "é" * size}
    assert clouds.http.post("/v1/messages?beta=true", headers=headers, json=body).status_code == 200
    (sent,) = upstream.received
    scope, names = signature_of("POST", sent.path, sent.headers, sent.body)
    assert (scope, sent.headers["x-amz-security-token"]) == (AWS_ROUTES[platform], AWS_TOKEN)
    assert {"host", "content-type", *(name for name in sent.headers if name.startswith("anthropic-"))} <= names


ODD = '"temperature": 1.0E0, "model": "claude-sonnet-5", "x": {"b" : "\\u00e9\\ud83d", "a": [ 1 ]}, "stream": true'
REST = '"max_tokens": 5, "messages": [{"role": "user",  "content": "Hi"}]'
KEPT = '"temperature":1.0E0,%s"x":{"b" : "\\u00e9\\ud83d", "a": [ 1 ]},%s"max_tokens":5,"messages":' + REST[29:]


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        *((platform, f"{{{ODD}, {REST}}}") for platform in ("anthropic", "aws", "google-cloud", "foundry")),
        ("bedrock-mantle", "{" + KEPT % ('"model":"anthropic.claude-sonnet-5",', '"stream":true,') + "}"),
        ("bedrock-invoke", "{" + KEPT % ("", "") + ',"anthropic_version":"bedrock-2023-05-31","anthropic_beta":["b"]}'),
        ("vertex", "{" + KEPT % ("", '"stream":true,') + ',"anthropic_version":"vertex-2023-10-16"}'),
    ],
)
def test_other_fields_keep_their_bytes_and_order(pinned, upstream, platform, expected):
    pinned(platform).ask(content=f"{{{ODD}, {REST}}}", headers={"anthropic-beta": "b"})
    assert upstream.received[0].body.decode() == expected


@pytest.mark.parametrize(("platform", "start"), [("bedrock-invoke", "/model/"), ("vertex", "/v1/projects/acme-prod/")])
def test_a_models_name_stays_one_part_of_the_path(pinned, upstream, platform, start):
    seat = pinned(platform)
    assert [seat.ask(model=model).status for model in ("..", "", "x" * 3000)] == [400] * 3
    seat.ask(model="../../a b?c#d%2F")
    (sent,) = upstream.received
    assert (sent.path.startswith(start), "..%2F..%2Fa%20b%3Fc%23d%252F" in sent.path) == (True, True)


def test_a_beta_is_dropped_with_its_fields_for_one_upstream_and_the_record_says_so(pinned, clouds, upstream):
    tools = [{"name": "a", "defer_loading": True, "input_schema": {"defer_loading": 1}}, {"name": "b"}]
    fields = {"context_management": {"edits": []}, "tools": tools}
    upstream.queue(Reply(fault="http=529"))
    betas = "context-management-2025-06-27,kept,tool-search-1"
    first, second = pinned("global", "anthropic").ask(**fields, headers={"anthropic-beta": betas}).record["attempts"]
    without, whole = upstream.received
    assert (without.json()["anthropic_beta"], "context_management" in without.json()) == (["kept"], False)
    assert b'"tools":[{"name":"a","input_schema":{"defer_loading": 1}},{"name": "b"}]' in without.body
    assert (whole.headers["anthropic-beta"], whole.json()["tools"]) == (betas, tools)
    assert first["dropped_betas"] == ["context-management-2025-06-27", "tool-search-1"]
    assert (first["dropped_fields"], second["dropped_betas"]) == (["context_management", "tools.defer_loading"], [])
    assert (without.headers["x-guardrail"], "x-guardrail" in whole.headers) == ("g1", False)
    assert clouds.log.count('The beta tool-search-1 is left out of requests to "global"') == 1


@pytest.mark.parametrize(
    ("fields", "chosen"),
    [
        ({}, "bedrock-mantle"),
        ({"model": "claude-fable-5-2"}, "vertex"),
        ({"tools": [SEARCH]}, "vertex"),
        ({"tools": [SEARCH, FETCH]}, "foundry"),
        ({"mcp_servers": [{"type": "url", "url": "u", "name": "n"}]}, "foundry"),
        ({"container": {"skills": [{"skill_id": "pdf"}]}}, "foundry"),
        (saying({"type": "image", "source": {"type": "url", "url": "u"}}), "foundry"),
        (saying({"type": "document", "source": {"type": "file", "file_id": "f"}}), "foundry"),
        ({"tools": [{"name": "t", "input_schema": {"examples": [{"source": {"type": "url"}}]}}]}, "bedrock-mantle"),
        ({"fallbacks": "default"}, "anthropic"),
    ],
)
def test_an_upstream_that_lacks_the_model_or_a_feature_is_skipped(pinned, fields, chosen):
    assert upstreams_of(pinned("bedrock-mantle", "vertex", "foundry", "anthropic").ask(**fields)) == [chosen]


def test_an_upstream_that_takes_no_body_so_large_is_skipped(pinned):
    assert upstreams_of(pinned("bedrock-mantle", "vertex", "foundry").ask(system="x" * 21 * 2**20)) == ["vertex"]


def test_with_none_left_the_error_says_what_each_lacks(pinned, upstream):
    answer = pinned("deployed", "bedrock-invoke").ask(model="claude-opus-5", tools=[SEARCH])
    lacks = '"deployed" does not have the model claude-opus-5; "bedrock-invoke" lacks web_search'
    assert (answer.status, answer.error[1]) == (400, f"No upstream can take this request: {lacks}.")
    assert upstream.received == []


def test_a_seat_whose_upstreams_have_left_the_settings_gets_a_503(clouds, upstream, tmp_path):
    (earlier := tmp_path / "earlier.toml").write_text("[[upstreams]]\nname = 'gone'")
    clouds.run("seats", "set", "left-behind", "--upstreams", "gone", "--config", earlier)
    answer = clouds.ask(headers={"x-api-key": clouds.new_key("left-behind")["key"]})
    assert (answer.status, upstream.received) == (503, [])


def test_what_may_be_out_of_date_or_is_dropped_does_not_rule_the_only_upstream_out(pinned):
    assert upstreams_of(pinned("belgium", "vertex").ask()) == ["vertex"]
    assert upstreams_of(pinned("BELGIUM").ask(fallbacks="default", headers={"anthropic-beta": "fallback-1"})) == [
        "belgium"
    ]


@pytest.mark.parametrize(
    ("fault", "mode", "ending"),
    [
        ("http=529", "safe", "http_error"),
        ("http=403", "safe", "http_error"),
        ("http=404", "safe", "http_error"),
        ("error@1", "safe", "error_event"),
        ("reset@2", "safe", "cut"),
        ("close@4.5", "atomic", "cut"),
    ],
)
@pytest.mark.parametrize("order", [["signed bedrock-invoke", "vertex"], ["foundry", "bedrock-invoke"]])
def test_a_stream_that_fails_on_one_platform_finishes_on_another(pinned, upstream, order, fault, mode, ending):
    upstream.queue(Reply(body=HELLO, fault=fault), Reply(body=HELLO))
    answer = pinned(*order).ask(mode=mode)
    assert (answer.body, answer.record["outcome"], upstreams_of(answer)) == (HELLO, "recovered", order)
    assert [attempt["ending"] for attempt in answer.record["attempts"]] == [ending, "complete"]


def test_a_missing_model_on_one_cloud_is_not_given_as_the_reason_why_another_failed(pinned, upstream):
    upstream.queue(Reply(fault="http=404"), *[Reply(fault="http=529")] * 4)
    assert pinned("bedrock-mantle", "vertex").ask().status == 529


@pytest.mark.parametrize("fields", [{"container": "container_1"}, {"thread": {"previous_message_id": "msg_1"}}])
def test_a_request_that_names_server_side_state_stays_on_its_upstream(pinned, upstream, fields):
    upstream.queue(Reply(fault="http=529"))
    assert upstreams_of(pinned("aws", "anthropic").ask(**fields)) == ["aws", "aws"]


def test_text_that_was_delivered_is_continued_on_the_same_platform(pinned):
    answer = pinned("bedrock-invoke", "vertex").ask(
        model="claude-haiku-4-5", **saying({"type": "text", "text": "[cut]"})
    )
    assert (answer.record["outcome"], upstreams_of(answer)) == ("recovered", ["bedrock-invoke"] * 2)


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        *((name, "1") for name in ("anthropic", "aws", "global", "vertex", "google-cloud", "foundry", "deployed")),
        *((name, "1.1") for name in ("bedrock-invoke", "bedrock-messages", "bedrock-mantle", "belgium")),
    ],
)
def test_the_price_has_the_regions_multiplier_whatever_the_model_is_called_there(pinned, name, factor):
    record = pinned(name).ask().record
    listed = Decimal(record["usage"]["input_tokens"] * 2 + record["usage"]["output_tokens"] * 10) / 10**6
    assert (Decimal(record["cost_usd"]), record["estimated"]) == (listed * Decimal(factor), False)


def test_a_client_fails_over_too_and_prices_each_attempt_where_it_ran(upstream):
    places = [{"platform": one, **PLACES[one], "api_key": CLOUD_KEY, "base_url": upstream.url} for one in PLACES]
    upstream.queue(Reply(body=HELLO, fault="close@3"), Reply(body=HELLO))
    client = tailrace.Client(upstreams=[places[2], places[5]], recovery="atomic")
    with client.stream(**QUESTION) as stream:
        assert stream.get_final_text() == "Hello, 世界"
    assert [attempt.upstream for attempt in stream.attempts] == ["bedrock-invoke", "vertex"]
    # 64 x 1.1 + 74
    assert stream.cost().usd == Decimal("0.0001444")
    assert not [name for sent in upstream.received for name in sent.headers if name.startswith(("tailrace", "idem"))]


def test_an_async_clients_error_names_its_upstreams_and_no_clouds_key_goes_to_another(upstream):
    places = [
        {"platform": one, **PLACES[one], "api_key": one, "base_url": upstream.url} for one in ("foundry", "vertex")
    ]
    upstream.queue(Reply(fault="http=403"), Reply(fault="http=403"))
    client = tailrace.AsyncClient(upstreams=places, default_headers={"api-key": "stray"})
    with pytest.raises(tailrace.PermissionDeniedError, match='the last on "vertex"') as caught:
        asyncio.run(client.create(**QUESTION))
    assert (caught.value.upstream, caught.value.last_error.upstream) == ("foundry", "vertex")
    assert [sent.headers.get("api-key") for sent in upstream.received] == ["foundry", None]


@pytest.mark.parametrize(
    ("order", "fields", "home"),
    [
        (["vertex", "anthropic"], {"thread": {}}, "anthropic"),
        (["vertex", "bedrock-mantle"], {"resumption": {"type": "enabled"}}, "vertex"),
        (["vertex", "bedrock-mantle", "foundry", "anthropic"], {"container": "c"}, "foundry"),
    ],
)
def test_state_has_one_home_whatever_else_a_turn_asks_for(pinned, order, fields, home):
    seat = pinned(*order)
    assert upstreams_of(seat.ask(**fields)) == [home]
    if home == "foundry":
        refused = seat.ask(**fields, fallbacks="default")
        assert (refused.status, "must stay where its thread, container or files are" in refused.error[1]) == (400, True)


def test_going_on_from_a_cloud_that_lacks_the_model_is_no_retry(upstream):
    place = {"platform": "bedrock-mantle", "region": "us-east-1", "api_key": CLOUD_KEY, "base_url": upstream.url}
    upstream.queue(*[Reply(fault="http=404")] * 5)
    client = tailrace.Client(upstreams=[place | {"name": str(number)} for number in range(6)], max_retries=1)
    assert (client.create(**QUESTION).stop_reason, len(upstream.received)) == ("end_turn", 6)


def test_a_callers_name_for_a_model_can_neither_leave_the_geography_nor_be_of_any_length(pinned, upstream):
    arn = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-5"
    assert pinned("global").ask(model=arn).status == 400
    assert (pinned("bedrock-mantle").ask(model="/anthropic.claude-" * 4000 + "\n").status, upstream.received) == (
        400,
        [],
    )
    assert pinned("bedrock-invoke").ask(model=arn).record["estimated"] is False


def test_a_clouds_own_name_for_a_model_is_priced_in_an_iteration_too(pinned, upstream):
    iterations = [{"type": "message", "model": "anthropic.claude-sonnet-5", "input_tokens": 10**6, "output_tokens": 0}]
    upstream.queue(
        Reply(body=start(model="us.anthropic.claude-sonnet-5") + end(output_tokens=0, iterations=iterations) + STOP)
    )
    record = pinned("bedrock-mantle").ask().record
    assert (record["cost_usd"], record["estimated"]) == ("2.2", False)
