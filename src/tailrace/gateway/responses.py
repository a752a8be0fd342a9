"""The headers and bodies of what the gateway sends."""

from collections.abc import Mapping

from aiohttp import web

from tailrace.platforms.anthropic import OperatorFault
from tailrace.protocol.api_error import APIError

REQUEST_ID = "tailrace-request-id"

STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}
JSON_HEADERS = {"Content-Type": "application/json", "Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def error_headers(error: APIError) -> dict[str, str]:
    return JSON_HEADERS | ({"x-should-retry": "false"} if isinstance(error, OperatorFault) else {})


def json_response(body: bytes, headers: Mapping[str, str] = {}) -> web.Response:
    return web.Response(body=body, headers={**headers, **JSON_HEADERS})


def error_response(error: APIError, headers: Mapping[str, str] = {}) -> web.Response:
    return web.Response(status=error.status, body=error.body, headers={**headers, **error_headers(error)})
