"""What HTTP allows an upstream, on plain sockets and with TLS."""

import asyncio
import gzip
import json
import queue
import ssl
import sys
import threading
import zlib
from contextlib import asynccontextmanager, closing
from http.server import BaseHTTPRequestHandler

import pytest
import trustme

import tailrace
from tailrace.gateway.http.decompressor import zstd
from tailrace.gateway.upstream.connection import UpstreamConnection
from tailrace.hosting import new_event_loop
from tests.support.frames import HELLO, HELLO_CUT, HELLO_FRAMES, PING, STOP, close_block, end, open_block, start, text
from tests.support.gateway.process import QUESTION, Gateway
from tests.support.gateway.resumable import RESUMABLE, without_ids
from tests.support.programs import wait_until
from tests.support.sockets import post_by_hand, serving_in_thread

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"
CLOSE, KEEP_OPEN = "close", "keep open"
BEGINNING, ENDING = start() + open_block() + text("So"), close_block() + end() + STOP


def chunks(*bodies):
    return b"".join(b"%x\r\n%b\r\n" % (len(body), body) for body in bodies)


def sized(body, more=b""):
    return OK + more + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.requests.append((self.client_address, self.rfile.read(int(self.headers["content-length"]))))
        # The last request may have been answered before its handler has taken the step that ends it.
        with self.server.taking_steps:
            self.server.handler, self.close_connection = self, False
            while isinstance(step := self.server.steps.get(timeout=30), bytes):
                try:
                    self.wfile.write(step)
                except OSError:
                    self.close_connection = True
        self.close_connection |= step == CLOSE


class Path:
    def __init__(self, server, gateway):
        self.server, self.gateway = server, gateway

    def send(self, *steps):
        for step in steps:
            self.server.steps.put(step)

    def close_connection(self):
        self.send(CLOSE)
        wait_until(lambda: self.server.handler.connection.fileno() < 0)


@pytest.fixture(scope="module", params=["http", "https"])
def path(request, tmp_path_factory):
    home, authority = tmp_path_factory.mktemp("http"), trustme.CA()
    authority.cert_pem.write_to_path(home / "ca.pem")
    with serving_in_thread(Scripted, authority if request.param == "https" else None) as server:
        server.steps, server.taking_steps, server.requests = queue.Queue(), threading.Lock(), []
        variables = {"SSL_CERT_FILE": str(home / "ca.pem")}
        with Gateway(home, server.url, variables=variables, recovery="off") as gateway:
            yield Path(server, gateway)


WHOLE = {
    "an interim response first": [b"HTTP/1.1 103 Early Hints\r\nContent-Encoding: br\r\n\r\n", sized(HELLO), KEEP_OPEN],
    "ended by closing": [b"HTTP/1.0 200 OK\r\n\r\n" + HELLO, CLOSE],
    "trailers": [CHUNKED + chunks(*HELLO_FRAMES) + b"0\r\nRequest-Id: late\r\n\r\n", KEEP_OPEN],
    "bare line feeds": [b"HTTP/1.1 200 OK\nContent-Length: %d\n\n%b" % (len(HELLO), HELLO), KEEP_OPEN],
    "spaces after a chunk's size": [CHUNKED + b"%x  \r\n%b\r\n" % (len(HELLO), HELLO) + LAST_CHUNK, KEEP_OPEN],
    "a control character in a header": [sized(HELLO, b"Set-Cookie: a=\x01\r\n"), KEEP_OPEN],
    "a second response": [sized(HELLO) + sized(b"surplus"), CLOSE],
    "deflate": [sized(zlib.compress(HELLO), b"Content-Encoding: deflate\r\n"), KEEP_OPEN],
    "bare deflate": [sized(zlib.compress(HELLO, wbits=-15), b"Content-Encoding: Deflate\r\n"), KEEP_OPEN],
    "zstd": [sized(zstd.compress(HELLO), b"Content-Encoding: zstd\r\n"), KEEP_OPEN],
    "zstd in frames": [sized(b"".join(map(zstd.compress, HELLO_FRAMES)), b"Content-Encoding: zstd\r\n"), KEEP_OPEN],
    "an encoding that is none": [sized(HELLO, b"Content-Encoding: utf-8\r\n"), KEEP_OPEN],
    "gzip in members": [sized(b"".join(map(gzip.compress, HELLO_FRAMES)), b"Content-Encoding: gzip\r\n"), KEEP_OPEN],
}


@pytest.mark.parametrize("steps", WHOLE.values(), ids=WHOLE)
def test_a_whole_response_in_any_framing_arrives_byte_for_byte(path, steps):
    path.send(*steps)
    answer = path.gateway.ask()
    assert (answer.body, answer.ending) == (HELLO, ("complete", "complete"))
    assert answer.headers["request-id"] == answer.record["id"]


def test_a_few_bytes_of_zstd_can_hold_a_long_answer(path):
    long = BEGINNING + text("word " * 100_000) + ENDING
    path.send(sized(zstd.compress(long), b"Content-Encoding: zstd\r\n"), KEEP_OPEN)
    assert path.gateway.ask().body == long


