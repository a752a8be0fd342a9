"""The table of the routes that callers use, and the handlers that are too short for a file of their own."""

from aiohttp import web

from tailrace.gateway.accounts.limits.refusals import refusal_if_suspended
from tailrace.gateway.accounts.limits.spending import describe
from tailrace.gateway.admin.reports import USAGE_FIELDS, read_usage_query, usage_report
from tailrace.gateway.api.error_envelope import retry_on_another_node
from tailrace.gateway.api.messages import create_message
from tailrace.gateway.api.passthrough import forward_unbilled
from tailrace.gateway.api.probe import Probes
from tailrace.gateway.api.resources.files import file_routes
from tailrace.gateway.api.resources.skills import skill_routes
from tailrace.gateway.api.stream_routes import StreamRoutes
from tailrace.gateway.http.queries import paged_query_of
from tailrace.gateway.http.requests import credentials_in
from tailrace.gateway.http.responses import encoded_response, error_response
from tailrace.gateway.relay.services import Services
from tailrace.gateway.settings.current import Current
from tailrace.gateway.store.scope import Scope
from tailrace.platforms.call import COUNT_TOKENS, MESSAGES, MODELS
from tailrace.protocol.gateway_headers import STREAM_ID, USAGE_PATH
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.probe import PROBE, PROBE_PATH
from tailrace.protocol.request.attribution import as_end_user

_OWN_USAGE_FIELDS = [name for name in USAGE_FIELDS if name not in ("seat", "team")]


class Routes:
    def __init__(self, services: Current[Services]) -> None:
        self._services, self._authenticator, self._admission = (
            services,
            services.now.authenticator,
            services.now.admission,
        )
        self._relays, self._ledger, self._store = services.now.relays, services.now.ledger, services.now.store
        self._probes = Probes(services)

    def table(self) -> list[web.RouteDef]:
        return [
            web.post(MESSAGES, self._messages),
            web.post(COUNT_TOKENS, self._unbilled),
            web.get(MODELS, self._unbilled, allow_head=False),
            web.get("/v1/models/{id:[A-Za-z0-9][A-Za-z0-9._:@-]*}", self._unbilled, allow_head=False),
            web.get(f"/tailrace/v1/requests/{{id:{STREAM_ID}}}", self._record),
            web.get(USAGE_PATH, self._usage),
            web.get(PROBE_PATH, self._probes.answer, allow_head=False),
            web.get("/healthz", self._health),
            *file_routes(self._services),
            *skill_routes(self._services),
            *StreamRoutes(self._services).table(),
        ]

    async def _messages(self, request: web.Request) -> web.StreamResponse:
        if PROBE in request.headers:
            return await self._probes.answer(request)
        if self._relays.draining:
            return retry_on_another_node()
        with self._relays.delaying_drain():
            return await create_message(request, self._services.now)

    async def _unbilled(self, request: web.Request) -> web.Response:
        if self._relays.draining:
            return retry_on_another_node()
        principal = await self._authenticator.check_key(credentials_in(request))
        if refusal := refusal_if_suspended(principal.spending):
            return error_response(refusal.error, refusal.headers)
        return await forward_unbilled(request, principal, self._services.now)

    async def _record(self, request: web.Request) -> web.Response:
        principal, request_id = await self._authenticator.check_key(credentials_in(request)), request.match_info["id"]
        await self._relays.wait_for_abandoned([request_id])
        if not (record := await self._ledger.find(request_id, Scope(seat_id=principal.key.seat_id))):
            raise APIError.new(404, "This seat has no request with that id.")
        return encoded_response(record)

    async def _usage(self, request: web.Request) -> web.Response:
        principal = await self._authenticator.check_key(credentials_in(request))
        account = self._admission.accounts.of_seat(principal.spending)
        await self._relays.wait_for_abandoned(account.holds)
        page, query = paged_query_of(request, *_OWN_USAGE_FIELDS)
        asked, fixed = as_end_user(query.get("end_user", "")), principal.attribution.end_user
        # A key that fixes an end user may be in that end user's own hands.
        if fixed and asked not in (None, fixed):
            raise APIError.new(403, "This key may read only the usage of its own end user.")
        budgets = await self._admission.budgets_of(principal.spending, fixed or asked)
        spending = account.spending_in_all
        state, scope = describe(spending, account.load()), Scope(seat_id=spending.seat.id)
        period = {} if {"since", "until"} & {*query} else {"since": spending.period_start}
        given = {**period, **query, **({"end_user": fixed} if fixed else {})}
        report = await self._store.report(
            lambda connection: usage_report(connection, read_usage_query(connection, given, scope), page)
        )
        return encoded_response({"seat": spending.seat.name, **state, "budgets": budgets, **report})

    async def _health(self, _: web.Request) -> web.Response:
        return encoded_response({"status": "ok"})
