"""`POST /v1/messages`: authenticate, read, admit, open the record, relay, settle.

The relay (`relay/relay.py`) runs in a task of its own, and settles the record when the answer ends.
"""

from aiohttp import web

from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.api.message_request import read_message_request
from tailrace.gateway.api.pending import PendingRequest
from tailrace.gateway.api.resumable import follow_repeat, start_resumable
from tailrace.gateway.api.stream_reader import StreamReader
from tailrace.gateway.http.requests import credentials_in
from tailrace.gateway.relay.faults import database_is_down
from tailrace.gateway.relay.response_sink import ResponseSink
from tailrace.gateway.relay.services import Services


async def create_message(request: web.Request, services: Services) -> web.StreamResponse:
    principal = await services.authenticator.check(credentials_in(request))
    principal.require("start")
    services.count_connection(request, principal)
    if services.ledger.failing:
        raise database_is_down().error
    # A resumable stream's reader may stay for hours, so it runs outside the function that holds the request's body.
    answer = await _start_answer(request, principal, services)
    return await answer.respond()


async def _start_answer(request: web.Request, principal: Principal, services: Services) -> ResponseSink | StreamReader:
    # If any step raises, leaving this block settles the record and frees the seat's slot.
    async with PendingRequest(request, principal, services) as pending:
        pending.read_attribution()
        if refusal := await pending.refusal_before_reading():
            return await follow_repeat(pending, services, or_raise=refusal)
        message = await read_message_request(request, principal, services, pending.body_room)
        plan = await pending.check_and_plan(message)
        if message.resumable:
            # It takes the same three steps as below, unless the request repeats an earlier one.
            return await start_resumable(pending, message, plan, services)
        await pending.admit(plan)
        await pending.open_record(plan)
        sink = ResponseSink(request, services.settings, plan.recovery, pending.accounting)
        pending.start_relay(plan, sink)
        return sink
