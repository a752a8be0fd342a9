"""The routes that a caller uses."""

from aiohttp import web

from tailrace.accounts.keys import Key
from tailrace.gateway.intake import credentials_in
from tailrace.gateway.messages import MessageRequest
from tailrace.gateway.pumps import Pumps
from tailrace.gateway.responses import json_response
from tailrace.gateway.services import Services
from tailrace.gateway.unbilled import pass_on
from tailrace.ledger.reports import find_record
from tailrace.protocol.additions import STREAM_ID
from tailrace.protocol.api_error import APIError
from tailrace.protocol.strict_json import dumps


class Routes:
    def __init__(self, services: Services, pumps: Pumps) -> None:
        self._services, self._pumps = services, pumps

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/messages", self._messages),
            web.post("/v1/messages/count_tokens", self._unbilled),
            web.get("/v1/models", self._unbilled, allow_head=False),
            web.get("/v1/models/{id:[A-Za-z0-9][A-Za-z0-9._:@-]*}", self._unbilled, allow_head=False),
            web.get(f"/tailrace/v1/requests/{{id:{STREAM_ID}}}", self._record),
            web.get("/healthz", self._health),
        ]

    async def _key_of(self, request: web.Request) -> Key:
        return (await self._services.authenticator.check(credentials_in(request))).as_key()

    async def _messages(self, request: web.Request) -> web.StreamResponse:
        principal = await self._services.authenticator.check(credentials_in(request))
        return await MessageRequest(request, principal, self._services, self._pumps).answer()

    async def _unbilled(self, request: web.Request) -> web.Response:
        return await pass_on(request, await self._key_of(request), self._services)

    async def _record(self, request: web.Request) -> web.Response:
        seat_id, request_id = (await self._key_of(request)).seat_id, request.match_info["id"]
        await self._pumps.wait_if_left(request_id)
        if entry := self._services.ledger.unsettled(request_id):
            record = entry.snapshot() if entry.seat_id == seat_id else None
        else:
            record = await self._services.store.read(lambda connection: find_record(connection, request_id, seat_id))
        if record is None:
            raise APIError.new(404, "This seat has no request with that id.")
        return json_response(dumps(record.to_dict()))

    async def _health(self, _: web.Request) -> web.Response:
        return json_response(dumps({"status": "ok"}))
