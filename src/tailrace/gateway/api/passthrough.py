"""Forwards the calls that are not billed, and so have no record: counting tokens and listing models."""

import asyncio
from urllib.parse import quote

from aiohttp import web
from msgspec.structs import replace

from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.api.message_request import call_for, read_examined, recovery_mode_for
from tailrace.gateway.capacity.bodies import BodyRoom
from tailrace.gateway.http.responses import error_response, json_response
from tailrace.gateway.relay.faults import log_fault, result_or_fault
from tailrace.gateway.relay.services import Services
from tailrace.gateway.relay.watchdog import Watchdog
from tailrace.platforms.call import MODELS
from tailrace.platforms.headers import headers_for_caller
from tailrace.recovery.fault import Fault
from tailrace.recovery.request import RecoverableRequest
from tailrace.recovery.retries import Retries


async def forward_unbilled(request: web.Request, principal: Principal, services: Services) -> web.Response:
    services.count_connection(request, principal)
    with services.capacity.room_for_body(principal.key.seat_id) as room:
        return await _forward(request, principal, services, room)


async def _forward(request: web.Request, principal: Principal, services: Services, room: BodyRoom) -> web.Response:
    settings, upstreams, now = services.settings, services.upstreams, asyncio.get_running_loop().time
    call, watchdog = call_for(request), Watchdog(settings.progress_timeout)
    body = (await read_examined(request, principal, services, room)).body if request.method == "POST" else None
    if model := request.match_info.get("id"):
        call = replace(call, path=f"{MODELS}/{quote(settings.model_aliases.resolve(principal.key.seat, model), ':@')}")
    policy = services.policy_for(principal.key, recovery_mode_for(request, principal.key, settings))
    limits = principal.spending.seat.limits
    if body:
        limits = await services.limits_for(body, principal.key.seat_id, limits)
    able = upstreams.able(call, body, limits.upstreams)
    retries = Retries(policy, upstreams.shared, now(), RecoverableRequest(body) if body else None, upstreams=able)

    async def call_upstream() -> web.Response:
        with await upstreams.open(retries.upstream, call, body) as response:
            await response.raise_for_status()
            document, _ = await response.read_document(settings.max_body_size)
        return json_response(document, headers_for_caller(response.headers))

    async def call_with_retries() -> web.Response:
        while isinstance(result := await result_or_fault(watchdog.guard(call_upstream)), Fault):
            log_fault(request.path, result)
            await asyncio.sleep(retries.after(result, now()))
        retries.succeeded()
        return result

    result = await result_or_fault(call_with_retries())
    return error_response(result.error, headers_for_caller(result.headers)) if isinstance(result, Fault) else result
