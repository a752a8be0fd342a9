"""Pooled connections that a load balancer resets when they are next used."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import anthropic
import httpx2
import pytest

import tailrace
from tests.client.support import Canned, final_message, question
from tests.support import frames
from tests.support.sockets import serving_in_thread

POOL = 6
CODE = [{"type": "code_execution_20250825", "name": "code_execution"}]


class Balancer(BaseHTTPRequestHandler):
    """Answers the first request on each connection, and drops the connection at the second, or for `poison`."""

    protocol_version = "HTTP/1.1"
    reused = False

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["content-length"])), self.server
        if b"fill" in body:
            server.together.wait(20)
        else:
            server.asked.append("reused" if self.reused else "fresh")
        if self.reused or b"poison" in body:
            self.close_connection = True
            if server.resets:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()
            return
        self.reused = True
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(frames.HELLO), frames.HELLO))


@pytest.fixture
def balancer(long_linger):
    with serving_in_thread(Balancer) as server:
        server.socket.listen(128)
        server.asked, server.together, server.resets = [], threading.Barrier(POOL), True
        yield server


def with_full_pool(client):
    with ThreadPoolExecutor(POOL) as pool:
        list(pool.map(lambda _: final_message(client, prompt="fill"), range(POOL)))
    return client


@pytest.mark.parametrize("kind", ["client", "own http_client", "sdk", "own transport"])
@pytest.mark.parametrize(("mode", "resets"), [("off", True), ("safe", False)])
def test_the_request_goes_again_on_a_fresh_connection_as_the_same_attempt(make, balancer, kind, mode, resets):
    balancer.resets, seen = resets, []
    options = {"recovery": mode, "max_retries": 0, "on_attempt": seen.append}
    own = httpx2.HTTPTransport if make.http is httpx2.Client else httpx2.AsyncHTTPTransport
    client = {
        "client": lambda: make.client(balancer.url, **options),
        "own http_client": lambda: make.client(balancer.url, own(), **options),
        "sdk": lambda: make.sdk(balancer.url, **options),
        "own transport": lambda: make.sdk(balancer.url, own(), **options),
    }[kind]()
    assert final_message(with_full_pool(client)).content[0].text == "Hello, 世界"
    assert balancer.asked == ["reused", "fresh"]
    assert [(one.method, one.ending, one.estimated) for one in seen[POOL:]] == [("first", "complete", False)]


@pytest.mark.parametrize(("mode", "attempts"), [("off", 1), ("safe", 4)])
def test_a_request_that_itself_makes_the_server_disconnect_is_sent_only_once_more(make, balancer, mode, attempts):
    stream = with_full_pool(make.client(balancer.url, recovery=mode)).stream(**question("poison"))
    with pytest.raises(tailrace.APIConnectionError):
        stream.until_done()
    assert (balancer.asked, len(stream.attempts)) == (["reused", *["fresh"] * attempts], attempts)


@pytest.mark.parametrize(("kind", "error"), [("client", tailrace.APIConnectionError), ("sdk", anthropic.APIError)])
def test_a_request_that_may_have_run_a_server_tool_is_not_sent_again(make, balancer, kind, error):
    seen = []
    client = with_full_pool(getattr(make, kind)(balancer.url, on_attempt=seen.append))
    with pytest.raises(error):
        client.messages.create(**question(tools=CODE), extra_body={"container": "container_1"})
    assert (balancer.asked, [one.ending for one in seen[POOL:]]) == (["reused"], ["cut"])


def test_the_users_own_trace_is_still_called(balancer):
    steps = []
    with httpx2.Client(transport=tailrace.RecoveringTransport()) as http:
        extensions = {"trace": lambda step, _: steps.append(step)}
        for _ in range(2):
            http.post(f"{balancer.url}/v1/messages", json=question(stream=True), extensions=extensions)
    assert (steps.count("connection.connect_tcp.complete"), balancer.asked) == (2, ["fresh", "reused", "fresh"])


@pytest.mark.parametrize(("kind", "error"), [("client", tailrace.APIConnectionError), ("sdk", anthropic.APIError)])
def test_a_server_tool_that_a_thread_has_kept_is_not_run_again(make, kind, error):
    canned = Canned(httpx2.Response(200, json=tailrace.assemble([frames.HELLO]).to_dict()), httpx2.ReadError("reset"))
    create = getattr(make, kind)(None, canned).messages.create
    first = create(**question(tools=[{"type": "mcp_toolset"}]), extra_body={"thread": {"type": "create"}})
    with pytest.raises(error):
        create(**question(), extra_body={"thread": {"type": "continue", "previous_message_id": first.id}})
    assert len(canned.requests) == 2
