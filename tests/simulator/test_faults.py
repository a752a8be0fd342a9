import gzip
import http.client
import json
import re
import sys

import pytest

import tailrace
from tailrace.simulator import Reply, Simulator
from tests.simulator.support import (
    WORDS,
    answered,
    envelope,
    event_names,
    fetch,
    healthy,
    read_events,
    request,
    sent,
)
from tests.support.frames import HELLO, HELLO_FRAMES
from tests.support.gateway.process import QUESTION, VERSION
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand

HALF_AN_EVENT = HELLO_FRAMES[3][: len(HELLO_FRAMES[3]) // 2]
CUTS = [
    ("@0", b""),
    ("@2", b"".join(HELLO_FRAMES[:2])),
    ("@3.5", b"".join(HELLO_FRAMES[:3]) + HALF_AN_EVENT),
    ("", b"".join(HELLO_FRAMES[:3])),
    ("@99", HELLO),
]


@pytest.fixture
def failing(tailrace_simulator):
    def queue(fault):
        tailrace_simulator.queue(Reply(body=HELLO, fault=fault))
        return tailrace_simulator.url

    return queue


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("fault", "status", "kind"),
    [("http", 529, "overloaded_error"), ("http=429", 429, "rate_limit_error"), ("HTTP = 503", 503, "api_error")],
)
def test_an_http_fault_is_an_error_in_the_envelope(failing, fault, status, kind, stream):
    seen, body = fetch(failing(fault), request(stream=stream))
    assert (seen, json.loads(body)) == (status, envelope(kind))


def test_a_hangup_gives_no_response(failing):
    with pytest.raises(ConnectionResetError):
        fetch(failing("hangup"))


@pytest.mark.parametrize(("fault", "kind"), [("error@3", "overloaded_error"), ("error=api_error@3", "api_error")])
def test_an_error_event_ends_a_valid_stream(failing, fault, kind):
    status, stream = fetch(failing(fault))
    before, _, error = stream.partition(b"event: error\ndata: ")
    assert (status, before, json.loads(error)) == (200, b"".join(HELLO_FRAMES[:3]), envelope(kind))
    assert tailrace.check_stream([stream]) == []


def test_an_error_event_is_an_http_error_when_not_streaming(failing):
    status, body = fetch(failing("error=rate_limit_error@3"), request())
    assert (status, json.loads(body)) == (429, envelope("rate_limit_error"))


@pytest.mark.parametrize(("position", "expected"), CUTS, ids=[position for position, _ in CUTS])
def test_a_close_ends_the_body_properly_at_that_point(failing, position, expected):
    assert fetch(failing(f"close{position}")) == (200, expected)


@pytest.mark.parametrize(("position", "expected"), CUTS, ids=[position for position, _ in CUTS])
def test_a_reset_breaks_the_connection_at_that_point(failing, position, expected):
    chunks = []
    with answered(failing(f"reset{position}")) as response, pytest.raises(ConnectionResetError):
        chunks.extend(iter(response.read1, b""))
    assert b"".join(chunks) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, a reset may discard what has not been read")
def test_a_reset_comes_at_the_same_point_for_a_client_that_reads_late(tailrace_simulator):
    tailrace_simulator.queue(Reply(body=HELLO_FRAMES[2] * 300, fault="reset@200"))
    body, chunks = json.dumps(QUESTION | {"stream": True}).encode(), []
    with post_by_hand(tailrace_simulator.url, {"x-api-key": "any", **VERSION}, body) as connection:
        wait_until(lambda: [call.events_sent for call in tailrace_simulator.received] == [200])
        with pytest.raises(ConnectionResetError):
            chunks.extend(iter(lambda: connection.recv(65536), b""))
    assert b"".join(chunks).count(HELLO_FRAMES[2]) == 200


@pytest.mark.parametrize("fault", ["reset@2", "hangup"])
def test_the_simulators_own_reset_is_not_the_client_leaving(tailrace_simulator, failing, fault):
    with pytest.raises(ConnectionResetError):
        fetch(failing(fault))
    [received] = tailrace_simulator.received
    assert received.finished.wait(20)
    assert not received.disconnected


