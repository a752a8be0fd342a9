"""A request that can be recovered, and the HTTP request for each of its attempts."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import httpx2

from tailrace.billing.metering.meter import Meter
from tailrace.billing.metering.upstream_pricing import UpstreamPricing
from tailrace.billing.prices.price_list import Prices
from tailrace.client.calls.attempt import ClientAttempt
from tailrace.client.calls.timeouts import ensure_read_timeout, expect_pings, has_sdks_default
from tailrace.client.options import Options, read_mode
from tailrace.platforms.call import BETA
from tailrace.protocol.gateway_headers import (
    IDEMPOTENCY_KEY,
    LAST_EVENT_ID,
    RECOVERY,
    REPLAY,
    RESUMABLE,
    REWIND,
    STREAM_ID,
    STREAMS_PATH,
    resumable_in,
)
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.document import read_object
from tailrace.protocol.request.body import RequestBody
from tailrace.recovery.machine import AttemptPlan, Recovery
from tailrace.recovery.policy import Mode
from tailrace.recovery.shared.health import UpstreamHealth
from tailrace.recovery.shared.state import SharedState

_ROUTE = re.compile(
    r"(?:/v1/messages|/publishers/anthropic/models/(?!count-tokens:)(?P<model>[^/]+):(?:streamR|r)awPredict)\Z"
)
_GATEWAY_ROUTE = re.compile(rf"(?:/v1/messages|{STREAMS_PATH}/{STREAM_ID})\Z")
FRAMING = ("content-length", "transfer-encoding")
_BODY_DIGESTS = ("content-digest", "content-md5", "digest", "repr-digest", "x-amz-content-sha256")


def asks_for_message(request: httpx2.Request) -> bool:
    return request.method == "POST" and _ROUTE.search(request.url.path) is not None


def has_signed_body(request: httpx2.Request) -> bool:
    """Whether a signature or a digest covers the body, so that no byte of it may change."""
    return _is_signed(request) or any(name in request.headers for name in _BODY_DIGESTS)


def _is_signed(request: httpx2.Request) -> bool:
    return request.headers.get("authorization", "").startswith("AWS4-") or "X-Amz-Signature" in request.url.params


def gateway_request(answered: httpx2.Request, path: str) -> httpx2.Request:
    """Return a GET for `path` at the gateway that answered a request, with the same key and the same path prefix."""
    headers = answered.headers.copy()
    for name in (*FRAMING, "content-type", "content-encoding", LAST_EVENT_ID, REPLAY):
        headers.pop(name, None)
    path = _GATEWAY_ROUTE.sub(path, answered.url.raw_path.decode().partition("?")[0])
    return httpx2.Request("GET", answered.url.copy_with(path=path), headers=headers)


@dataclass(frozen=True)
class ClientCall:
    """A call to the one server that its request names. `RoutedCall` is the kind that chooses among upstreams."""

    request: httpx2.Request
    body: RequestBody
    mode: Mode | None
    """None if the caller has set none."""
    generates: bool = True
    """False for a call that asks for no new answer, such as a count of tokens."""
    has_default_timeout: bool = False
    """True if nobody chose the timeouts in `request`, so that they may give way to the recovery's limits."""
    rewind: bool = False
    """Whether the caller accepts `rewind` events."""
    read_body: Callable[[bytes], dict[str, Any]] = read_object
    """Parses an answer that is not streamed, or raises a StreamError."""

    @classmethod
    def recognise(cls, request: httpx2.Request, default_mode: Mode | None) -> Self | None:
        """Read an SDK's request. Returns None for a body that we cannot read, and raises ValueError for a bad mode."""
        mode = read_mode(request.headers[RECOVERY]) if RECOVERY in request.headers else default_mode
        route = _ROUTE.search(request.url.path)
        try:
            body = RequestBody(request.content, route["model"] if route else None)
        except APIError:
            return None
        if body.stream:
            ensure_read_timeout(request)
        return cls(request, body, mode, has_default_timeout=has_sdks_default(request) and not body.stream)

    @classmethod
    def repeatable(cls, request: httpx2.Request, mode: Mode | None = None, *, stream: bool = False) -> Self:
        """A call that is always safe to send again as it is. Recovery is shown only whether the answer is a stream."""
        return cls(request, RequestBody(b'{"stream":true}' if stream else b"{}", "any"), mode, generates=False)

    def new_recovery(self, options: Options) -> Recovery:
        # With no shared retry budget, a batch that meets a rate limit gives up no sooner than with the official SDK.
        shared = SharedState(UpstreamHealth([self.request.url.host]), threads=options.threads)
        policy, betas = options.policy(self.mode, rewind=self.rewind), self.request.headers.get(BETA, "")
        return Recovery(self.body, policy, shared, options.clock(), betas=betas, signed=has_signed_body(self.request))

    def new_attempt(self, plan: AttemptPlan) -> ClientAttempt:
        return ClientAttempt(Meter(plan), partial(self._request_for, plan.body))

    def sends_pings(self, upstream: str) -> bool:
        return True

    def pricing(self, upstream: str, prices: Prices) -> UpstreamPricing:
        return UpstreamPricing(prices)

    def prepare_to_resume(self, options: Options) -> bool:
        """Add the headers that let a gateway resume the stream. Returns whether an idempotency key was among them.

        With that key, a request whose response was lost finds its stream again.
        """
        headers = self.request.headers
        if not (self.generates and self.body.stream) or _is_signed(self.request):
            return False
        if options.resumable is not None:
            headers.setdefault(RESUMABLE, str(options.resumable).lower())
        try:
            asked = resumable_in(headers)
        except ValueError:
            # The gateway will refuse the header, and say why.
            asked = None
        if asked:
            expect_pings(self.request, options)
        # A key's settings can make a stream resumable that did not ask to be.
        if adds_key := asked is not False and IDEMPOTENCY_KEY not in headers:
            headers[IDEMPOTENCY_KEY] = secrets.token_hex(16)
        return adds_key

    def _request_for(self, body: RequestBody) -> httpx2.Request:
        first, headers = self.request, self.request.headers.copy()
        for name in FRAMING if body is self.body else (*FRAMING, IDEMPOTENCY_KEY):
            headers.pop(name, None)
        if not _is_signed(first):
            if self.mode:
                headers[RECOVERY] = self.mode
            # A gateway must not send rewinds to a caller that cannot follow them, whatever header the caller set.
            headers.pop(REWIND, None)
            if self.rewind:
                headers[REWIND] = "true"
        content = first.content if body is self.body else body.data
        return httpx2.Request(first.method, first.url, headers=headers, content=content, extensions=first.extensions)
