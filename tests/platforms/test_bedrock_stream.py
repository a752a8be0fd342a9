import base64
import json
import random
import struct
import zlib

import anthropic
import httpx2
import pytest
from botocore.eventstream import EventStreamBuffer

import tailrace
from tailrace.simulator import Reply
from tests.support.clouds import CLOUD_KEY, at, cloud_gateway
from tests.support.corpus import bedrock_recordings, comparable
from tests.support.frames import HELLO, HELLO_FRAMES, STOP, close_block, end, open_block, start, text
from tests.support.gateway.process import OUR_PING, QUESTION, events_in

INVOKE = {"platform": "bedrock-invoke", "region": "us-east-1", "api_key": CLOUD_KEY, "recovery": "off"}


def binary(payload, other_headers=b"", **headers):
    """By hand, with no help from the code under test."""
    head = other_headers
    for name, value in headers.items():
        spelled = f":{name.replace('_', '-')}".encode()
        head += bytes([len(spelled)]) + spelled + b"\7" + struct.pack(">H", len(value)) + value.encode()
    body = json.dumps(payload).encode()
    sizes = struct.pack(">II", len(head) + len(body) + 16, len(head))
    frame = sizes + struct.pack(">I", zlib.crc32(sizes)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def chunks(stream, other_headers=b""):
    payloads = (
        {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"} for event in events_in(stream)
    )
    return [binary(payload, other_headers, event_type="chunk", message_type="event") for payload in payloads]


def read_by_the_client(chunks):
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(chunks))))
    with tailrace.Client(**INVOKE, http_client=http).stream(**QUESTION) as stream:
        return stream.get_final_message()


@pytest.mark.parametrize("fault", ["", "chunks=97"])
@pytest.mark.parametrize(("body", "expected"), bedrock_recordings())
def test_a_real_body_reaches_the_official_sdk_and_is_metered(pinned, clouds, upstream, body, expected, fault):
    seat = pinned("bedrock-invoke")
    upstream.queue(Reply(body=body, fault=fault), Reply(body=body))
    with anthropic.Anthropic(base_url=clouds.url, api_key=seat.key).beta.messages.stream(**QUESTION) as stream:
        message = stream.get_final_message().to_dict(mode="json", warnings=False)
    message["content"] = [
        {name: block[name] for name in block if name != "parsed_output"} for block in message["content"]
    ]
    assert comparable(message) == comparable(expected)
    answer = seat.ask()
    assert (b"amazon-bedrock" in answer.body, answer.record["repairs"], answer.record["outcome"]) == (
        False,
        [],
        "complete",
    )
    counts = {name: expected["usage"].get(name) or 0 for name in answer.record["usage"]}
    assert (answer.record["usage"], answer.record["estimated"]) == (counts, False)
    assert answer.record["cost_usd"] == str(tailrace.price(expected, regional=True).usd)


@pytest.mark.parametrize(("body", "expected"), bedrock_recordings())
def test_a_real_body_gives_its_message_at_any_chunking(body, expected):
    chance = random.Random(len(body))
    places = [range(len(body)), *([0, *sorted(chance.sample(range(len(body)), count))] for count in (1, 2, 5, 20, 200))]
    for starts in places:
        chunks = [body[start:stop] for start, stop in zip(starts, [*starts[1:], len(body)], strict=True)]
        assert comparable(read_by_the_client(chunks).to_dict()) == comparable(expected)


def test_no_cut_and_no_flipped_bit_before_the_stop_reason_gives_a_message():
    frames = chunks(HELLO)
    body, before_the_stop = b"".join(frames), len(b"".join(frames[:-1]))
    for position in range(before_the_stop):
        flipped = body[:position] + bytes([body[position] ^ 1 << position % 8]) + body[position + 1 :]
        for damaged in (body[:position], flipped):
            with pytest.raises(tailrace.IncompleteStream) as caught:
                read_by_the_client([damaged])
    assert caught.value.partial.text == "Hello, 世界"


def test_a_bad_checksum_is_a_cut_at_once_and_what_came_before_is_delivered(pinned, upstream):
    frames = chunks(HELLO)
    damaged = b"".join(frames[:3]) + frames[3][:-1] + bytes([frames[3][-1] ^ 1]) + b"".join(frames[4:])
    upstream.queue(Reply(body=damaged, fault="stall@999"))
    answer = pinned("bedrock-invoke").ask(mode="off")
    assert (events_in(answer.body)[:-1], answer.ending) == (events_in(HELLO)[:3], ("failed", "cut"))
    assert answer.error[1].endswith("a frame fails its checksum.")