def test_a_json_answer_is_cut_in_its_middle(failing):
    assert fetch(failing("close@1"), request()) == (200, HELLO[: len(HELLO) // 2])


def test_a_wait_holds_the_headers_until_released(tailrace_simulator, failing):
    with sent(failing("wait")) as connection:
        wait_until(lambda: tailrace_simulator.stalled == 1)
        assert tailrace_simulator.received[0].events_sent == 0
        tailrace_simulator.release()
        assert connection.getresponse().read() == HELLO


def test_a_stall_holds_the_rest_until_released(tailrace_simulator, failing):
    with answered(failing("stall@2,stall@4")) as response:
        for count in (2, 4):
            assert read_events(response, 2) == b"".join(HELLO_FRAMES[count - 2 : count])
            wait_until(lambda: tailrace_simulator.stalled == 1)
            assert tailrace_simulator.received[0].events_sent == count
            tailrace_simulator.release()
        assert response.read() == b"".join(HELLO_FRAMES[4:])
    assert tailrace_simulator.stalled == 0


@pytest.mark.parametrize("fault", ["wait=0.01", "stall=0.01@2", "stall=0.01@3.5"])
def test_a_pause_with_a_time_ends_by_itself(failing, fault):
    assert fetch(failing(fault)) == (200, HELLO)


def test_pings_come_until_released(tailrace_simulator, failing):
    with answered(failing("pings=0.005@2")) as response:
        opening = read_events(response, 5)
        tailrace_simulator.release()
        assert healthy(opening + response.read()).text == "Hello, 世界"
    assert event_names(opening) == ["message_start", "content_block_start", "ping", "ping", "ping"]


def test_faults_at_one_point_strike_in_order(tailrace_simulator, failing):
    with answered(failing("stall@2, close@2")) as response:
        tailrace_simulator.release()
        assert response.read() == b"".join(HELLO_FRAMES[:2])


@pytest.mark.parametrize("size", [1, 7])
def test_chunks_split_the_stream_and_change_nothing_in_it(failing, size):
    with answered(failing(f"chunks={size}")) as response:
        chunks = list(iter(response.read1, b""))
    assert (b"".join(chunks), max(map(len, chunks))) == (HELLO, size)


def test_gzip_compresses_the_stream(failing):
    with answered(failing("gzip,chunks=5")) as response:
        assert (response.headers["content-encoding"], gzip.decompress(response.read())) == ("gzip", HELLO)


def test_a_prompt_can_ask_for_faults(tailrace_simulator):
    tailrace_simulator.queue(Reply(text=WORDS))
    _, stream = fetch(tailrace_simulator.url, request("Hello [fault: chunks=3, error@2]", stream=True))
    assert event_names(stream) == ["message_start", "content_block_start", "error"]


def test_a_client_that_leaves_a_stall_is_seen_to_leave(tailrace_simulator, failing):
    with answered(failing("stall@2")) as response:
        read_events(response, 2)
    [received] = tailrace_simulator.received
    assert received.finished.wait(20)
    assert (received.events_sent, received.disconnected, tailrace_simulator.stalled) == (2, True, 0)


def test_releasing_nothing_times_out(tailrace_simulator):
    with pytest.raises(TimeoutError):
        tailrace_simulator.release(timeout=0.01)


def test_stopping_the_simulator_breaks_a_stalled_stream():
    simulator = Simulator(Reply(fault="stall@0")).__enter__()
    with answered(simulator.url) as response:
        simulator.__exit__()
        with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
            response.read()


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("explode", "examples: http=529, hangup,"),
        ("reset@-1", "examples: "),
        ("reset@1.25", "examples: "),
        ("http=200", "write it like http=529"),
        ("http@3", "write it like http=529"),
        ("reset=5", "write it like reset@5.5"),
        ("stall=nan", "write it like stall=30@5"),
        ("chunks=0", "write it like chunks=7"),
    ],
)
def test_a_bad_fault_is_refused_with_an_example(fault, advice):
    with pytest.raises(ValueError, match=re.escape(f"{fault!r} is not a fault; {advice}")):
        Reply(fault=fault)
