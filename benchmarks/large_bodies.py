"""How late one seat's events are while another sends 30 MB bodies without pause. Exits 1 if a p99 is over 15 ms.

The last column is the most CPU time that the event loop's thread spent between two of its turns. Unlike the delays, it
means something on a busy machine too.

Run from the project's root: python -m benchmarks.large_bodies [--seconds 10] [CASE ...]
"""

import argparse
import json
import re
import signal
import socket
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import isolation
from tests.support.clouds import VARIABLES, at, confined, write_upstreams
from tests.support.frames import HELLO, open_block, start, text
from tests.support.gateway.admin import Admin
from tests.support.gateway.process import QUESTION, VERSION, Gateway
from tests.support.gateway.resumable import RESUMABLE
from tests.support.programs import wait_until
from tests.support.sockets import serving_in_thread

SIZE, MOST_MILLISECONDS, SECONDS_BETWEEN_EVENTS = 30_000_000, 15, 0.005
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


def body_with(content):
    return json.dumps(QUESTION | {"stream": True, "messages": [{"role": "user", "content": content}]}).encode()


def one_string():
    return body_with("@@@@@@@@" + "Some words. " * (SIZE // 12))


def small_values():
    return body_with([{"type": "text", "text": "@@@@@@@@" + "Some words. " * 6}] * (SIZE // 110))


# Each has its body, its headers and its upstream.
CASES = {
    "nothing": (None, {}, "native"),
    "string": (one_string, {}, "native"),
    "values": (small_values, {}, "native"),
    "resumable": (one_string, RESUMABLE, "native"),
    "vertex": (one_string, {}, "vertex"),
}


class DiscardingUpstream(BaseHTTPRequestHandler):
    def do_POST(self):
        left = size = int(self.headers["content-length"])
        while left and (piece := self.rfile.read(min(left, 2**18))):
            left -= len(piece)
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
            self.answer(size)


class Upstream(DiscardingUpstream):
    """It answers a large body at once, and a small one with events that say when they were sent."""

    def answer(self, size):
        self.wfile.write(HELLO if size > 10_000 else start() + open_block())
        while size <= 10_000:
            self.wfile.write(text(f"sent {time.monotonic_ns()}"))
            time.sleep(SECONDS_BETWEEN_EVENTS)


def post(gateway, seat, body, headers):
    connection = HTTPConnection(urlsplit(gateway.url).netloc, timeout=120)
    connection.request("POST", "/v1/messages", body, {"x-api-key": seat.key, **VERSION, **headers})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response


def longest_turn(gateway):
    """In milliseconds, since the last call."""
    before = gateway.printed
    gateway.process.send_signal(signal.SIGUSR2)
    wait_until(lambda: gateway.printed.count("\n") > before.count("\n"))
    return float(gateway.printed.split()[-1]) * 1000


def measure(gateway, name, seconds):
    def send():
        # Each body begins differently, so that nothing is found in a cache.
        body[mark : mark + 8] = b"%08d" % (time.monotonic_ns() % 10**8)
        with post(gateway, greedy, body, headers) as response:
            assert b"message_stop" in response.read()

    def send_until_done():
        count = 0
        while body and not done.is_set():
            send()
            count += 1
        return count

    (make_body, headers, upstream), admin = CASES[name], Admin(gateway)
    greedy, modest = (admin.seat(upstreams=[pinned], budget_usd="1000000") for pinned in (upstream, "native"))
    body, delays, done = bytearray(make_body() if make_body else b""), [], threading.Event()
    if body:
        mark = body.index(b"@")
        send()
    with post(gateway, modest, body_with("Hi"), {}) as events, ThreadPoolExecutor(1) as pool:
        longest_turn(gateway)
        began, sending = time.monotonic_ns(), pool.submit(send_until_done)
        try:
            while (line := events.readline()) and (now := time.monotonic_ns()) < began + seconds * 1e9:
                delays += [(now - int(sent)) / 1e6 for sent in re.findall(rb"sent (\d+)", line) if int(sent) > began]
        finally:
            done.set()
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    figures = cuts[49], cuts[98], max(delays), longest_turn(gateway)
    print(f"| {name} | {sending.result()} |", *(f"{figure:.1f} ms |" for figure in figures), flush=True)
    return cuts[98]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    arguments = parser.parse_args()
    isolation.scrub_environment()
    isolation.allow_only_loopback()
    with tempfile.TemporaryDirectory() as folder, serving_in_thread(Upstream) as upstream:
        upstreams = at(upstream.url, "anthropic", name="native"), at(upstream.url, "vertex", name="vertex")
        write_upstreams(home := Path(folder), *upstreams)
        *python, program = confined()
        with Gateway(home, command=[*python, TIMING_ITS_TURNS + program], variables=VARIABLES) as gateway:
            print("| Case | Bodies | Median | p99 | Most | Longest turn |\n|---|---|---|---|---|---|")
            worst = max([measure(gateway, name, arguments.seconds) for name in arguments.cases])
    sys.exit(worst > MOST_MILLISECONDS)


if __name__ == "__main__":
    main()
