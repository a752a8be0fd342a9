"""How late one seat's events are while another sends 30 MB bodies without pause. Exits 1 if a p99 is over 15 ms.

"Longest turn" is the most CPU time that the event loop's thread spent between two of its turns. Unlike the delays, it
means something on a busy machine too. The last column is for the short streams that the first seat starts meanwhile.

Run from the project's root: python -m benchmarks.large_bodies [--seconds 10] [--resumable] [--store STORE] [CASE ...]
"""

import argparse
import gzip
import json
import re
import signal
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tailrace.platforms.call import BATCHES, MESSAGES
from tests.support import isolation
from tests.support.clouds import VARIABLES, at, confined, write_upstreams
from tests.support.frames import HELLO, open_block, start, text
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import QUESTION, VERSION, Gateway
from tests.support.gateway.resumable import RESUMABLE
from tests.support.outside.servers import PostgreSQL, Valkey
from tests.support.programs import wait_until
from tests.support.sockets import serving_in_thread

SIZE, MOST_MILLISECONDS, SECONDS_BETWEEN_EVENTS = 30_000_000, 15, 0.005
SECONDS_BETWEEN_STARTS = 0.05
TIMING_ITS_TURNS = """
import signal, time, uvloop
new_event_loop, turns = uvloop.new_event_loop, [0]

def timed_loop():
    def tick(before):
        turns[0] = max(turns[0], (now := time.thread_time()) - before)
        loop.call_later(0.001, tick, now)

    (loop := new_event_loop()).call_soon(tick, time.thread_time())
    loop.add_signal_handler(signal.SIGUSR2, lambda: (print(turns.pop(), flush=True), turns.append(0)))
    return loop

uvloop.new_event_loop = timed_loop
"""


def body_with(content, **fields):
    question = QUESTION | {"stream": True, "messages": [{"role": "user", "content": content}]}
    return json.dumps(question | fields).encode()


