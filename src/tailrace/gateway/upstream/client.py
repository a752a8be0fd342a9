"""Calling an upstream. Whatever goes wrong on the way comes out as a Fault."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import suppress
from copy import copy
from typing import Self
from weakref import WeakSet

from tailrace.billing.metering.meter import Meter
from tailrace.credentials.access import Access
from tailrace.credentials.cache import SECONDS_TO_FETCH, CredentialsError, Headers
from tailrace.credentials.upstream_attempt import UpstreamAttempt
from tailrace.credentials.upstream_set import UpstreamSet
from tailrace.gateway.capacity.parsing_process import LARGE_BODY
from tailrace.gateway.upstream.connection import UpstreamConnection
from tailrace.gateway.upstream.connector import forget_authorities
from tailrace.gateway.upstream.errors import (
    ConnectFailed,
    ConnectionLost,
    InvalidHTTP,
    OutOfDescriptors,
    StaleConnection,
)
from tailrace.gateway.upstream.link import UpstreamLink, renewed
from tailrace.gateway.upstream.rate_limits import RateLimits
from tailrace.gateway.upstream.response import UpstreamResponse, fault_of
from tailrace.platforms.betas import Dropped
from tailrace.platforms.call import MESSAGES, Call
from tailrace.platforms.redaction import misconfigured
from tailrace.platforms.upstream import PreparedRequest, Upstream
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.body import RequestBody
from tailrace.protocol.request.named_models import fallback_models
from tailrace.recovery.fallbacks import Fallback
from tailrace.recovery.fault import DO_NOT_RETRY, Ending, Fault
from tailrace.recovery.machine import Recovery
from tailrace.text import one_line

_MOST_REPORTED_DROPS = 100
_OUT_OF_DESCRIPTORS = (
    "The gateway is out of file descriptors, so it cannot call its upstream. Raise its limit (ulimit -n)."
)

_log = logging.getLogger("tailrace.gateway")


class UpstreamClient(UpstreamSet):
    """The gateway's upstreams, with connections that stay open while its `async with` block runs."""

    def able(self, call: Call, body: RequestBody | None, pinned: Sequence[str] | None = None) -> list[str]:
        return super().able(call, body, self._known_among(pinned))

    def allowed(self, pinned: Sequence[str] | None) -> list[Upstream]:
        return [self.access[name].upstream for name in self._known_among(pinned) or self.access]

    def _known_among(self, pinned: Sequence[str] | None) -> list[str]:
        known = [name for pin in pinned or () for name in self.access if name.casefold() == pin.casefold()]
        if pinned and not known:
            raise APIError.new(
                503, "This seat is pinned to upstreams that the gateway does not have. Ask its operator."
            )
        return known

    def able_without_thread(self, call: Call, body: RequestBody, pinned: Sequence[str] | None) -> list[str]:
        try:
            return self.able(call, body.changed({"thread": b"null"}), pinned)
        except APIError:
            return []

    def fallbacks(
        self, call: Call, body: RequestBody, pinned: Sequence[str] | None, models: Sequence[str]
    ) -> Iterator[Fallback]:
        """Yield the request for each of these models that some upstream can take."""
        for model in models:
            # A request may not be its own fallback.
            if model not in fallback_models(body):
                other = body.with_model(model)
                with suppress(APIError):
                    yield Fallback(other, self.able(call, other, pinned))

    async def __aenter__(self) -> Self:
        self._links = {name: UpstreamLink(access) for name, access in self.access.items()}
        self._every_link = WeakSet(self._links.values())
        self.rate_limits = RateLimits()
        self._reported_drops: set[tuple[str, str]] = set()
        return self

    async def __aexit__(self, *_: object) -> None:
        for link in self._every_link:
            link.pool.close_idle()

    def reloaded(self, upstreams: Sequence[Access], rest_time: float, retries_per_minute: int) -> Self:
        """Return the client for new requests. This one keeps serving the running ones, and they share all else."""
        forget_authorities()
        client = copy(self)
        client.replace_upstreams(upstreams, rest_time, retries_per_minute)
        client._links = {name: renewed(self._links.get(name), access) for name, access in client.access.items()}
        self._every_link.update(client._links.values())
        return client

    async def open(
        self,
        name: str,
        call: Call,
        body: RequestBody | None,
        meter: Meter | None = None,
        recovery: Recovery | None = None,
        upload: AsyncIterator[bytes] | None = None,
    ) -> UpstreamResponse:
        """Send a request, and return its response once the headers have come. Use that in a `with` block.

        `upload` takes the place of `body`. It must be framed as the call's headers say.
        """
        attempt = UpstreamAttempt(self._links[name].authorised(self.access[name]), call, meter)
        prepared, authorisation = await _prepare(attempt, body)
        self._report_drops(name, prepared.dropped)
        response = UpstreamResponse(attempt, await self._send(attempt, prepared, authorisation, recovery, upload))
        # Counting tokens has limits of its own.
        if body and call.path == MESSAGES:
            self.rate_limits.note(name, body.model, response.status, response.headers)
        return response

    def _report_drops(self, name: str, dropped: Dropped) -> None:
        for beta in dropped.betas[:_MOST_REPORTED_DROPS]:
            if (name, beta) not in self._reported_drops and len(self._reported_drops) < _MOST_REPORTED_DROPS:
                self._reported_drops.add((name, beta))
                _log.warning("%s", one_line(f'The beta {beta} is left out of requests to "{name}" (drop_betas).', 400))

    async def _send(
        self,
        attempt: UpstreamAttempt,
        prepared: PreparedRequest,
        authorisation: Headers,
        recovery: Recovery | None,
        upload: AsyncIterator[bytes] | None,
    ) -> UpstreamConnection:
        upstream, pool = attempt.upstream, self._links[attempt.upstream.name].pool
        try:
            try:
                return await pool.send(prepared, authorisation, upload)
            except StaleConnection:
                if recovery and not recovery.may_resend_on_dead_connection:
                    raise
            return await pool.send(prepared, authorisation)
        except OutOfDescriptors as error:
            attempt.note_unsent()
            # The upstream is not to blame, so this ending does not count against it.
            raise Fault(Ending.INTERRUPTED, APIError.new(503, _OUT_OF_DESCRIPTORS)) from error
        except ConnectFailed as error:
            headers = DO_NOT_RETRY if error.would_recur else {}
            raise fault_of(upstream, Ending.UNREACHABLE, f"cannot be reached: {error}", headers) from error
        except InvalidHTTP as error:
            raise fault_of(upstream, Ending.MALFORMED, "answered with something that is not valid HTTP") from error
        except ConnectionLost as error:
            raise fault_of(upstream, Ending.CUT, "closed the connection without an answer") from error


async def _prepare(attempt: UpstreamAttempt, body: RequestBody | None) -> tuple[PreparedRequest, Headers]:
    if not attempt.credential.done():
        # `prepare` reports a fetch that has failed or timed out.
        with suppress(Exception):
            await asyncio.wait_for(asyncio.wrap_future(attempt.credential), SECONDS_TO_FETCH)
    try:
        # A cloud's format copies the body, and its signature hashes it.
        if body and len(body.data) > LARGE_BODY:
            return await asyncio.to_thread(attempt.prepare, body)
        return attempt.prepare(body)
    except CredentialsError as error:
        fault = Fault(
            Ending.UNREACHABLE, misconfigured(attempt.upstream, "has no credentials", "the log"), DO_NOT_RETRY
        )
        fault.withheld = error
        raise fault from None
