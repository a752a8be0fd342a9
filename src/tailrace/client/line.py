"""The blocking driver of an exchange: I/O and nothing else."""

import socket
import time
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager, suppress

import httpx2

from tailrace.client.exchange import Exchange
from tailrace.client.leg import PROBLEMS
from tailrace.credentials.lease import SECONDS_TO_FETCH
from tailrace.protocol.events import Piece
from tailrace.recovery.machine import SECONDS_TO_LINGER


class Line:
    """Whatever is raised out of it, Ctrl-C included, closes the connection."""

    def __init__(self, http: httpx2.Client, exchange: Exchange) -> None:
        self.exchange = exchange
        self._http = http
        self._response: httpx2.Response | None = None
        self._chunks: Iterator[bytes] = iter(())

    def open(self) -> None:
        """Make attempts until one is streaming, or the exchange is over."""
        while not (self.exchange.over or self.exchange.streaming):
            self._step()

    def read(self) -> list[Piece]:
        """The next events, or none once the exchange is over."""
        while not self.exchange.over:
            if pieces := self._step():
                return pieces
        return []

    def close(self) -> None:
        try:
            self.exchange.abandon()
            _wake_reader(self._response)
        finally:
            self._hang_up()

    def _step(self) -> list[Piece]:
        exchange, problem = self.exchange, None
        try:
            try:
                if self._response is None:
                    self._dial()
                    return []
                for chunk in self._chunks:
                    if pieces := exchange.feed(chunk):
                        return pieces
                    if exchange.stopped:
                        self._linger()
                        break
            except PROBLEMS as error:
                problem = error
            self._hang_up()
            return exchange.end_attempt(problem)
        except BaseException:
            self.close()
            raise

    def _dial(self) -> None:
        if self.exchange.delay:
            time.sleep(self.exchange.delay)
        if fetching := self.exchange.credentials_to_wait_for():
            futures.wait([fetching], SECONDS_TO_FETCH)
        if not self.exchange.over:
            self._response = response = self._http.send(self.exchange.begin(), stream=True, follow_redirects=False)
            self.exchange.opened(response)
            raw = response.stream
            assert isinstance(raw, httpx2.SyncByteStream)
            self._chunks = iter(raw) if is_plain(response) else response.iter_bytes()
        if self.exchange.over:
            self._hang_up()

    def _linger(self) -> None:
        if (response := self._response) is None or response.http_version == "HTTP/2":
            return
        deadline = time.monotonic() + SECONDS_TO_LINGER
        with _reading_briefly(response):
            for chunk in self._chunks:
                self.exchange.feed(chunk)
                if time.monotonic() > deadline:
                    break

    def _hang_up(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            response.close()


def is_plain(response: httpx2.Response) -> bool:
    """Whether its stream can be read as it is. Going through the decoders costs as much as parsing an event."""
    return "content-encoding" not in response.headers and not response.is_stream_consumed


def _wake_reader(response: httpx2.Response | None) -> None:
    """Closing a socket does not end a read in another thread, or the connection while that read lasts."""
    if response is None or response.is_closed or response.http_version == "HTTP/2":
        return
    if (connection := response.extensions.get("network_stream")) and (raw := connection.get_extra_info("socket")):
        with suppress(OSError):
            # A TLS socket's own method would take its session from under the reader.
            socket.socket.shutdown(raw, socket.SHUT_RDWR)


@contextmanager
def _reading_briefly(response: httpx2.Response) -> Iterator[None]:
    """httpx2 fixes the read timeout when the body begins, so a shorter one has to be set on the connection."""
    connection = response.extensions.get("network_stream")
    if connection is None:
        yield
        return
    read = connection.read

    def read_briefly(max_bytes: int, timeout: float | None = None) -> bytes:
        # Once the response has closed, the connection may be serving another request.
        data: bytes = read(max_bytes, timeout if response.is_closed else SECONDS_TO_LINGER)
        return data

    connection.read = read_briefly
    try:
        yield
    finally:
        vars(connection).pop("read", None)
