"""Reading a request's credentials and body."""

import asyncio
import hashlib
import io
from collections.abc import AsyncIterator, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tailrace.gateway.capacity.bodies import BodyRoom
from tailrace.gateway.capacity.parsing_process import LARGE_BODY
from tailrace.gateway.http.caller_connection import counted_connection_of
from tailrace.gateway.http.decompressor import ZLIB_ENCODINGS, DecompressionError, Decompressor
from tailrace.gateway.settings.schema import Settings
from tailrace.problems import BadInput
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.wire.sse import BOM
from tailrace.protocol.wire.strict_json import object_in

_SLICE = 256 * 1024
_LEAST_BYTES_PER_SECOND = 500


class Limit(NamedTuple):
    """The most bytes that a body may have, and the words that name this limit in a refusal."""

    size: int
    whose: str = "this gateway's"
    setting: str = " (max_body_size)"


SMALL_BODY = Limit(64 * 1024, "this route's", "")


def credentials_in(request: web.Request) -> Iterator[str]:
    yield from request.headers.getall("x-api-key", ())
    for value in request.headers.getall("authorization", ()):
        scheme, _, credential = value.partition(" ")
        yield credential if scheme.lower() == "bearer" else value


async def read_fields_of(request: web.Request, settings: Settings) -> dict[str, Any]:
    """Returns the JSON object in a small body. An empty body counts as an empty object."""
    body = (await read_small_body(request, settings)).removeprefix(BOM)
    if (fields := object_in(body.strip() or b"{}")) is None:
        raise BadInput("the request body must be a JSON object")
    return fields


def has_small_body(request: web.Request) -> bool:
    """Whether the request's headers show that the body takes little memory."""
    size = request.content_length
    return size is not None and size <= SMALL_BODY.size and _encoding_of(request) == "identity"


async def read_small_body(request: web.Request, settings: Settings) -> bytes:
    """For the routes that take a form or a few fields. The caller need not have a seat."""
    encoding, limit, data = _readable_encoding_of(request), _lower_of(SMALL_BODY, settings), bytearray()
    async for chunk in _chunks_of(request, settings, limit):
        data += chunk
        if connection := counted_connection_of(request):
            connection.note_unclaimed(len(chunk))
    if encoding == "identity":
        return bytes(data)
    _inflated_size(bytes(data), encoding, limit)
    return _decompress(bytes(data), encoding)


async def read_body(request: web.Request, settings: Settings, room: BodyRoom, limit: Limit | None = None) -> bytes:
    return await read_json(request, settings, room, _lower_of(limit, settings))


async def read_json(request: web.Request, settings: Settings, room: BodyRoom, limit: Limit) -> bytes:
    """Call `check_values` before you parse the result."""
    encoding, received = _readable_encoding_of(request), io.BytesIO()
    # A body that will not fit is refused before any of it is read.
    _check_size(announced := request.content_length or 0, limit)
    room.grow_to(announced)
    async for chunk in _chunks_of(request, settings, limit):
        if received.tell() + len(chunk) > announced:
            room.grow_to(received.tell() + len(chunk))
        received.write(chunk)
        if received.tell() > LARGE_BODY:
            await room.wait_for_turn()
    data = received.getvalue()
    if encoding != "identity":
        room.grow_to(len(data) + await asyncio.to_thread(_inflated_size, data, encoding, limit))
        data = await asyncio.to_thread(_decompress, data, encoding)
    return data


def upload_chunks_of(request: web.Request, settings: Settings) -> AsyncIterator[bytes]:
    """Returns the body as it arrives. What its headers rule out is refused at once."""
    limit = Limit(settings.max_upload_size, setting=" (max_upload_size)")
    _check_size(request.content_length or 0, limit)
    if _encoding_of(request) != "identity":
        raise APIError.new(415, "An upload must not have a Content-Encoding.")
    return _chunks_of(request, settings, limit)


async def discard_body(request: web.Request, settings: Settings) -> int:
    """Returns the size of the body as it was sent, without decompressing it."""
    size = 0
    async for chunk in _chunks_of(request, settings, Limit(settings.max_body_size)):
        size += len(chunk)
    return size


