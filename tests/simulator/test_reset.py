"""One simulator, or one gateway, shared by many tests."""

import socket
import sys
from urllib.parse import urlsplit

import httpx2
import pytest

from tailrace.simulator import Reply
from tests.support.frames import HELLO
from tests.support.gateway.process import OUR_PING, QUESTION, VERSION
from tests.support.gateway.resumable import RESUMABLE
from tests.support.leftovers import clear_leftovers
from tests.support.sockets import accepts


def post(url, prompt="Hi"):
    body = QUESTION | {"stream": True, "messages": [{"role": "user", "content": prompt}]}
    return httpx2.stream("POST", f"{url}/v1/messages", headers=VERSION | {"x-api-key": "any"}, json=body)


def test_a_reset_ends_held_replies_and_forgets_the_rest(tailrace_simulator):
    url = tailrace_simulator.url
    tailrace_simulator.queue(Reply(fault="stall@3"), Reply(fault="http=529"))
    with post(url) as held:
        tailrace_simulator.reset()
        with pytest.raises(httpx2.TransportError):
            held.read()
    assert (tailrace_simulator.url, tailrace_simulator.stalled, tailrace_simulator.received) == (url, 0, [])
    with post(url) as response:
        assert (response.status_code, len(tailrace_simulator.received)) == (200, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="the port is reserved only on Linux")
def test_the_port_is_not_free_in_the_middle_of_a_reset(tailrace_simulator):
    class TriesThePort(list):
        def clear(self):
            with socket.socket() as other, pytest.raises(OSError, match="in use"):
                other.bind(("127.0.0.1", port))
            listened.append(accepts(port))

    port, listened = urlsplit(tailrace_simulator.url).port, []
    tailrace_simulator.received = TriesThePort()
    tailrace_simulator.reset()
    assert (listened, accepts(port)) == ([False], True)


def test_a_conversation_that_was_cut_once_is_cut_again_after_a_reset(tailrace_simulator):
    for _ in range(2):
        with pytest.raises(httpx2.TransportError), post(tailrace_simulator.url, "Hi [cut]") as response:
            response.read()
        tailrace_simulator.reset()


def test_a_stream_that_outlives_its_test_takes_no_reply_from_the_next(pinging_gateway, upstream):
    upstream.queue(Reply(body=HELLO, fault="stall@3"), Reply(fault="http=400"))
    with pinging_gateway.open(headers=RESUMABLE, mode="continue") as live:
        live.read_until(b"text_delta")
    clear_leftovers([pinging_gateway, upstream])
    assert (pinging_gateway.record(live.id)["outcome"], upstream.received) == ("recovered", [])
    upstream.queue(Reply(body=HELLO))
    assert pinging_gateway.ask().body.replace(OUR_PING, b"") == HELLO