def one_string():
    return body_with("@@@@@@@@" + "Some words. " * (SIZE // 12))


def small_values():
    return body_with([{"type": "text", "text": "@@@@@@@@" + "Some words. " * 6}] * (SIZE // 110))


def images():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD" * (SIZE // 40)}}
    return body_with([{"type": "text", "text": "@@@@@@@@"}, *[image] * 10])


def tools():
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tool = {"description": "@@@@@@@@" + "Some words. " * 30, "input_schema": schema}
    return body_with("Hi", tools=[{"name": f"tool_{number}", **tool} for number in range(SIZE // 520)])


def batch():
    params = json.loads(body_with("@@@@@@@@" + "Some words. " * 240, stream=False))
    requests = [{"custom_id": f"{number}", "params": params} for number in range(SIZE // 3000)]
    return json.dumps({"requests": requests}).encode()


class Case(NamedTuple):
    body: Callable[[], bytes]
    headers: dict[str, str] = {}  # noqa: RUF012
    upstream: str = "native"
    path: str = MESSAGES


CASES = {
    "nothing": Case(bytes),
    "string": Case(one_string),
    "values": Case(small_values),
    "images": Case(images),
    "tools": Case(tools, RESUMABLE, "vertex"),
    "gzip": Case(one_string, {"content-encoding": "gzip"}),
    "resumable": Case(one_string, RESUMABLE),
    "vertex": Case(one_string, upstream="vertex"),
    "batch": Case(batch, path=BATCHES),
}


class DiscardingUpstream(BaseHTTPRequestHandler):
    def do_POST(self):
        left = size = int(self.headers["content-length"])
        while left and (piece := self.rfile.read(min(left, 2**18))):
            left -= len(piece)
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        kind = b"application/json" if self.path == BATCHES else b"text/event-stream"
        with suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\nconnection: close\r\n\r\n" % kind)
            self.answer(size)


class Upstream(DiscardingUpstream):
    """It answers a large body at once, and a small one with events that say when they were sent."""

    def answer(self, size):
        if self.path == BATCHES:
            self.wfile.write(b'{"id": "msgbatch_%d"}' % time.monotonic_ns())
            return
        self.wfile.write(HELLO if size > 10_000 else start() + open_block())
        while size <= 10_000:
            self.wfile.write(text(f"sent {time.monotonic_ns()}"))
            time.sleep(SECONDS_BETWEEN_EVENTS)


def post(gateway, seat, body, headers, path=MESSAGES):
    connection = HTTPConnection(urlsplit(gateway.url).netloc, timeout=120)
    connection.request("POST", path, body, {"x-api-key": seat.key, **VERSION, **headers})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response


def longest_turn(gateway):
    """In milliseconds, since the last call."""
    before = gateway.printed
    gateway.process.send_signal(signal.SIGUSR2)
    wait_until(lambda: gateway.printed.count("\n") > before.count("\n"))
    return float(gateway.printed.split()[-1]) * 1000


def percentile(values, rank):
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


def measure(gateway, name, seconds, own_headers):
    def send():
        if not is_compressed:
            # Each body begins differently, so that nothing is found in a cache.
            body[mark : mark + 8] = b"%08d" % (time.monotonic_ns() % 10**8)
        with post(gateway, greedy, body, case.headers, case.path) as response:
            assert re.search(rb"message_stop|msgbatch_", response.read())

    def time_first_event():
        time.sleep(SECONDS_BETWEEN_STARTS)
        began = time.monotonic()
        with post(gateway, modest, body_with("Some words. " * 1000), {}) as response:
            response.readline()
            milliseconds = (time.monotonic() - began) * 1000
            assert b"message_stop" in response.read()
        return milliseconds

    def until_done(work):
        return [work() for _ in iter(done.is_set, True)]

    case, admin = CASES[name], Admin(gateway)
    greedy, modest = (admin.seat(upstreams=[pinned], budget_usd="1000000") for pinned in (case.upstream, "native"))
    body, delays, done = bytearray(case.body()), [], threading.Event()
    mark = body.find(b"@")
    if is_compressed := "content-encoding" in case.headers:
        body = gzip.compress(body)
    if body:
        send()
    with post(gateway, modest, body_with("Hi"), own_headers) as events, ThreadPoolExecutor(2) as pool:
        longest_turn(gateway)
        began, starting = time.monotonic_ns(), pool.submit(until_done, time_first_event)
        sending = pool.submit(until_done, send) if body else pool.submit(list)
        try:
            while (line := events.readline()) and (now := time.monotonic_ns()) < began + seconds * 1e9:
                delays += [(now - int(sent)) / 1e6 for sent in re.findall(rb"sent (\d+)", line) if int(sent) > began]
        finally:
            done.set()
    lateness = percentile(delays, 50), percentile(delays, 99), max(delays)
    figures = *lateness, longest_turn(gateway), percentile(starting.result(), 99)
    print(f"| {name} | {len(sending.result())} |", *(f"{figure:.1f} ms |" for figure in figures), flush=True)
    return percentile(delays, 99)


def settings_for(store, stack):
    if store == "postgresql":
        return {"database_url": stack.enter_context(PostgreSQL()).new_database()}
    return {"redis_url": stack.enter_context(Valkey()).url} if store == "valkey" else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--resumable", action="store_true", help="time a resumable stream, and not a plain one")
    parser.add_argument("--store", choices=["sqlite", "postgresql", "valkey"], default="sqlite")
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_args()
    own_headers = RESUMABLE if arguments.resumable else {}
    isolation.scrub_environment()
    isolation.allow_only_loopback()
    with tempfile.TemporaryDirectory() as folder, serving_in_thread(Upstream) as upstream, ExitStack() as stack:
        upstreams = at(upstream.url, "anthropic", name="native"), at(upstream.url, "vertex", name="vertex")
        write_upstreams(home := Path(folder), *upstreams)
        *python, program = confined()
        settings = settings_for(arguments.store, stack)
        with Gateway(home, command=[*python, TIMING_ITS_TURNS + program], variables=VARIABLES, **settings) as gateway:
            print("| Case | Bodies | Median | p99 | Most | Longest turn | First event, p99 |\n" + "|---" * 7 + "|")
            worst = max([measure(gateway, name, arguments.seconds, own_headers) for name in arguments.cases])
    sys.exit(worst > MOST_MILLISECONDS)


if __name__ == "__main__":
    main()
