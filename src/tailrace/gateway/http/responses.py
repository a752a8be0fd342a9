"""The headers and bodies of what the gateway sends."""

from collections.abc import Mapping

import msgspec
from aiohttp import web

from tailrace.gateway.capacity.shares import SECONDS_TO_RETRY, OverCapacity
from tailrace.problems import BadInput, Conflict, Forbidden, NotFound, Problem
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.wire.strict_json import dumps
from tailrace.recovery.fault import WORTH_RETRYING

JSON_HEADERS = {"Content-Type": "application/json", "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_STATUSES = {BadInput: 400, Forbidden: 403, NotFound: 404, Conflict: 409}
_CONTENT_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml", "ts": "text/plain"}
_FILE_HEADERS = {"Cache-Control": "max-age=300", "X-Content-Type-Options": "nosniff"}


def json_response(body: bytes, headers: Mapping[str, str] = {}, status: int = 200) -> web.Response:
    return web.Response(status=status, body=body, headers={**headers, **JSON_HEADERS})


def encoded_response(value: object, status: int = 200) -> web.Response:
    return json_response(dumps(msgspec.to_builtins(value)), status=status)


def error_response(error: APIError, headers: Mapping[str, str] = {}) -> web.Response:
    if isinstance(error, OverCapacity):
        headers = {**headers, "retry-after": str(SECONDS_TO_RETRY), **WORTH_RETRYING}
    return json_response(error.body, headers, error.status)


def status_of(problem: Problem) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(problem, kind)), 503)


def serve_file(app: web.Application, path: str, body: bytes, headers: Mapping[str, str] = {}) -> None:
    """Serve a script, style sheet or image from memory."""
    content_type = _CONTENT_TYPES[path.rpartition(".")[2]]

    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers={**headers, **_FILE_HEADERS})

    app.router.add_get(path, send)
