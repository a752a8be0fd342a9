"""What we send beside what the official SDK sends for the same call. Neither leaves the process."""

import base64
import json

import anthropic
import httpx2
import pytest
from botocore.credentials import Credentials

import tailrace
from tests.support.clouds import AWS_KEY, AWS_SECRET, AWS_TOKEN, CLOUD_KEY, PLACES, signature_of

KEYS = {"aws_access_key": AWS_KEY, "aws_secret_key": AWS_SECRET, "aws_session_token": AWS_TOKEN}
BY_KEY, BY_SIGNATURE = {"api_key": CLOUD_KEY}, {"credentials": Credentials(AWS_KEY, AWS_SECRET, AWS_TOKEN)}
AWS, US = {"aws_region": "us-west-2", "workspace_id": "wrkspc_dummy"}, {"aws_region": "us-east-1"}
VERTEX = {"project_id": "acme-prod", "access_token": CLOUD_KEY}
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/ab12"
SONNET = "claude-sonnet-5"

# Our platform and arguments; the SDK's class and arguments; the model as we and as it must be given it.
PAIRS = {
    "anthropic": ("anthropic", BY_KEY | {"name": "main"}, "Anthropic", BY_KEY, SONNET, SONNET),
    "aws by key": ("aws", BY_KEY, "AnthropicAWS", AWS | BY_KEY, SONNET, SONNET),
    "aws signed": ("aws", BY_SIGNATURE, "AnthropicAWS", AWS | KEYS, SONNET, SONNET),
    "invoke by key": ("bedrock-invoke", BY_KEY, "AnthropicBedrock", US | BY_KEY, SONNET, f"us.anthropic.{SONNET}"),
    "invoke signed": ("bedrock-invoke", BY_SIGNATURE, "AnthropicBedrock", US | KEYS, SONNET, f"us.anthropic.{SONNET}"),
    "invoke an ARN": ("bedrock-invoke", BY_SIGNATURE, "AnthropicBedrock", US | KEYS, ARN, ARN),
    "mantle by key": ("bedrock-mantle", BY_KEY, "AnthropicBedrockMantle", US | BY_KEY, SONNET, f"anthropic.{SONNET}"),
    "mantle signed": (
        "bedrock-mantle",
        BY_SIGNATURE,
        "AnthropicBedrockMantle",
        US | KEYS,
        SONNET,
        f"anthropic.{SONNET}",
    ),
    **{
        f"vertex in {region}": (
            *("vertex", BY_KEY | {"region": region}, "AnthropicVertex", VERTEX | {"region": region}),
            *("claude-haiku-4-5", "claude-haiku-4-5@20251001"),
        )
        for region in ("global", "us", "eu", "us-east5")
    },
    "google-cloud": (
        *("google-cloud", {"credentials": lambda: CLOUD_KEY}, "AnthropicGoogleCloud"),
        *(PLACES["google-cloud"] | {"token_provider": lambda: CLOUD_KEY}, SONNET, SONNET),
    ),
    "foundry by key": ("foundry", BY_KEY, "AnthropicFoundry", PLACES["foundry"] | BY_KEY, SONNET, SONNET),
    "foundry by token": (
        *("foundry", {"credentials": lambda: CLOUD_KEY}, "AnthropicFoundry"),
        *(PLACES["foundry"] | {"azure_ad_token_provider": lambda: CLOUD_KEY}, SONNET, SONNET),
    ),
}
# How each client describes itself and its connection.
NOT_COMPARED = ("x-stainless-", "user-agent", "accept", "connection", "content-length", "x-amz-date")


def sent_by(make_client, how, **fields):
    requests = []

    def capture(request):
        requests.append(request)
        return httpx2.Response(400, json={"type": "error", "error": {"type": "invalid_request_error", "message": "no"}})

    messages = make_client(httpx2.Client(transport=httpx2.MockTransport(capture))).messages
    fields |= {"messages": [{"role": "user", "content": "Hi 世界"}]} | (
        {} if how == "count_tokens" else {"max_tokens": 2000}
    )
    with pytest.raises((anthropic.BadRequestError, tailrace.BadRequestError)):
        getattr(messages, how)(**fields).__enter__()
    (request,) = requests
    return request


def body_of(request):
    body = json.loads(request.content)
    return json.loads(base64.b64decode(body["input"]["invokeModel"]["body"])) if "input" in body else body


def headers_of(request):
    headers = {name: value for name, value in request.headers.items() if not name.startswith(NOT_COMPARED)}
    if headers.get("authorization", "").startswith("AWS4"):
        scope, names = signature_of("POST", request.url.raw_path.decode(), request.headers, request.content)
        headers["authorization"] = scope, {name for name in names if not name.startswith(NOT_COMPARED)}
    return headers