BROKEN = {
    "no answer": ([], 502, "cut"),
    "a header with no end": ([OK + b"X-Long: " + b"x" * 600_000], 502, "malformed"),
    "an upgrade": ([b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"], 502, "malformed"),
    "less than its length": ([sized(HELLO)[: len(HELLO_CUT) - len(HELLO)]], 200, "cut"),
    "no last chunk": ([CHUNKED + chunks(HELLO_CUT)], 200, "cut"),
    "a chunk extension with no end": ([CHUNKED + chunks(HELLO_CUT) + b"1;" + b"x" * 600_000], 200, "cut"),
}


@pytest.mark.parametrize(("steps", "status", "ending"), BROKEN.values(), ids=BROKEN)
def test_a_response_that_breaks_off_is_a_fault(path, steps, status, ending):
    # On a connection from the pool, silence would be no fault.
    path.send(sized(HELLO, b"Connection: close\r\n"), CLOSE)
    path.gateway.ask()
    path.send(*steps, CLOSE)
    answer = path.gateway.ask()
    assert (answer.status, answer.ending, answer.error[0]) == (status, ("failed", ending), "api_error")
    assert answer.body.startswith(HELLO_CUT) == (status == 200)


def test_a_connection_is_used_again_and_carries_a_large_body_whole(path):
    body = json.dumps(QUESTION | {"stream": True, "system": "".join(map(str, range(700_000)))}).encode()
    for _ in range(2):
        path.send(CHUNKED + chunks(*HELLO_FRAMES) + LAST_CHUNK, KEEP_OPEN)
        assert path.gateway.ask(content=body).body == HELLO
    first, second = path.server.requests[-2:]
    assert (first, second[1]) == (second, body)


@pytest.mark.parametrize("headers", [{}, RESUMABLE], ids=["plain", "resumable"])
def test_deltas_that_come_one_by_one_keep_their_order_among_other_events_and_are_metered(path, headers):
    reads = [chunks(text(f"<{at:02}>")) for at in range(70 if not headers else 4)]
    half = text("<half>")
    reads += [chunks(text("<a>"), text("<b>"), PING, text("<c>")), chunks(half[:30], half[30:]), chunks(text("<end>"))]
    path.send(CHUNKED + chunks(BEGINNING))
    with path.gateway.open(headers=headers) as live:
        live.read_until(b"So")
        for read in reads:
            path.send(read)
            live.read_until(read[read.rindex(b"<") : read.rindex(b">")])
        path.send(CLOSE)
        answer = live.finish()
    sent = b"".join(b"".join(read.split(b"\r\n")[1::2]) for read in reads)
    assert without_ids(answer.body).rpartition(b"event: error")[0] == BEGINNING + sent
    with pytest.raises(tailrace.APIError) as failure:
        tailrace.assemble([answer.body])
    # The token that message_start reported, and one for every three bytes since.
    assert answer.record["usage"]["output_tokens"] == 1 - (-len(failure.value.partial.content[0].text) // 3)


def test_a_caller_on_http_1_0_gets_single_deltas_with_no_chunks_around_them(path):
    path.send(CHUNKED + chunks(BEGINNING))
    body = json.dumps(QUESTION | {"stream": True}).encode()
    with closing(post_by_hand(path.gateway.url, path.gateway.headers, body, version="1.0")) as caller:
        received = b""
        for seen, then in [(b"So", text("<1>")), (b"<1>", text("<2>")), (b"<2>", ENDING), (STOP, b"")]:
            while seen not in received:
                received += caller.recv(4096)
            path.send(chunks(then))
        path.send(CLOSE)
    assert received.partition(b"\r\n\r\n")[2] == BEGINNING + text("<1>") + text("<2>") + ENDING


def test_an_upstream_that_only_writes_finds_the_connection_closed_once_the_caller_has_left(path):
    def writing_fails():
        path.send(chunks(text("more")))
        return path.server.handler.close_connection

    path.send(CHUNKED + chunks(BEGINNING))
    with path.gateway.open() as live:
        live.read_until(b"So")
    try:
        wait_until(writing_fails, 10)
    finally:
        path.close_connection()


@asynccontextmanager
async def connection_to(path, body=b""):
    """Gives the connection once the response's headers have come, and its transport."""
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(path.gateway.home / "ca.pem")
    async with asyncio.timeout(30):
        transport, _ = await asyncio.get_running_loop().create_connection(
            asyncio.Protocol, *path.server.server_address, ssl=trust if path.server.url.startswith("https") else None
        )
        with closing(UpstreamConnection(transport, release=lambda transport: transport.abort())) as connection:
            await connection.send(b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n" % len(body), body)
            yield connection, transport


@pytest.mark.parametrize("loop", [new_event_loop, asyncio.new_event_loop], ids=["served", "asyncio"])
def test_the_end_of_a_response_is_kept_when_the_upstream_closes_while_we_are_not_reading(path, loop):
    async def read_late():
        async with connection_to(path) as (connection, transport):
            while transport.is_reading():  # noqa: ASYNC110
                await asyncio.sleep(0)
            path.send(b"end")
            path.close_connection()
            # All has reached our socket, and the loop gets its turns to notice.
            for _ in range(10):
                await asyncio.sleep(0)
            received = b""
            while data := await connection.read():
                received += data
            return received

    beginning = b"x" * 129 * 1024
    path.send(sized(beginning + b"end").removesuffix(b"end"))
    with asyncio.Runner(loop_factory=loop) as runner:
        assert runner.run(read_late()) == beginning + b"end"


def test_a_large_body_is_let_go_once_it_is_sent(path):
    async def references_kept(body):
        before = sys.getrefcount(body)
        async with connection_to(path, body):
            # One is `connection_to`'s own.
            return sys.getrefcount(body) - before - 1

    path.send(sized(HELLO), CLOSE)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        assert runner.run(references_kept(b"x" * 600_000)) == 0
