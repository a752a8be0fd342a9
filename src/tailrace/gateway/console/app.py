"""The console as an application of its own: its routes, its static files and its security headers."""

from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.gateway.console.context import ConsoleContext, in_words
from tailrace.gateway.console.pages.audit import Audit
from tailrace.gateway.console.pages.explain import Explain
from tailrace.gateway.console.pages.login import Login
from tailrace.gateway.console.pages.overview import Overview
from tailrace.gateway.console.pages.own_seat import OwnSeat
from tailrace.gateway.console.pages.people import People
from tailrace.gateway.console.pages.playground import Playground
from tailrace.gateway.console.pages.requests import Requests
from tailrace.gateway.console.pages.seats import Seats
from tailrace.gateway.console.pages.sign_on import SignOnPages
from tailrace.gateway.console.pages.teams import Teams
from tailrace.gateway.console.pages.usage import Usage
from tailrace.gateway.console.sign_in import SignIn
from tailrace.gateway.http.responses import serve_file, status_of
from tailrace.problems import Problem
from tailrace.protocol.message.api_error import APIError

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def console_app(context: ConsoleContext) -> web.Application:
    @web.middleware
    async def show_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except (APIError, Problem, web.HTTPClientError) as raised:
            if "application/json" in request.headers.get("accept", ""):
                raise
            status, message = _explained(raised)
            return await context.render(request, "error", status, message=message)

    sign_in = SignIn(context)
    app = web.Application(middlewares=[show_errors, sign_in.guard])
    for part in (sign_in, Overview(context), Seats(context), Teams(context), Requests(context), Playground(context)):
        app.add_routes(part.table())
    app.add_routes([*Audit(context).table(), *People(context).table()])
    app.add_routes([*Usage(context).table(), *Explain(context).table()])
    app.add_routes([*SignOnPages(context, sign_in).table(), *Login(context).table(), *OwnSeat(context).table()])
    for file in (files("tailrace.gateway.console") / "static").iterdir():
        serve_file(app, f"/static/{file.name}", file.read_bytes())
    app.on_response_prepare.append(_add_headers)
    return app


def _explained(raised: APIError | Problem | web.HTTPClientError) -> tuple[int, str]:
    match raised:
        case APIError():
            return raised.status, raised.message
        case Problem():
            return status_of(raised), in_words(raised)
    return raised.status, "There is no such page."


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
