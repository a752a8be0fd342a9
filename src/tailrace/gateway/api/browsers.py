"""Serves web pages what they need from the gateway: CORS headers and the JavaScript client."""

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.gateway.api.static import FILES, client_script
from tailrace.gateway.http.responses import serve_file
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.platforms.headers import HEADERS_FOR_CALLER, REQUEST_LIMIT_HEADERS
from tailrace.protocol.gateway_headers import REQUEST_ID, RESUMABLE
from tailrace.protocol.message.api_error import APIError

_ALLOW_ORIGIN = "Access-Control-Allow-Origin"
_EXPOSED = ", ".join([REQUEST_ID, RESUMABLE, *HEADERS_FOR_CALLER, *REQUEST_LIMIT_HEADERS])


def serve_browsers(app: web.Application, configuration: Current[Configuration]) -> None:
    def allowed_origin(request: web.Request) -> str | None:
        origin, origins = request.headers.get("Origin"), configuration.now.settings.allowed_origins
        return "*" if "*" in origins else origin if origin in origins else None

    @web.middleware
    async def answer_preflight(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method != "OPTIONS" or "Access-Control-Request-Method" not in request.headers:
            return await handler(request)
        if not allowed_origin(request):
            raise APIError.new(403, "That origin is not in this gateway's allowed_origins.")
        # The requested headers are echoed, because a wildcard would not cover Authorization.
        asked_for = request.headers.get("Access-Control-Request-Headers", "")
        allowed = {"Methods": "GET, POST", "Headers": asked_for if asked_for.isascii() else ""}
        headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
        return web.Response(status=204, headers=headers | {"Access-Control-Max-Age": "7200"})

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        if not configuration.now.settings.allowed_origins:
            return
        response.headers.add("Vary", "Origin")
        if origin := allowed_origin(request):
            response.headers.update({_ALLOW_ORIGIN: origin, "Access-Control-Expose-Headers": _EXPOSED})

    app.middlewares.append(answer_preflight)
    app.on_response_prepare.append(add_headers)
    serve_file(app, "/tailrace.js", client_script(), {_ALLOW_ORIGIN: "*"})
    serve_file(app, "/tailrace.d.ts", (FILES / "tailrace.d.ts").read_bytes(), {_ALLOW_ORIGIN: "*"})
