"""The routes that a caller uses."""

import asyncio
import math
from functools import partial

from aiohttp import web

from tailrace.accounts.keys import Key
from tailrace.gateway.caller import Caller
from tailrace.gateway.faults import Fault, caller_left, shutting_down
from tailrace.gateway.intake import call_for, credentials_in, read_body
from tailrace.gateway.pump import Pump
from tailrace.gateway.pumps import Pumps
from tailrace.gateway.responses import REQUEST_ID, error_response, json_response
from tailrace.gateway.services import Services
from tailrace.gateway.watchdog import Watchdog
from tailrace.ledger.entry import Entry
from tailrace.ledger.record import Outcome
from tailrace.ledger.reports import find_record
from tailrace.platforms.anthropic import headers_for_caller
from tailrace.protocol.api_error import APIError
from tailrace.protocol.strict_json import dumps


class Routes:
    def __init__(self, services: Services, pumps: Pumps) -> None:
        self._services, self._pumps = services, pumps

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/messages", self._messages),
            web.post("/v1/messages/count_tokens", self._pass_on),
            web.get("/v1/models", self._pass_on, allow_head=False),
            web.get("/v1/models/{id:[A-Za-z0-9][A-Za-z0-9._:@-]*}", self._pass_on, allow_head=False),
            web.get("/tailrace/v1/requests/{id:[A-Za-z0-9_-]+}", self._record),
            web.get("/healthz", self._health),
        ]

    async def _key_of(self, request: web.Request) -> Key:
        return await self._services.authenticator.check(credentials_in(request))

    async def _messages(self, request: web.Request) -> web.StreamResponse:
        settings, ledger = self._services.settings, self._services.ledger
        key = await self._key_of(request)
        entry = Entry(key.seat_id, key.seat, key.id, request.headers.get("x-claude-code-session-id"))
        caller = Caller(request, {REQUEST_ID: entry.id}, may_answer=partial(ledger.ensure_stored, entry))
        try:
            body = await read_body(request, settings)
            entry.note_request(body)
            call = call_for(request, body)
            if self._pumps.stopping:
                raise shutting_down().error
        except APIError as error:
            entry.settle(Outcome.FAILED, error.status, error)
            await ledger.commit(entry)
            return error_response(error, caller.headers)
        except asyncio.CancelledError:
            left = shutting_down() if self._pumps.stopping else caller_left()
            entry.settle(left.outcome, left.error.status, left.error)
            ledger.note(entry)
            raise
        self._pumps.start(pump := Pump(self._services, entry, call, body, caller))
        try:
            await caller.attend(settings.caller_timeout, settings.ping_interval if body.stream else math.inf)
        except Fault as fault:
            pump.interrupt(fault)
        except asyncio.CancelledError:
            pump.interrupt(caller_left())
            raise
        finally:
            caller.hang_up()
        return caller.response

    async def _pass_on(self, request: web.Request) -> web.Response:
        """A call that is not billed, and so has no record."""
        settings = self._services.settings
        await self._key_of(request)
        call = call_for(request, await read_body(request, settings) if request.method == "POST" else None)
        headers: dict[str, str] = {}
        try:
            async with Watchdog(settings.progress_timeout).watching(), self._services.upstream.open(call) as response:
                headers = headers_for_caller(response.headers)
                await response.raise_for_status()
                document, _ = await response.read_document(settings.max_body_size)
        except Fault as fault:
            fault.log(request.path)
            return error_response(fault.error, headers)
        return json_response(document, headers)

    async def _record(self, request: web.Request) -> web.Response:
        key, request_id = await self._key_of(request), request.match_info["id"]
        await self._pumps.wait_if_left(request_id)
        if entry := self._services.ledger.unsettled(request_id):
            record = entry.snapshot() if entry.seat_id == key.seat_id else None
        else:
            record = await self._services.store.read(
                lambda connection: find_record(connection, request_id, key.seat_id)
            )
        if record is None:
            raise APIError.new(404, "This seat has no request with that id.")
        return json_response(dumps(record.to_dict()))

    async def _health(self, _: web.Request) -> web.Response:
        return json_response(dumps({"status": "ok"}))
