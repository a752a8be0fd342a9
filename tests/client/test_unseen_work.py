"""How long the library waits for work that shows no progress."""

import math
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest

import tailrace
from tailrace.simulator import Reply
from tests.client.support import Canned, final_message, question
from tests.support import frames
from tests.support.sockets import serving_in_thread

THINKING = [frames.start(), frames.open_block(type="thinking", thinking="", signature="")]
THE_REST = [
    frames.delta(type="signature_delta", signature="signed"),
    frames.close_block(),
    *(frames.open_block(1), frames.text("Yes", 1), frames.close_block(1)),
    frames.end(),
    frames.STOP,
]
BEDROCK = {"platform": "bedrock-invoke", "region": "us-east-1", "recovery": "off"}


@pytest.fixture
def pings(clock):
    """Gives pings that are a minute apart, by the library's clock."""

    def a_minute_later():
        clock.now += 60
        return frames.PING

    return lambda minutes: [a_minute_later] * minutes


def client_on(make, kind, canned, **options):
    return getattr(make, kind)(None, canned, **options)


@pytest.mark.parametrize("kind", ["client", "sdk"])
def test_hidden_thinking_may_send_only_pings_for_an_hour(make, pings, kind):
    canned = Canned([*THINKING, *pings(59), *THE_REST])
    assert (final_message(client_on(make, kind, canned)).content[1].text, len(canned.requests)) == ("Yes", 1)


@pytest.mark.parametrize(
    ("opening", "options", "minutes", "limit"),
    [
        (THINKING, {}, 62, "3600 s (server_timeout)"),
        (THINKING, {"server_timeout": 900}, 17, "900 s (server_timeout)"),
        (frames.HELLO_FRAMES[:3], {}, 12, "600 s (progress_timeout)"),
    ],
)
def test_a_stall_names_the_limit_that_it_passed(make, pings, opening, options, minutes, limit):
    canned = Canned([*opening, *pings(minutes), *THE_REST])
    with pytest.raises(tailrace.IncompleteStream) as caught:
        final_message(client_on(make, "client", canned, recovery="off", **options))
    assert str(caught.value.__cause__) == f"the answer made no progress for {limit}"


@pytest.mark.parametrize(("minutes", "ending"), [(10, "complete"), (11, "stall")])
def test_a_stall_is_counted_from_the_last_progress(make, pings, minutes, ending):
    canned = Canned([*frames.HELLO_FRAMES[:4], *pings(minutes), *frames.HELLO_FRAMES[4:]])
    stream = client_on(make, "client", canned, recovery="off").stream(**question())
    with suppress(tailrace.IncompleteStream):
        stream.until_done()
    assert [one.ending for one in stream.attempts] == [ending]


def test_the_time_that_the_caller_takes_between_reads_is_no_stall(make, pings, clock):
    canned = Canned([chunk for frame in frames.HELLO_FRAMES for chunk in (*pings(2), frame)])
    with client_on(make, "client", canned, recovery="off").stream(**question()) as stream:
        clock.now += 7200
        for _ in stream:
            clock.now += 7200
    assert stream.current_message_snapshot.text == "Hello, 世界"


@pytest.mark.parametrize("kind", ["client", "sdk"])
@pytest.mark.parametrize(
    ("options", "of_call", "read"),
    [
        ({}, {}, 3600),
        ({"server_timeout": 900}, {}, 900),
        ({"server_timeout": math.inf}, {}, None),
        ({}, {"timeout": 600}, 600),
        ({}, {"timeout": 7}, 7),
    ],
)
def test_a_call_that_is_not_streamed_gets_the_hour_unless_the_user_chose(make, kind, options, of_call, read):
    canned = Canned(httpx2.Response(200, json=tailrace.assemble([frames.HELLO]).to_dict()))
    client_on(make, kind, canned, **options).messages.create(**question(), **of_call)
    assert canned.requests[0].extensions["timeout"]["read"] == read


def test_bedrocks_stream_may_be_silent_while_the_model_thinks(make, api):
    api.queue(Reply(body=b"".join([*THINKING, *THE_REST]), fault="stall=2.3@2"))
    assert final_message(make.client(**BEDROCK, progress_timeout=2)).text == "Yes"


@pytest.mark.parametrize(
    ("events", "options"),
    [
        (5, {"progress_timeout": 0.3}),
        (2, {"progress_timeout": 0.3, "server_timeout": 0.4}),
        (2, {"timeout": httpx2.Timeout(20, read=0.3)}),
    ],
)
def test_its_silence_is_a_stall_in_text_or_past_the_users_limit(make, api, events, options):
    api.queue(Reply(body=b"".join([*THINKING, *THE_REST]), fault=f"stall@{events}"))
    stream = make.client(**BEDROCK, **options).stream(**question())
    with pytest.raises(tailrace.StreamError):
        stream.until_done()
    assert [one.ending for one in stream.attempts] == ["stall"]


@pytest.mark.parametrize(("options", "read"), [({}, 3600), ({"timeout": 300}, 300)])
def test_a_connection_whose_reads_cannot_be_timed_gets_the_hour_on_bedrock(make, options, read):
    canned = Canned([])
    with pytest.raises(tailrace.IncompleteStream):
        final_message(make.client(transport=canned, **BEDROCK, **options))
    assert canned.requests[0].extensions["timeout"]["read"] == read


def test_a_server_timeout_of_zero_is_refused():
    with pytest.raises(ValueError, match="server_timeout is 0"):
        tailrace.RecoveringTransport(server_timeout=0)


@pytest.mark.parametrize("kind", ["client", "sdk"])
def test_a_body_that_never_ends_after_its_message_is_left_on_the_users_own_transport(make, kind):
    class NeverEnds(BaseHTTPRequestHandler):
        def do_POST(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + frames.HELLO)
            self.rfile.read()

    seen = []
    own = httpx2.HTTPTransport() if make.http is httpx2.Client else httpx2.AsyncHTTPTransport()
    with serving_in_thread(NeverEnds) as server:
        client, began = getattr(make, kind)(server.url, own, on_attempt=seen.append), time.monotonic()
        assert final_message(client, timeout=30).content[0].text == "Hello, 世界"
    assert ([one.ending for one in seen], time.monotonic() - began < 20) == (["complete"], True)
