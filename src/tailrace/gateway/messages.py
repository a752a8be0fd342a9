"""`POST /v1/messages`: from the request to a running pump."""

import asyncio
from functools import partial

from aiohttp import web

from tailrace.accounts.keys import Key
from tailrace.gateway.caller import Caller
from tailrace.gateway.faults import caller_left, database_is_down, outcome_of, shutting_down
from tailrace.gateway.intake import call_for, policy_for, read_body
from tailrace.gateway.pump import Pump
from tailrace.gateway.pumps import Pumps
from tailrace.gateway.responses import REQUEST_ID, error_response
from tailrace.gateway.services import Services
from tailrace.gateway.stuck_reader import StuckReaderWatch
from tailrace.ledger.entry import Entry
from tailrace.ledger.record import Outcome
from tailrace.protocol.api_error import APIError
from tailrace.recovery.machine import Recovery


async def answer(request: web.Request, key: Key, services: Services, pumps: Pumps) -> web.StreamResponse:
    ledger = services.ledger
    # The upstream would be paid for an answer that we could not give.
    if ledger.failing:
        raise database_is_down().error
    entry = Entry(key.seat_id, key.seat, key.id, request.headers.get("x-claude-code-session-id"))
    ledger.note(entry)
    try:
        pump = await _admit(request, key, entry, services)
        if pumps.stopping:
            raise shutting_down().error
    except APIError as error:
        entry.settle(Outcome.FAILED, error.status, error)
        await ledger.commit(entry)
        return error_response(error, {REQUEST_ID: entry.id})
    except BaseException:
        fault = shutting_down() if pumps.stopping else caller_left()
        entry.settle(outcome_of(fault), fault.error.status, fault.error)
        ledger.note(entry)
        raise
    pumps.start(pump)
    await _attend(pump, services)
    return pump.caller.response


async def _admit(request: web.Request, key: Key, entry: Entry, services: Services) -> Pump:
    settings = services.settings
    policy = policy_for(request, key, settings)
    body = await read_body(request, settings)
    entry.note_request(body, policy.mode)
    betas = ",".join(request.headers.getall("anthropic-beta", ()))
    now = asyncio.get_running_loop().time()
    recovery = Recovery(body, policy, services.fleet, now, betas=betas, max_event_size=settings.max_event_size)
    caller = Caller(request, entry, recovery, may_answer=partial(services.ledger.ensure_stored, entry))
    return Pump(services, entry, call_for(request), recovery, caller)


async def _attend(pump: Pump, services: Services) -> None:
    """Stay with the caller while the pump works. aiohttp cancels this when the caller leaves."""
    caller, settings = pump.caller, services.settings
    try:
        with StuckReaderWatch(caller, settings.caller_timeout, pump.interrupt):
            await (caller.keep_alive(settings.ping_interval) if pump.stream else caller.wait_for_end())
    except BaseException:
        pump.interrupt(caller_left())
        caller.hang_up()
        raise