async def digest_body(request: web.Request, settings: Settings, limit: Limit | None = None) -> str:
    """Returns the SHA-256 of what `read_body` would give, without any byte order mark. The body is not kept."""
    limit, encoding = _lower_of(limit, settings), _readable_encoding_of(request)
    decompressor = None if encoding == "identity" else _LimitedDecompressor(encoding, limit)
    digest, start = hashlib.sha256(), bytearray()

    def add(received: bytes) -> None:
        for chunk in decompressor.feed(received) if decompressor else [received]:
            if (lacking := len(BOM) - len(start)) > 0:
                start.extend(chunk[:lacking])
                digest.update(start.removeprefix(BOM) if len(start) == len(BOM) else b"")
            digest.update(chunk[lacking:])

    async for received in _chunks_of(request, settings, limit):
        await asyncio.to_thread(add, received)
    if decompressor:
        decompressor.check_whole()
    return digest.hexdigest()


def _lower_of(limit: Limit | None, settings: Settings) -> Limit:
    return limit if limit and limit.size < settings.max_body_size else Limit(settings.max_body_size)


def _encoding_of(request: web.Request) -> str:
    return request.headers.get("content-encoding", "").lower() or "identity"


def _readable_encoding_of(request: web.Request) -> str:
    if (encoding := _encoding_of(request)) != "identity" and encoding not in ZLIB_ENCODINGS:
        raise APIError.new(415, "The request body must be plain, gzip or deflate.")
    return encoding


async def _chunks_of(request: web.Request, settings: Settings, limit: Limit) -> AsyncIterator[bytes]:
    _check_size(request.content_length or 0, limit)
    size, timeout, now = 0, settings.caller_timeout, asyncio.get_running_loop().time
    deadline = now() + timeout
    while not request.content.at_eof():
        chunk = await _read_some(request, deadline, timeout)
        _check_size(size := size + len(chunk), limit)
        # Each byte moves the deadline a little, so an upload that only trickles times out too.
        deadline = min(deadline + len(chunk) / _LEAST_BYTES_PER_SECOND, now() + timeout)
        yield chunk


async def _read_some(request: web.Request, deadline: float, seconds: float) -> bytes:
    try:
        # Most bodies have come with their headers, and need no timer.
        async with nullcontext() if request.content.is_eof() else asyncio.timeout_at(deadline):
            # `readany` copies all that has come into one piece, which pays only if HTTP chunks may be tiny.
            return (await request.content.readchunk())[0] if request.content_length else await request.content.readany()
    except TimeoutError:
        how = f"stopped, or fell {seconds:g} s behind {_LEAST_BYTES_PER_SECOND} bytes a second"
        raise APIError.new(408, f"The request body {how} (caller_timeout).") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        raise APIError.new(400, "The request body is cut, or is not valid HTTP.") from error


class _LimitedDecompressor:
    """It refuses a body as soon as the output is over the limit."""

    def __init__(self, encoding: str, limit: Limit) -> None:
        self._decompressor, self._limit, self._size = Decompressor(encoding, _SLICE), limit, 0
        self._complaint = f"The request body is not one whole {encoding} stream, as its Content-Encoding says."

    def feed(self, data: bytes) -> Iterator[bytes]:
        try:
            for output in self._decompressor.feed(data):
                self._size += len(output)
                _check_size(self._size, self._limit)
                yield output
        except DecompressionError:
            raise APIError.new(400, self._complaint) from None

    def check_whole(self) -> None:
        if not self._decompressor.finished or self._decompressor.surplus:
            raise APIError.new(400, self._complaint)


def _inflated_size(data: bytes, encoding: str, limit: Limit) -> int:
    """This first pass keeps no output, so that a body which is refused takes no memory."""
    first_pass = _LimitedDecompressor(encoding, limit)
    size = sum(map(len, first_pass.feed(data)))
    first_pass.check_whole()
    return size


def _decompress(data: bytes, encoding: str) -> bytes:
    body = io.BytesIO()
    body.writelines(Decompressor(encoding, _SLICE).feed(data))
    return body.getvalue()


def _check_size(size: int, limit: Limit) -> None:
    if size > limit.size:
        raise APIError.new(413, f"The request body is over {limit.whose} limit of {limit.size:,} bytes{limit.setting}.")
