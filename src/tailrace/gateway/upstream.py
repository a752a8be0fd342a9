"""Calling an upstream. Whatever goes wrong on the way comes out as a Fault."""

import asyncio
import io
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Self

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from tailrace import __version__
from tailrace.credentials.access import Access
from tailrace.credentials.lease import SECONDS_TO_FETCH, CredentialsError, Lease, lease_in
from tailrace.gateway.upstream_response import UpstreamResponse, fault_of, noticing_broken_framing
from tailrace.hosting import reason_for
from tailrace.metering.meter import Meter
from tailrace.platforms.betas import Dropped
from tailrace.platforms.call import Call
from tailrace.platforms.choice import able_among
from tailrace.platforms.discretion import misconfigured
from tailrace.platforms.upstream import Prepared, Upstream
from tailrace.protocol.api_error import APIError
from tailrace.protocol.request import RequestBody
from tailrace.recovery.fault import FUTILE, Ending, Fault
from tailrace.recovery.question import Question
from tailrace.text import one_line

_SECONDS_TO_CONNECT = 10
_READ_AHEAD = 64 * 1024
_MOST_REPORTED_DROPS = 100

_log = logging.getLogger("tailrace.gateway")


class UpstreamClient:
    """The connections to the upstreams, open while the `async with` block runs."""

    def __init__(self, upstreams: Iterable[Access]) -> None:
        self._access = {access.upstream.name: access for access in upstreams}
        self._reported_drops: set[tuple[str, str]] = set()

    def able(self, call: Call, body: RequestBody | None, pinned: Sequence[str] | None) -> list[str]:
        """The names of those that can take the request, in order. Raises an APIError if there is none."""
        upstreams = [access.upstream for access in self._access.values()]
        if pinned:
            upstreams = [one for name in pinned for one in upstreams if one.name.casefold() == name.casefold()]
        if not upstreams:
            raise APIError.new(
                503, "This seat is pinned to upstreams that the gateway does not have. Ask its operator."
            )
        stateful = body is not None and Question(body).must_keep_to_one_of(upstreams)
        return able_among(upstreams, call, body, stateful=stateful)

    def sends_pings(self, name: str) -> bool:
        return self._access[name].upstream.route.sends_pings

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            # The watchdog times everything after the connect, and a healthy answer has no deadline.
            timeout=aiohttp.ClientTimeout(total=None, connect=_SECONDS_TO_CONNECT),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"user-agent": f"tailrace/{__version__}"},
            read_bufsize=_READ_AHEAD,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    @asynccontextmanager
    async def open(
        self, name: str, call: Call, body: RequestBody | None, meter: Meter | None = None
    ) -> AsyncIterator[UpstreamResponse]:
        """Leaving the block before the body's end closes the connection, which stops the generation."""
        access = self._access[name]
        if meter:
            meter.sent = False
        lease, prepared = await _lease_for(access), access.upstream.prepare(call, body)
        if meter:
            meter.sent, meter.dropped = True, prepared.dropped
        self._report_drops(name, prepared.dropped)
        async with await self._send(access.upstream, prepared, lease) as response:
            with noticing_broken_framing(response):
                yield UpstreamResponse(access, lease, call, response)

    def _report_drops(self, name: str, dropped: Dropped) -> None:
        for beta in dropped.betas[:_MOST_REPORTED_DROPS]:
            if (name, beta) not in self._reported_drops and len(self._reported_drops) < _MOST_REPORTED_DROPS:
                self._reported_drops.add((name, beta))
                _log.warning("%s", one_line(f'The beta {beta} is left out of requests to "{name}" (drop_betas).', 400))

    async def _send(self, upstream: Upstream, prepared: Prepared, lease: Lease) -> aiohttp.ClientResponse:
        body = prepared.body
        try:
            return await self.session.request(
                prepared.method,
                URL(prepared.url, encoded=True),
                headers=[*prepared.headers, *lease.authorise(prepared)],
                # As a file, a large body is sent piece by piece and is not copied into the socket's buffer.
                data=io.BytesIO(body) if body and len(body) > 4 * _READ_AHEAD else body,
                allow_redirects=False,
            )
        except aiohttp.ClientConnectorError as error:
            raise fault_of(upstream, Ending.UNREACHABLE, f"cannot be reached: {reason_for(error.os_error)}") from error
        except aiohttp.ConnectionTimeoutError as error:
            how = f"cannot be reached: no connection after {_SECONDS_TO_CONNECT} s"
            raise fault_of(upstream, Ending.UNREACHABLE, how) from error
        except (aiohttp.ClientResponseError, HttpProcessingError) as error:
            raise fault_of(upstream, Ending.MALFORMED, "answered with something that is not valid HTTP") from error
        except (aiohttp.ClientError, OSError) as error:
            raise fault_of(upstream, Ending.CUT, "closed the connection without an answer") from error


async def _lease_for(access: Access) -> Lease:
    if not (future := access.leases.current()).done():
        # Whatever became of it is in the future.
        with suppress(Exception):
            await asyncio.wait_for(asyncio.wrap_future(future), SECONDS_TO_FETCH)
    try:
        return lease_in(future)
    except CredentialsError as error:
        fault = Fault(Ending.UNREACHABLE, misconfigured(access.upstream, "has no credentials", "the log"), FUTILE)
        fault.withheld = error
        raise fault from None
