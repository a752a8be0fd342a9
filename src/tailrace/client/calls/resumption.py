"""Reading a gateway's resumable stream over as many connections as it takes, with no I/O."""

import random

import httpx2

from tailrace.client.calls.attempt import ClientAttempt
from tailrace.client.calls.call import gateway_request
from tailrace.client.calls.sources import DocumentSource, EventSink, Source
from tailrace.client.options import Options
from tailrace.protocol.errors import StreamError
from tailrace.protocol.gateway_headers import END_USER, LAST_EVENT_ID, STREAMS_PATH
from tailrace.protocol.message.events import RawEvent
from tailrace.protocol.wire.sse import SSEDecoder
from tailrace.recovery.fault import RetryScope

_LONGEST_DELAY = 5.0


class ResumableSource(Source):
    """It lets only whole frames through, so that the frames of all its connections read as one stream."""

    def __init__(self, sink: EventSink, first: httpx2.Request, stream_id: str, options: Options) -> None:
        self.stream_id = stream_id
        self._sink, self._first, self._options = sink, first, options
        self._decoder, self.last_id = SSEDecoder(), ""
        self._refusal: ClientAttempt | None = None
        self._backoff = 0.0
        self._give_up_at: float | None = None

    def feed(self, chunk: bytes) -> list[RawEvent]:
        if not (frames := self._decoder.feed(chunk)):
            return []
        self.last_id, self._backoff, self._give_up_at = frames[-1].id or self.last_id, 0, None
        return self._sink.feed(b"".join([frame.raw for frame in frames]))

    def request(self) -> httpx2.Request:
        request = gateway_request(self._first, f"{STREAMS_PATH}/{self.stream_id}")
        request.headers[LAST_EVENT_ID] = self.last_id or "0"
        # A gateway lets a stream start with an empty name, but not be read with one.
        if not request.headers.get(END_USER, "").strip():
            request.headers.pop(END_USER, None)
        return request

    def reconnected(self, reconnection: ClientAttempt) -> Source:
        """Return the source for the body of the response to `request`."""
        if reconnection.refused:
            self._refusal = reconnection
            return DocumentSource(reconnection)
        self._decoder = SSEDecoder()
        self._sink.stall_clock.counted_until = self._sink.clock()
        return self

    def disconnected(self, problem: Exception | None) -> tuple[float | None, Exception | None]:
        """Return the seconds to wait before reconnecting, or else None and the problem that ends the stream."""
        retry_after = 0.0
        if self._refusal:
            fault, self._refusal = self._refusal.fail(problem), None
            retry_after, problem = fault.retry_after, None if fault.retry_scope is RetryScope.ANYWHERE else fault.error
        if isinstance(problem, StreamError) or self._sink.recovery.stopped or self._sink.stall_clock.has_run_out:
            return None, problem
        now = self._options.clock()
        self._give_up_at = self._give_up_at or now + self._options.resume_timeout
        delay = max(self._backoff * (1 - random.random() / 2), retry_after)
        self._backoff = min(max(self._backoff * 2, self._options.retry_delay, 0.01), _LONGEST_DELAY)
        return delay if now + delay < self._give_up_at else None, problem
