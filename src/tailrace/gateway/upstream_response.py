"""Reading an upstream's response. Whatever is wrong with it comes out as a Fault."""

import asyncio
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError

from tailrace.platforms.anthropic import OperatorFault, Upstream
from tailrace.protocol.api_error import APIError
from tailrace.protocol.document import MAX_ERROR_BODY, read_object, too_large
from tailrace.protocol.errors import StreamError
from tailrace.protocol.repairs import Repair
from tailrace.recovery.fault import FUTILE, Ending, Fault, fault_for

_SECONDS_FOR_ERROR_BODY = 2


def fault_of(upstream: Upstream, ending: Ending, how: str, headers: Mapping[str, str] = {}) -> Fault:
    return Fault(ending, APIError.new(502, f"{_named(upstream)} {how}."), headers)


def _named(upstream: Upstream) -> str:
    return f'The upstream "{upstream.name}"'


class UpstreamResponse:
    def __init__(self, upstream: Upstream, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = {name.lower(): value for name, value in response.headers.items()}
        self.repairs: set[Repair] = set()
        if self.headers.get("content-encoding", "identity").lower() != "identity":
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
        try:
            return body, read_object(body)
        except StreamError as error:
            if isinstance(error, APIError):
                self.repairs.add(Repair.ERROR_BODY)
            raise self.explain(error) from error

    async def raise_for_status(self) -> None:
        if self.status != 200:
            body = b""
            # The status is worth passing on even if its explanation is lost.
            with suppress(Fault, TimeoutError):
                async with asyncio.timeout(_SECONDS_FOR_ERROR_BODY):
                    body = await self._read_all(MAX_ERROR_BODY)
            raise self._reported(Ending.HTTP_ERROR, body, self.status)

    def explain(self, error: StreamError) -> Fault:
        if isinstance(error, APIError):
            return self._reported(Ending.ERROR_EVENT, error.body, None)
        return fault_for(error, _named(self._upstream), self.headers)

    def broke(self, ending: Ending, how: str) -> Fault:
        return fault_of(self._upstream, ending, how, self.headers)

    def _reported(self, ending: Ending, body: bytes, status: int | None) -> Fault:
        error = self._upstream.error_for_caller(body, status, self.headers)
        return Fault(ending, error, self.headers | FUTILE if isinstance(error, OperatorFault) else self.headers)

    async def _read_all(self, limit: int) -> bytes:
        body = io.BytesIO()
        while chunk := await self.read_some():
            if body.tell() + len(chunk) > limit:
                raise self.explain(too_large(limit))
            body.write(chunk)
        return body.getvalue()


@contextmanager
def noticing_broken_framing(response: aiohttp.ClientResponse) -> Iterator[None]:
    """On a chunk that it cannot parse, aiohttp closes the connection but leaves the body's reader waiting."""
    protocol = response.connection.protocol if response.connection else None
    closed = None if protocol is None else protocol.closed
    if closed is None:
        yield
        return

    def wake_reader(_: object) -> None:
        if not response.content.is_eof():
            response.content.set_exception(aiohttp.ClientPayloadError())

    # The future outlives this response, and asyncio would log an error in it that nobody had looked at.
    closed.remove_done_callback(_look_at)
    closed.add_done_callback(_look_at)
    closed.add_done_callback(wake_reader)
    try:
        yield
    finally:
        closed.remove_done_callback(wake_reader)


def _look_at(closed: asyncio.Future[None]) -> None:
    if not closed.cancelled():
        closed.exception()
