"""The blocking driver of an exchange: I/O and nothing else."""

import time
from collections.abc import Callable, Iterator
from concurrent import futures
from threading import RLock, get_ident
from typing import TypeVar

import httpx2

from tailrace.client.calls.attempt import PROBLEMS
from tailrace.client.calls.connection_trace import ConnectionTrace
from tailrace.client.calls.exchange import Exchange, State
from tailrace.client.calls.read_timer import ReadDeadline
from tailrace.client.connections import add_trace, needs_no_decoding
from tailrace.credentials.cache import SECONDS_TO_FETCH
from tailrace.protocol.message.events import RawEvent
from tailrace.recovery.machine import SECONDS_TO_LINGER
from tailrace.recovery.policy import TimeLimit

_SECONDS_FOR_READER_TO_LEAVE = 2
_BODY_END = TimeLimit(SECONDS_TO_LINGER, "the wait for the body's end")

_T = TypeVar("_T")


class SyncDriver:
    """Any exception that leaves it, Ctrl-C included, closes the connection. Any thread may call `close`."""

    def __init__(self, http: httpx2.Client, exchange: Exchange) -> None:
        self.exchange, self.http, self._clock = exchange, http, exchange.options.clock
        self._response: httpx2.Response | None = None
        self._connection = ConnectionTrace()
        self._closed: futures.Future[None] = futures.Future()
        # The thread that is reading. A lock in its place would add a tenth to the time for each event.
        self._reader: int | None = None
        # Keeps `close` out of the middle of a change of state. It is never held during a wait.
        self._changing = RLock()

    def open(self) -> None:
        """Make attempts until one is streaming, or the exchange is over."""
        self.read(until=State.STREAMING)

    def read(self, on_fragment: Callable[[str], _T] | None = None, until: State | None = None) -> list[RawEvent] | _T:
        """Return the next events, or none once the exchange is over or in the state `until`.

        While each chunk is one more delta like the last event, `on_fragment` may get its text in place of an event. If
        that returns anything but None or "", so does the read.
        """
        exchange, clock = self.exchange, self._clock
        try:
            self._reader = get_ident()
            exchange.stall_clock.counted_until = clock()
            while not exchange.over and exchange.state is not until:
                problem = None
                try:
                    if self._response is None:
                        self._send()
                        continue
                    for chunk in self._chunks:
                        fast_path = self._source.fast_path
                        if on_fragment and fast_path and (fragment := fast_path.take_fragment(chunk)) is not None:
                            if picked := on_fragment(fragment):
                                return picked
                            if exchange.over:
                                break
                            exchange.stall_clock.counted_until = clock()
                        elif raw_events := self._source.feed(chunk):
                            return raw_events
                        elif exchange.stopped:
                            self._read_body_end()
                            break
                except PROBLEMS as error:
                    problem = error
                self._close_response()
                with self._changing:
                    if raw_events := exchange.end_attempt(problem, reused=self._connection.reused):
                        return raw_events
            return []
        except BaseException as interruption:
            self.close(interruption)
            raise
        finally:
            self._reader = None

    def close(self, interruption: BaseException | None = None) -> None:
        try:
            with self._changing:
                if not self._closed.done():
                    self._closed.set_result(None)
                self.exchange.abandon(interruption)
        finally:
            if self._connection.shut_down():
                self._wait_for_reader_to_leave()
            self._close_response()

    def _wait_for_reader_to_leave(self) -> None:
        """A woken reader uses its socket's descriptor once more. If that were closed, it might be another socket's."""
        deadline = time.monotonic() + _SECONDS_FOR_READER_TO_LEAVE
        while self._reader not in (None, get_ident()) and time.monotonic() < deadline:
            time.sleep(0.001)

    def _send(self) -> None:
        exchange = self.exchange
        if exchange.delay:
            futures.wait([self._closed], exchange.delay)
        if credential := exchange.prepare():
            futures.wait([credential, self._closed], SECONDS_TO_FETCH, futures.FIRST_COMPLETED)
        with self._changing:
            if exchange.over:
                return
            self._connection = connection = ConnectionTrace(fresh_only=exchange.distrusts_pool)
            request = exchange.begin()
        add_trace(request, connection.trace)
        self._response = response = self.http.send(request, stream=True, follow_redirects=False)
        connection.note_response(response)
        with self._changing:
            self._source = exchange.opened(response)
        assert isinstance(response.stream, httpx2.SyncByteStream)
        self._chunks = iter(response.stream) if needs_no_decoding(response) else response.iter_bytes()
        if exchange.limits_each_read:
            self._chunks = _each_in_time(self._chunks, connection, exchange.progress_limit)
        if exchange.over:
            self._close_response()

    def _read_body_end(self) -> None:
        """Read on briefly after `message_stop`, because only a body that has ended frees its connection for reuse."""
        if (response := self._response) is None or response.http_version == "HTTP/2":
            return
        with ReadDeadline(self._connection, _BODY_END) as deadline:
            for chunk in self._chunks:
                self._source.feed(chunk)
                # A transport with no socket cannot be interrupted, so it is left between two chunks.
                if time.monotonic() > deadline.due_at:
                    break

    def _close_response(self) -> None:
        with self._changing:
            response, self._response = self._response, None
            self._connection.release()
        if response is not None:
            response.close()


def run(http: httpx2.Client, exchange: Exchange) -> Exchange:
    """Take a call that is not streamed to its end."""
    SyncDriver(http, exchange).open()
    return exchange


def _each_in_time(
    chunks: Iterator[bytes], connection: ConnectionTrace, limit: Callable[[], TimeLimit]
) -> Iterator[bytes]:
    while True:
        with ReadDeadline(connection, limit()):
            chunk = next(chunks, None)
        if chunk is None:
            return
        yield chunk
