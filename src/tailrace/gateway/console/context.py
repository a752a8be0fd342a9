"""What the console's pages share: the gateway's services, rendering, links and the wording of errors."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar
from urllib.parse import urlencode

import jinja2
from aiohttp import web

from tailrace._version import __version__
from tailrace.billing.prices.price_list import Prices
from tailrace.gateway.accounts.limits.admission import Admission
from tailrace.gateway.accounts.roles import Permission
from tailrace.gateway.accounts.seats import Seat
from tailrace.gateway.accounts.secret import new_secret
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.console.access import (
    OPERATOR,
    run_as_actor,
)
from tailrace.gateway.console.formats import FILTERS
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.sign_on.service import CurrentSignOn
from tailrace.gateway.store.database import Store
from tailrace.gateway.upstream.state import UpstreamState
from tailrace.problems import BadInput, BadValue, Conflict, Forbidden, NotFound, Problem
from tailrace.text import one_line

FORM = web.RequestKey("form", dict[str, str])
CSRF = web.RequestKey("csrf", str)
"""The token that a form must send back, to prove that it came from the console."""
USER_ERRORS = BadInput, Forbidden, NotFound, Conflict
OWN_PAGE = "me"
"""The path of a person's own page. Their own requests are under it."""

_EXAMPLE_MODEL = "claude-sonnet-5-6"
_T = TypeVar("_T")
_LABELS = {"after": "page", "by": "group by", "end_user": "end user"}
_MAX_PROBLEM = 500

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("tailrace.gateway.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(FILTERS)


class Demo(Protocol):
    model: str

    def redeem(self, code: str) -> str | None:
        """Return the id of the admin token that the printed link signs in with. The link works once."""

    async def add_samples(self) -> None: ...

    def cut(self, upstream_request_id: str) -> bool:
        """Cut the simulator's reply. Return False if it had already ended."""


@dataclass(frozen=True)
class ConsoleContext:
    configuration: Current[Configuration]
    store: Store
    ledger: LedgerWriter
    admission: Admission
    upstream_state: Callable[[], Awaitable[UpstreamState]]
    demo: Demo | None
    sign_on: CurrentSignOn

    @property
    def settings(self) -> Settings:
        return self.configuration.now.settings

    @property
    def prices(self) -> Prices:
        return self.configuration.now.prices

    @property
    def is_public_over_https(self) -> bool:
        return str(self.settings.public_url).startswith("https:")

    @property
    def example_model(self) -> str:
        return self.demo.model if self.demo else _EXAMPLE_MODEL

    @property
    def seat_rules(self) -> SeatRules:
        return SeatRules.of_gateway(self.settings, self.prices)

    def example_model_for(self, seat: Seat) -> str:
        named = (name for name in seat.listed_models if "*" not in name)
        return next(filter(seat.may_use, (self.example_model, *named, *self.prices.models)), self.example_model)

    async def render(self, request: web.Request, template: str, status: int = 200, /, **values: Any) -> web.Response:
        operator = request.get(OPERATOR)
        values = {
            "link": lambda path="", **query: link(request, path, **query),
            "gateway_root": gateway_root(request),
            "operator": operator,
            "may": {permission.name.lower(): bool(operator and operator.may(permission)) for permission in Permission},
            "has_sign_on": self.sign_on.is_set_up,
            "own": is_own_page(request),
            "requests_path": requests_path(request),
            "csrf": request.get(CSRF, ""),
            "page_id": new_secret(""),
            "demo": self.demo is not None,
            "version": __version__,
            "problem": None,
            "notice": None,
            "warnings": (),
            "new_keys": {},
        } | values
        page = await asyncio.to_thread(lambda: _templates.get_template(f"{template}.html").render(values))
        return web.Response(
            body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
        )

    async def run_action(self, request: web.Request, action: Callable[[AdminTransaction], _T]) -> _T:
        return await run_as_actor(request, self.store, self.seat_rules, action)


def gateway_root(request: web.Request) -> str:
    """Every address in a page is relative, so a proxy may put the gateway under any path."""
    return "../" * (request.rel_url.raw_path.count("/") - 1) or "./"


def link(request: web.Request, path: str = "", **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{gateway_root(request)}console/{path}{'?' * bool(given)}{given}"


def is_own_page(request: web.Request) -> bool:
    return f"{request.path}/".startswith(f"/console/{OWN_PAGE}/")


def requests_path(request: web.Request) -> str:
    return f"{OWN_PAGE}/requests" if is_own_page(request) else "requests"


def see_other(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})


def filled_in(fields: Mapping[str, str]) -> dict[str, str]:
    """Drop the empty fields, which a form sends too."""
    return {name: value for name, value in fields.items() if value.strip()}


def in_words(problem: Problem, labels: Mapping[str, str] = _LABELS) -> str:
    words = str(problem)
    if isinstance(problem, BadValue):
        words = f"{labels.get(problem.field, problem.field)}: {problem.reason}"
    return one_line(words[:1].upper() + words[1:], _MAX_PROBLEM) + "." * (not words.endswith("?"))
