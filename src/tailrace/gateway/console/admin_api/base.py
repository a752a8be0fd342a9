"""What all of the admin routes share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa
from aiohttp import web
from aiohttp.typedefs import Handler

from tailrace.gateway.accounts.limits.admission import Admission
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.console.access import ADMIN_PATH, run_as_actor
from tailrace.gateway.http.queries import query_of
from tailrace.gateway.http.requests import read_fields_of
from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.problems import BadInput

Route = tuple[str, str, Handler]

_T = TypeVar("_T")
_WARNINGS = web.RequestKey("warnings", list[str])


class AdminRoutes(ABC):
    def __init__(
        self, configuration: Current[Configuration], store: Store, admission: Admission, ledger: LedgerWriter
    ) -> None:
        self._configuration, self._store, self._admission, self._ledger = configuration, store, admission, ledger

    @property
    def _settings(self) -> Settings:
        return self._configuration.now.settings

    def table(self) -> list[web.RouteDef]:
        return [web.route(method, ADMIN_PATH + path, handler) for method, path, handler in self._routes()]

    @abstractmethod
    def _routes(self) -> list[Route]: ...

    async def _report(self, read: Callable[[sa.Connection], object]) -> web.Response:
        return encoded_response(await self._store.report(read))

    async def _run(self, request: web.Request, action: Callable[[AdminTransaction, Given], _T], *parameters: str) -> _T:
        given = await read_fields_of(request, self._settings)
        query_of(request, *parameters)
        rules = SeatRules.of_gateway(self._settings, self._configuration.now.prices)
        result, request[_WARNINGS] = await run_as_actor(
            request, self._store, rules, lambda transaction: (action(transaction, given), transaction.warnings)
        )
        return result

    async def _run_on(self, request: web.Request, action: Callable[[AdminTransaction, str, Given], _T]) -> _T:
        """Run an action on the seat, key or token that the path names."""
        return await self._run(request, lambda transaction, given: action(transaction, request.match_info["id"], given))

    async def _run_without_fields(
        self, request: web.Request, action: Callable[[AdminTransaction, str], _T], *parameters: str
    ) -> _T:
        def without_fields(transaction: AdminTransaction, given: Given) -> _T:
            if given:
                raise BadInput("this route takes no fields")
            return action(transaction, request.match_info["id"])

        return await self._run(request, without_fields, *parameters)


def with_warnings(request: web.Request, body: dict[str, Any], status: int = 200) -> web.Response:
    warnings = request.get(_WARNINGS)
    return encoded_response(body | {"warnings": warnings} if warnings else body, status)