@pytest.mark.parametrize("how", ["stream", "create", "count_tokens"])
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_the_url_body_and_headers_are_the_sdks(pair, how):
    platform, our_arguments, sdk_class, sdk_arguments, our_model, sdk_model = pair
    if how == "count_tokens":
        # Bedrock counts for a model and not for a profile. The SDK leaves that to its caller.
        sdk_model = sdk_model.removeprefix("us.")
    shared = {"thinking": {"type": "enabled", "budget_tokens": 1500}, "extra_body": {"unheard_of": [1.5, None]}}
    headers = {"anthropic-beta": "one,two", "anthropic-version": "2026-10-21"}
    ours = sent_by(
        lambda http: tailrace.Client(platform=platform, **PLACES[platform] | our_arguments, http_client=http),
        *[how],
        **shared | {"model": our_model, "extra_headers": headers},
    )
    theirs = sent_by(
        lambda http: getattr(anthropic, sdk_class)(**sdk_arguments, http_client=http),
        *[how],
        **shared | {"model": sdk_model, "extra_headers": {"anthropic-beta": "one,two"}},
    )
    expected = headers_of(theirs)
    if platform == "anthropic":
        # Both forms are the Claude API's, and other servers that speak it take only this one.
        expected["x-api-key"] = expected.pop("authorization").removeprefix("Bearer ")
    assert (ours.url, body_of(ours), headers_of(ours)) == (theirs.url, body_of(theirs), expected)


@pytest.mark.parametrize(
    ("platform", "model", "asked_for", "in_body", "in_header"),
    [
        ("bedrock-invoke", SONNET, "2023-06-01", "bedrock-2023-05-31", None),
        ("bedrock-invoke", "claude-opus-4-7", "2026-10-21", "2026-10-21", None),
        ("bedrock-invoke", "claude-sonnet-4-6", "2026-10-21", "bedrock-2023-05-31", None),
        ("bedrock-mantle", "claude-haiku-4-5", "2026-10-21", None, "2023-06-01"),
        ("bedrock-messages", SONNET, "2026-10-21", None, "2026-10-21"),
        ("vertex", SONNET, "2023-06-01", "vertex-2023-10-16", None),
        ("foundry", "claude-haiku-4-5", "2026-10-21", None, "2026-10-21"),
    ],
)
def test_unlike_the_sdk_we_keep_the_callers_version_where_the_model_takes_it(
    platform, model, asked_for, in_body, in_header
):
    def client(http):
        return tailrace.Client(platform=platform, **PLACES[platform], **BY_KEY, http_client=http)

    request = sent_by(client, "stream", model=model, extra_headers={"anthropic-version": asked_for})
    assert (body_of(request).get("anthropic_version"), request.headers.get("anthropic-version")) == (in_body, in_header)


@pytest.mark.parametrize(
    ("arguments", "model", "sent"),
    [
        ({}, "claude-opus-4-6", "us.anthropic.claude-opus-4-6-v1"),
        ({}, "claude-sonnet-4-6", "us.anthropic.claude-sonnet-4-6"),
        ({"region": "eu-central-1"}, "claude-haiku-4-5", "eu.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ({"region": "ap-northeast-1"}, "claude-opus-4-5-20251101", "jp.anthropic.claude-opus-4-5-20251101-v1:0"),
        ({"region": "sa-east-1"}, "claude-opus-5-6", "global.anthropic.claude-opus-5-6"),
        ({"geo": "EU"}, "global.anthropic.claude-opus-5", "eu.anthropic.claude-opus-5"),
        ({"models": {"claude-haiku-4-5": ARN}}, "claude-haiku-4-5-20251001", ARN),
    ],
)
def test_the_route_that_the_sdk_lacks_and_bedrocks_ids(arguments, model, sent):
    arguments = {"region": "us-east-1", **arguments}
    request = sent_by(
        lambda http: tailrace.Client(platform="bedrock-messages", **arguments, **BY_KEY, http_client=http),
        "create",
        model=model,
    )
    assert request.url == f"https://bedrock-runtime.{arguments['region']}.amazonaws.com/anthropic/v1/messages"
    assert (body_of(request)["model"], request.headers["x-api-key"], "authorization" in request.headers) == (
        sent,
        CLOUD_KEY,
        False,
    )


@pytest.mark.parametrize("platform", ["bedrock-invoke", "bedrock-mantle"])
def test_a_user_profile_moves_into_the_body_on_bedrock(platform):
    def client(http):
        return tailrace.Client(platform=platform, **PLACES[platform], **BY_KEY, http_client=http)

    request = sent_by(client, "create", model=SONNET, extra_headers={"anthropic-user-profile-id": "uprof_1"})
    assert (body_of(request)["user_profile_id"], "anthropic-user-profile-id" in request.headers) == ("uprof_1", False)
