"""Reading a caller's request: its credentials, its body, and what of it goes upstream."""

import asyncio
import io
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tailrace.accounts.keys import Key
from tailrace.gateway.upstream import Call
from tailrace.platforms.anthropic import forwarded_headers
from tailrace.protocol.additions import IDEMPOTENCY_KEY, RECOVERY, resumable_in
from tailrace.protocol.api_error import APIError
from tailrace.recovery.policy import Mode, Policy
from tailrace.settings.schema import Settings

_WINDOW_BITS = {"gzip": 31, "x-gzip": 31, "deflate": 15}
_MAX_IDEMPOTENCY_KEY = 255


class Limit(NamedTuple):
    size: int
    whose: str = "this gateway's"


def credentials_in(request: web.Request) -> Iterator[str]:
    yield from request.headers.getall("x-api-key", ())
    for value in request.headers.getall("authorization", ()):
        scheme, _, credential = value.partition(" ")
        yield credential if scheme.lower() == "bearer" else value


def policy_for(request: web.Request, key: Key, settings: Settings) -> Policy:
    named = request.headers.get(RECOVERY)
    try:
        asked_for = Mode.read(named) if named else None
    except ValueError as error:
        raise APIError.new(400, f"{RECOVERY}: {error}") from None
    return settings.policy(key.rules.mode(asked_for, settings.recovery))


def asks_for_resumable(request: web.Request) -> bool | None:
    try:
        return resumable_in(request.headers)
    except ValueError as error:
        raise APIError.new(400, str(error)) from None


def idempotency_key_in(request: web.Request) -> str | None:
    key = request.headers.get(IDEMPOTENCY_KEY, "").strip()
    if len(key) > _MAX_IDEMPOTENCY_KEY:
        raise APIError.new(400, f"{IDEMPOTENCY_KEY}: expected at most {_MAX_IDEMPOTENCY_KEY} characters")
    return key or None


def call_for(request: web.Request) -> Call:
    query = request.rel_url.raw_query_string
    if not (query.isascii() and query.isprintable()):
        raise APIError.new(400, "The query holds a character that is not percent-encoded.")
    # The decoded path is the one that matched a route, and no route has a character that needs encoding.
    target = f"{request.path}?{query}" if query else request.path
    return Call(request.method, target, forwarded_headers(request.headers.items()))


async def read_body(request: web.Request, settings: Settings, limit: Limit | None = None) -> bytes:
    limit = limit if limit and limit.size < settings.max_body_size else Limit(settings.max_body_size)
    encoding = request.headers.get("content-encoding", "").lower() or "identity"
    if encoding != "identity" and encoding not in _WINDOW_BITS:
        raise APIError.new(415, "The request body must be plain, gzip or deflate.")
    _check_size(request.content_length or 0, limit)
    received = io.BytesIO()
    while not request.content.at_eof():
        received.write(await _read_some(request, settings.caller_timeout))
        _check_size(received.tell(), limit)
    data = received.getvalue()
    return data if encoding == "identity" else await asyncio.to_thread(_inflate, data, encoding, limit)


async def _read_some(request: web.Request, seconds: float) -> bytes:
    try:
        async with asyncio.timeout(seconds):
            return await request.content.readany()
    except TimeoutError:
        raise APIError.new(408, f"No more of the request body came for {seconds:g} s (caller_timeout).") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError) as error:
        raise APIError.new(400, "The request body is cut, or is not valid HTTP.") from error


def _inflate(data: bytes, encoding: str, limit: Limit) -> bytes:
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    refusal = APIError.new(400, f"The request body is not one whole {encoding} stream, as its Content-Encoding says.")
    try:
        inflated = inflater.decompress(data, limit.size + 1)
    except zlib.error as error:
        raise refusal from error
    _check_size(len(inflated), limit)
    if not inflater.eof or inflater.unused_data:
        raise refusal
    return inflated


def _check_size(size: int, limit: Limit) -> None:
    if size > limit.size:
        raise APIError.new(
            413, f"The request body is over {limit.whose} limit of {limit.size:,} bytes (max_body_size)."
        )
