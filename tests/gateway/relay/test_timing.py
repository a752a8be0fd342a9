"""Pings, and the deadline for the headers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.simulator import Reply
from tests.support.frames import HELLO, HELLO_FRAMES, error
from tests.support.gateway.process import OUR_PING, events_in
from tests.support.programs import wait_until


@pytest.mark.parametrize("fault", ["wait", "stall@0", "stall@1", "stall@3", "stall@3.5"])
def test_a_quiet_stream_gets_pings_between_whole_events(pinging_gateway, upstream, fault):
    upstream.queue(Reply(body=HELLO, fault=fault))
    with pinging_gateway.open() as live:
        wait_until(lambda: upstream.stalled)
        live.read_until(OUR_PING, times=3)
        upstream.release()
        answer = live.finish()
    assert answer.body.replace(OUR_PING, b"") == HELLO
    assert [event for event in events_in(answer.body) if event["type"] != "ping"] == events_in(HELLO)


def test_message_start_goes_out_with_the_headers_when_the_first_ping_is_due(pinging_gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@1"))
    with pinging_gateway.open() as live:
        assert live.read_until(HELLO_FRAMES[0]).replace(OUR_PING, b"") == HELLO_FRAMES[0]


def test_the_upstreams_pings_do_not_put_off_the_headers(pinging_gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="pings=0.02@1"))
    with pinging_gateway.open() as live:
        live.read_until(HELLO_FRAMES[0])
        live.read_until(OUR_PING)
        assert not upstream.received[0].finished.is_set()


def test_an_error_before_the_deadline_keeps_its_status(gateway, upstream):
    upstream.queue(Reply(body=HELLO_FRAMES[0] + error(), fault="stall@1"))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(gateway.ask)
        upstream.release()
    assert asking.result().status == 529


def test_an_error_after_the_deadline_travels_as_an_event(pinging_gateway, upstream):
    upstream.queue(Reply(fault="wait,http=529"))
    with pinging_gateway.open() as live:
        live.read_until(OUR_PING)
        upstream.release()
        answer = live.finish()
    assert (answer.status, answer.error[0], answer.ending) == (200, "overloaded_error", ("failed", "http_error"))
    assert (answer.record["status"], answer.record["attempts"][0]["status"]) == (200, 529)


def test_a_call_that_is_not_streamed_never_sends_its_headers_early(pinging_gateway, upstream):
    upstream.queue(Reply(fault="wait=0.5,http=529"))
    assert pinging_gateway.ask(stream=False).status == 529
