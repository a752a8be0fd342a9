"""The soak's greedy seat. It sends huge bodies, holds many slow and silent connections, and fills the stream store."""

import json
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from benchmarks.large_bodies import DiscardingUpstream, body_with, one_string, small_values
from tests.support.frames import HELLO
from tests.support.gateway.process import VERSION
from tests.support.gateway.resumable import RESUMABLE, counting

CAPS = {"max_connections": 600, "max_stored_size": "192MB"}
SENDERS, FILLERS, MOST_CONNECTIONS = 8, 4, 900
SECONDS_AFTER_REFUSAL = 0.2
LONG_ANSWER = counting(400, "x" * 60_000)


class GreedyUpstream(DiscardingUpstream):
    def answer(self, size):
        self.wfile.write(HELLO if size > 10_000 else LONG_ANSWER)


class Greedy:
    def __init__(self, gateway, seat):
        self.seat, self._url = seat, urlsplit(gateway.url)
        self.endings = []
        """For each call, its record's id and what it ended in."""
        string = one_string()
        self._kinds = (string, {}), (small_values(), {}), (string, RESUMABLE)

    @contextmanager
    def running(self):
        done = threading.Event()
        with ThreadPoolExecutor(SENDERS + FILLERS + 1) as pool:
            work = [
                pool.submit(self._hold_connections, done),
                *(pool.submit(self._repeat, *self._kinds[number % 3], done) for number in range(SENDERS)),
                *(pool.submit(self._repeat, body_with("Hi"), RESUMABLE, done) for _ in range(FILLERS)),
            ]
            try:
                yield
            finally:
                done.set()
        for one in work:
            one.result()

    def summary(self):
        return dict(Counter(ending for _, ending in self.endings))

    def _repeat(self, body, headers, done):
        while not done.is_set():
            with closing(HTTPConnection(self._url.netloc, timeout=120)) as connection:
                try:
                    connection.request("POST", "/v1/messages", body, {"x-api-key": self.seat.key, **VERSION, **headers})
                    request_id, ending = _ending_of(connection.getresponse())
                except (ConnectionError, HTTPException):
                    # A refused request's connection is idle, and may be closed before the body has all gone out.
                    request_id, ending = None, "closed"
            self.endings.append((request_id, ending))
            done.wait(0 if ending == "complete" else SECONDS_AFTER_REFUSAL)

    def _hold_connections(self, done):
        """In turns, it opens too many of them and then none, since it could otherwise do nothing else."""
        head = f"POST /v1/messages HTTP/1.1\r\nhost: x\r\nx-api-key: {self.seat.key}\r\ncontent-length: 9999\r\n\r\n"
        beginnings = [*[head.encode()] * 3, b"", b"POST /v1/mess"]
        while not done.wait(5):
            with ExitStack() as held:
                for number in range(MOST_CONNECTIONS):
                    connection = held.enter_context(socket.create_connection((self._url.hostname, self._url.port)))
                    with suppress(ConnectionError):
                        connection.sendall(beginnings[number % len(beginnings)])
                done.wait(3)


def _ending_of(response):
    tail = b""
    while piece := response.read(2**20):
        tail = tail[-1000:] + piece[-1000:]
    last = json.loads(tail.rpartition(b"data: ")[2])
    ending = "complete" if last["type"] == "message_stop" else last["error"].get("details", {}).get("error_code")
    return response.headers["tailrace-request-id"], ending or last["error"]["message"]