@pytest.mark.parametrize(
    ("frame", "kind"),
    [
        *(
            (binary({"message": "No", **more}, message_type="exception", exception_type=f"{name}Exception"), kind)
            for name, more, kind in [
                ("internalServer", {}, "api_error"),
                ("modelStreamError", {"originalStatusCode": 500}, "api_error"),
                ("modelStreamError", {"originalStatusCode": 529}, "overloaded_error"),
                ("validation", {}, "invalid_request_error"),
                ("throttling", {}, "rate_limit_error"),
                ("modelTimeout", {}, "timeout_error"),
                ("serviceUnavailable", {}, "overloaded_error"),
                ("unheardOf", {}, "api_error"),
            ]
        ),
        (binary({}, message_type="error", error_code="ThrottlingException", error_message="No"), "rate_limit_error"),
    ],
)
def test_an_exception_frame_maps_by_its_name(pinned, upstream, frame, kind):
    body = b"".join(chunks(HELLO)[:3]) + frame
    upstream.queue(Reply(body=body))
    answer = pinned("bedrock-invoke").ask(mode="off")
    assert (answer.error[0], answer.ending) == (kind, ("failed", "error_event"))
    with pytest.raises(tailrace.APIError) as caught:
        read_by_the_client([body])
    assert (caught.value.type, caught.value.message, caught.value.partial.text) == (kind, "No", "Hello, ")


def test_headers_of_every_type_and_frames_of_other_kinds_are_passed_over():
    sizes = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
    others = b"".join(bytes([1, 97 + kind, kind]) + b"\7" * size for kind, size in sizes.items()) + b"\1z\6\0\2\7\7"
    frames = [binary({}, event_type="metadata", message_type="event"), *chunks(HELLO, others)]
    (oracle := EventStreamBuffer()).add_data(b"".join(frames))
    assert len(list(oracle)) == len(frames)
    assert read_by_the_client(frames).text == "Hello, 世界"


@pytest.mark.parametrize(
    "late", [text("Blocked."), text("Blocked.") + close_block(), open_block() + text("Blocked.") + close_block()]
)
def test_a_guardrails_words_for_a_block_that_has_stopped_get_a_block_of_their_own(pinned, upstream, late):
    upstream.queue(
        Reply(body=start() + open_block() + text("Well") + close_block() + close_block() + late + end() + STOP)
    )
    message = tailrace.assemble([pinned("bedrock-invoke").ask().body])
    assert [block.text for block in message.content] == ["Well", "Blocked."]


def test_its_silence_is_no_stall_and_the_caller_gets_pings(tmp_path, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"))
    with (
        cloud_gateway(tmp_path, at(upstream.url, "bedrock-invoke"), idle_timeout=0.5, ping_interval=0.2) as gateway,
        gateway.open(mode="off") as live,
    ):
        before = live.read_until(HELLO_FRAMES[2]).count(OUR_PING)
        # They outlast idle_timeout.
        live.read_until(OUR_PING, times=before + 4)
        upstream.release()
        assert live.finish().body.replace(OUR_PING, b"") == HELLO


def test_botocore_reads_the_simulators_frames(upstream):
    upstream.queue(Reply(body=HELLO, fault="error=rate_limit_error@2"))
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 5, "messages": QUESTION["messages"]}
    url = f"{upstream.url}/model/us.anthropic.claude-sonnet-5/invoke-with-response-stream"
    (oracle := EventStreamBuffer()).add_data(httpx2.post(url, json=body, headers={"authorization": "any"}).content)
    *events, exception = oracle
    decoded = [json.loads(base64.b64decode(json.loads(event.payload)["bytes"])) for event in events]
    assert (decoded, exception.headers[":exception-type"]) == (
        events_in(b"".join(HELLO_FRAMES[:2])),
        "throttlingException",
    )
    refused = httpx2.post(url, json=body | {"stream": True}, headers={"authorization": "any"})
    assert (refused.status_code, refused.json()) == (400, {"message": "stream: Extra inputs are not permitted"})
