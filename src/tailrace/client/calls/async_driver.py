"""The async driver of an exchange: I/O and nothing else."""

from collections.abc import AsyncIterator, Callable
from concurrent import futures
from inspect import isasyncgen
from typing import TypeVar

import anyio
import anyio.to_thread
import httpx2

from tailrace.client.calls.attempt import PROBLEMS
from tailrace.client.calls.connection_trace import ConnectionTrace
from tailrace.client.calls.exchange import Exchange, State
from tailrace.client.calls.timeouts import stalled
from tailrace.client.connections import add_async_trace, needs_no_decoding
from tailrace.credentials.cache import SECONDS_TO_FETCH
from tailrace.protocol.message.events import RawEvent
from tailrace.recovery.machine import SECONDS_TO_LINGER
from tailrace.recovery.policy import TimeLimit

_T = TypeVar("_T")


class AsyncDriver:
    """The async form of `SyncDriver`. Cancelling a read closes the connection."""

    def __init__(self, http: httpx2.AsyncClient, exchange: Exchange) -> None:
        self.exchange, self.http, self._clock = exchange, http, exchange.options.clock
        self._response: httpx2.Response | None = None
        self._body: AsyncIterator[bytes] | None = None
        self._connection = ConnectionTrace()
        self._sending: anyio.CancelScope | None = None

    async def open(self) -> None:
        await self.read(until=State.STREAMING)

    async def read(
        self, on_fragment: Callable[[str], _T] | None = None, until: State | None = None
    ) -> list[RawEvent] | _T:
        exchange, clock = self.exchange, self._clock
        try:
            exchange.stall_clock.counted_until = clock()
            while not exchange.over and exchange.state is not until:
                problem = None
                try:
                    if self._response is None:
                        with anyio.CancelScope() as self._sending:
                            await self._send()
                        continue
                    async for chunk in self._chunks:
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
                            await self._read_body_end()
                            break
                except PROBLEMS as error:
                    problem = error
                await self._close_response()
                if raw_events := exchange.end_attempt(problem, reused=self._connection.reused):
                    return raw_events
            return []
        except BaseException as interruption:
            await self.close(interruption)
            raise

    async def close(self, interruption: BaseException | None = None) -> None:
        try:
            self.exchange.abandon(interruption)
        finally:
            if self._sending:
                self._sending.cancel()
            await self._close_response()

    async def _send(self) -> None:
        exchange = self.exchange
        if exchange.delay:
            await anyio.sleep(exchange.delay)
        if credential := exchange.prepare():
            await anyio.to_thread.run_sync(futures.wait, [credential], SECONDS_TO_FETCH, abandon_on_cancel=True)
        if exchange.over:
            return
        self._connection = ConnectionTrace(fresh_only=exchange.distrusts_pool)
        add_async_trace(request := exchange.begin(), self._connection.trace)
        self._response = response = await self.http.send(request, stream=True, follow_redirects=False)
        self._source = exchange.opened(response)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._body = body = aiter(response.stream) if needs_no_decoding(response) else response.aiter_bytes()
        self._chunks = _EachInTime(body, exchange.progress_limit) if exchange.limits_each_read else body
        if exchange.over:
            await self._close_response()

    async def _read_body_end(self) -> None:
        with anyio.move_on_after(SECONDS_TO_LINGER):
            async for chunk in self._chunks:
                self._source.feed(chunk)

    async def _close_response(self) -> None:
        response, body, self._response, self._body = self._response, self._body, None, None
        if response is not None:
            with anyio.CancelScope(shield=True):
                await response.aclose()
                # The generator is running if another task is reading, and then ends by itself.
                if isasyncgen(body) and not body.ag_running:
                    await body.aclose()


async def run(http: httpx2.AsyncClient, exchange: Exchange) -> Exchange:
    """Take a call that is not streamed to its end."""
    await AsyncDriver(http, exchange).open()
    return exchange


class _EachInTime(AsyncIterator[bytes]):
    def __init__(self, chunks: AsyncIterator[bytes], limit: Callable[[], TimeLimit]) -> None:
        self._chunks, self._limit = chunks, limit

    async def __anext__(self) -> bytes:
        limit = self._limit()
        with anyio.move_on_after(limit.seconds):
            return await anext(self._chunks)
        raise stalled(limit)
