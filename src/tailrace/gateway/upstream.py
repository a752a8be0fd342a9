"""Calling an upstream. Whatever goes wrong on the way comes out as a Fault."""

import io
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from tailrace import __version__
from tailrace.gateway.upstream_response import UpstreamResponse, fault_of, noticing_broken_framing
from tailrace.hosting import reason_for
from tailrace.platforms.anthropic import Upstream
from tailrace.protocol.request import RequestBody
from tailrace.recovery.fault import Ending

_SECONDS_TO_CONNECT = 10
_READ_AHEAD = 64 * 1024


@dataclass(frozen=True)
class Call:
    """What goes upstream of a caller's request, but for its body."""

    method: str
    target: str
    """The path and query, still percent-encoded."""
    headers: list[tuple[str, str]]


class UpstreamClient:
    """The connections to the upstreams, open while the `async with` block runs."""

    def __init__(self, upstreams: Iterable[Upstream]) -> None:
        self._upstreams = {upstream.name: upstream for upstream in upstreams}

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
    async def open(self, name: str, call: Call, body: RequestBody | None) -> AsyncIterator[UpstreamResponse]:
        """Leaving the block before the body's end closes the connection, which stops the generation."""
        upstream = self._upstreams[name]
        async with await self._send(upstream, call, body.data if body else None) as response:
            with noticing_broken_framing(response):
                yield UpstreamResponse(upstream, response)

    async def _send(self, upstream: Upstream, call: Call, body: bytes | None) -> aiohttp.ClientResponse:
        try:
            return await self.session.request(
                call.method,
                URL(upstream.base_url + call.target, encoded=True),
                headers=upstream.request_headers(call.headers),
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
