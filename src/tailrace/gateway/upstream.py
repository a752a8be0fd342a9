"""Calling the upstream. Whatever goes wrong on the way comes out as a Fault."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import aiohttp
from aiohttp.http import HttpProcessingError
from yarl import URL

from tailrace import __version__
from tailrace.gateway.faults import Fault
from tailrace.hosting import reason_for
from tailrace.ledger.record import Ending
from tailrace.platforms.anthropic import Upstream
from tailrace.protocol.api_error import APIError, reports_error
from tailrace.protocol.repairs import Repair
from tailrace.protocol.strict_json import object_in

_SECONDS_TO_CONNECT = 10
_READ_AHEAD = 64 * 1024
_MAX_ERROR_BODY = 1024 * 1024


@dataclass(frozen=True)
class Call:
    """A caller's request, reduced to what may go upstream."""

    method: str
    target: str
    """The path and query, still percent-encoded."""
    headers: list[tuple[str, str]]
    body: bytes | None


class UpstreamResponse:
    def __init__(self, upstream: Upstream, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = response.headers
        self.repairs: set[Repair] = set()
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            self.repairs.add(Repair.COMPRESSED)
        self._upstream = upstream
        self._content = response.content
        self._broken = False

    async def read_some(self) -> bytes:
        """The bytes that have come, or none at the end of the body."""
        if not self._broken:
            try:
                return await self._content.readany()
            except (aiohttp.ClientError, HttpProcessingError, OSError, RuntimeError):
                self._broken = True
                # aiohttp raises ahead of the bytes that it still holds, and they are part of the answer.
                self._content.set_exception(None)  # type: ignore[arg-type]
        if held := self._content.read_nowait():
            return held
        raise self.broke(Ending.CUT, "broke off in the middle of its response")

    async def read_document(self, limit: int) -> tuple[bytes, dict[str, Any]]:
        """The body of a successful call that is not a stream, and the JSON object in it."""
        body = await self._read_all(limit)
        fields = object_in(body)
        if fields is None:
            raise self.broke(Ending.MALFORMED, "answered with something that is not a whole JSON object")
        if reports_error(fields):
            self.repairs.add(Repair.ERROR_BODY)
            raise Fault(Ending.ERROR_EVENT, self.error_in(body))
        return body, fields

    async def raise_for_status(self) -> None:
        if self.status != 200:
            body = b""
            # The status is worth passing on even if its explanation is lost.
            with suppress(Fault):
                body = await self._read_all(_MAX_ERROR_BODY)
            raise Fault(Ending.HTTP_ERROR, self._upstream.error_for_caller(body, self.status, self.headers))

    def error_in(self, data: bytes) -> APIError:
        """The error that came under HTTP 200, as the caller may see it."""
        return self._upstream.error_for_caller(data, None, self.headers)

    def broke(self, ending: Ending, how: str) -> Fault:
        return _fault(self._upstream, ending, how)

    async def _read_all(self, limit: int) -> bytes:
        body = io.BytesIO()
        while chunk := await self.read_some():
            if body.tell() + len(chunk) > limit:
                raise self.broke(Ending.MALFORMED, f"answered with more than {limit:,} bytes")
            body.write(chunk)
        return body.getvalue()


class UpstreamClient:
    """The connections to one upstream, open while the `async with` block runs."""

    def __init__(self, upstream: Upstream) -> None:
        self.name = upstream.name
        self._upstream = upstream

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            # The watchdog times everything after the connect, and a healthy answer has no deadline.
            timeout=aiohttp.ClientTimeout(total=None, connect=_SECONDS_TO_CONNECT),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"user-agent": f"tailrace/{__version__}"},
            read_bufsize=_READ_AHEAD,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @asynccontextmanager
    async def open(self, call: Call) -> AsyncIterator[UpstreamResponse]:
        """Leaving the block before the body's end closes the connection, which stops the generation."""
        async with await self._send(call) as response:
            yield UpstreamResponse(self._upstream, response)

    async def _send(self, call: Call) -> aiohttp.ClientResponse:
        upstream, body = self._upstream, call.body
        try:
            return await self._session.request(
                call.method,
                URL(upstream.base_url + call.target, encoded=True),
                headers=upstream.request_headers(call.headers),
                # As a file, a large body is sent piece by piece and is not copied into the socket's buffer.
                data=io.BytesIO(body) if body and len(body) > 4 * _READ_AHEAD else body,
                allow_redirects=False,
            )
        except aiohttp.ClientConnectorError as error:
            raise _fault(upstream, Ending.UNREACHABLE, f"cannot be reached: {reason_for(error.os_error)}") from error
        except aiohttp.ConnectionTimeoutError as error:
            how = f"cannot be reached: no connection after {_SECONDS_TO_CONNECT} s"
            raise _fault(upstream, Ending.UNREACHABLE, how) from error
        except (aiohttp.ClientResponseError, HttpProcessingError) as error:
            raise _fault(upstream, Ending.MALFORMED, "answered with something that is not valid HTTP") from error
        except (aiohttp.ClientError, OSError) as error:
            raise _fault(upstream, Ending.CUT, "closed the connection without an answer") from error


def _fault(upstream: Upstream, ending: Ending, how: str) -> Fault:
    return Fault(ending, APIError.new(502, f'The upstream "{upstream.name}" {how}.'))
