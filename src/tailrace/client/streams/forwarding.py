"""What a backend sends to a browser for one of its streams, with no I/O: the headers, and the errors."""

import hashlib
import logging
import math
from collections.abc import Mapping
from typing import NamedTuple

from tailrace.client.calls.exchange import State
from tailrace.client.errors import APITimeoutError
from tailrace.client.streams.base_stream import BaseStream
from tailrace.protocol.errors import StreamError
from tailrace.protocol.gateway_headers import (
    IDEMPOTENCY_KEY,
    LAST_EVENT_ID,
    READER_HEADERS,
    REQUEST_ID,
    RESUMABLE,
    position_among,
)
from tailrace.protocol.message.api_error import APIError
from tailrace.recovery.fault import DO_NOT_RETRY
from tailrace.text import one_line
from tailrace.user_input import as_boolean

_SHOULD_RETRY = "x-should-retry"
# A page on another origin can read only the headers that are named here.
_EXPOSED = {"Access-Control-Expose-Headers": f"{REQUEST_ID}, {RESUMABLE}, request-id, retry-after, {_SHOULD_RETRY}"}
# The original words give the application's spending and limits.
_ABOUT_LIMITS = {402: "The budget does not cover this request.", 429: "There are too many requests. Try again soon."}
_NOT_RESUMABLE = "The request names an event, but it would start a new answer, so it was not sent."

_log = logging.getLogger("tailrace.client")


class PublicError(NamedTuple):
    """An error as the application's users may see it."""

    error: APIError
    headers: dict[str, str]


def public_error(cause: StreamError) -> PublicError:
    """Whatever is kept from the user is logged."""
    headers = {name: cause.headers[name] for name in (_SHOULD_RETRY,) if name in cause.headers} | _EXPOSED
    if cause.request_id:
        headers["request-id"] = one_line(cause.request_id, 200).encode("ascii", "replace").decode()
    if cause.retry_after:
        headers["retry-after"] = str(math.ceil(cause.retry_after))
    if isinstance(cause, APITimeoutError):
        error = APIError.new(504, "The model's service did not answer in time.")
    elif not isinstance(cause, APIError):
        error = APIError.new(502, "The connection to the model's service failed.")
    elif cause.status in _ABOUT_LIMITS:
        details = {"error_code": cause.code} if cause.code else None
        error = APIError.new(cause.status, _ABOUT_LIMITS[cause.status], details=details)
    elif cause.status in (401, 403) or cause.foreign_body is not None:
        # A page takes a 401 to mean that its own user must sign in.
        error = APIError.new(502, "The model's service refused this application's server.")
        headers |= DO_NOT_RETRY if cause.status < 500 else {}
    else:
        return PublicError(cause, headers)
    _log.warning("A user got status %d for %s: %s", error.status, cause.request_id or "a call", one_line(str(cause)))
    return PublicError(error, headers)


class Forwarding:
    """The rules for one browser request that is answered with a stream."""

    def __init__(self, stream: BaseStream, headers: Mapping[str, str], query: Mapping[str, str]) -> None:
        """Give the stream the browser's position and idempotency key, or raise an APIError."""
        self._stream, self._exchange = stream, (exchange := stream.exchange)
        call = exchange.call
        try:
            position = position_among(headers, query)
        except ValueError as error:
            raise APIError.new(400, str(error)) from None
        if (key := headers.get(IDEMPOTENCY_KEY, "").strip()) and exchange.key_is_ours:
            # As a digest it can be neither too long, nor the same as a key that the backend chose for other work.
            call.request.headers[IDEMPOTENCY_KEY] = hashlib.sha256(f"browser {key}".encode()).hexdigest()
        sent = call.request.headers
        may_repeat = IDEMPOTENCY_KEY in sent and (key or not exchange.key_is_ours) and as_boolean(sent.get(RESUMABLE))
        # An EventSource asks again when a response ends. That must not buy the answer a second time.
        if call.generates and (position or LAST_EVENT_ID in headers) and not may_repeat:
            raise APIError.new(400, _NOT_RESUMABLE)
        if position is not None:
            exchange.start_after(position)

    @property
    def headers(self) -> dict[str, str]:
        source = self._exchange.resumable
        return READER_HEADERS | _EXPOSED | ({REQUEST_ID: source.stream_id, RESUMABLE: "true"} if source else {})

    def opening(self, method: str) -> bytes:
        """An id makes an EventSource say that it is asking again, even if it has had no event with one."""
        return (
            b"id: 0\n\n" if method == "GET" and self._exchange.call.generates and not self._exchange.position else b""
        )

    def check_opened(self) -> None:
        if self._exchange.position and not self._exchange.resumable:
            raise APIError.new(400, "The request names an event, but the answer is not resumable.")

    @property
    def reader_has_the_end(self) -> bool:
        is_whole = self._exchange.state is State.COMPLETE
        return (self._stream.last_event_id if is_whole else self._id_of_stored_error) == self._exchange.position

    def error_event(self, cause: StreamError) -> bytes:
        """Only the stream's own ending has an id. After any other error, a reader may come back for the rest."""
        event = public_error(cause).error.as_event(cause.retry_after or 0)
        return b"id: %d\n%s" % (own_id, event) if (own_id := self._id_of_stored_error) else event

    @property
    def _id_of_stored_error(self) -> int | None:
        source, next_id = self._exchange.resumable, (self._stream.last_event_id or 0) + 1
        is_stored = source and source.last_id == str(next_id) and isinstance(self._exchange.error(), APIError)
        return next_id if is_stored else None
