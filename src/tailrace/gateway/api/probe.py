"""The probe that `tailrace doctor` calls. To a proxy it looks like an answer, but it has no upstream or record."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from aiohttp import web

from tailrace.gateway.accounts.limits.refusals import refusal_if_suspended
from tailrace.gateway.http.caller_connection import CallerConnection
from tailrace.gateway.http.requests import credentials_in, discard_body
from tailrace.gateway.relay.faults import shutting_down
from tailrace.gateway.relay.services import Services
from tailrace.gateway.settings.current import Current
from tailrace.protocol.gateway_headers import STREAM_HEADERS
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.events import PING
from tailrace.protocol.probe import (
    KEY_MISSING,
    MAX_SECONDS,
    PROBE,
    REFUSED,
    TICK,
    Pace,
    Plan,
    Start,
    Stop,
    Tick,
    encode_probe_event,
)

_MAX_PER_SEAT = 32
# A slow upload or a stuck reader must not keep its slot for good.
_SECONDS_OF_GRACE = 60


class Probes:
    def __init__(self, services: Current[Services]) -> None:
        self._authenticator, self._relays, self._services = services.now.authenticator, services.now.relays, services
        self._running: Counter[int] = Counter()

    async def answer(self, request: web.Request) -> web.StreamResponse:
        try:
            principal = await self._authenticator.check_key(credentials_in(request))
            if refusal := refusal_if_suspended(principal.spending):
                raise refusal.error
            self._services.now.count_connection(request, principal)
            with self._slot_for(principal.key.seat_id):
                return await self._stream(request, _plan_in(request))
        except APIError as error:
            code = REFUSED if any(credentials_in(request)) else KEY_MISSING
            raise APIError.new(error.status, error.message, error.type, {"error_code": code}) from None

    @contextmanager
    def _slot_for(self, seat_id: int) -> Iterator[None]:
        if self._running[seat_id] >= _MAX_PER_SEAT:
            raise APIError.new(429, f"This seat is at its limit of probes at once, which is {_MAX_PER_SEAT}.")
        self._running[seat_id] += 1
        try:
            yield
        finally:
            self._running[seat_id] -= 1

    async def _stream(self, request: web.Request, plan: Plan) -> web.StreamResponse:
        settings, response = self._services.now.settings, web.StreamResponse(headers=STREAM_HEADERS)
        try:
            async with asyncio.timeout(MAX_SECONDS + _SECONDS_OF_GRACE):
                body_size = await discard_body(request, settings)
                unsent = encode_probe_event(
                    Start(float(settings.ping_interval), int(settings.max_body_size), body_size)
                )
                # GET imitates a resumed stream, whose headers go out at once. POST's wait for content or a ping.
                if request.method == "GET":
                    await response.prepare(request)
                async for event in self._events(plan):
                    await response.prepare(request)
                    await response.write(unsent + event)
                    unsent = b""
                await response.write_eof()
        except (ConnectionError, TimeoutError):
            CallerConnection(request).drop()
        return response

    async def _events(self, plan: Plan) -> AsyncIterator[bytes]:
        now, ping_interval = asyncio.get_running_loop().time, self._services.now.settings.ping_interval
        began, ticks = now(), 0
        ping_at = began + ping_interval
        while now() - began < plan.seconds:
            if self._relays.stopping:
                yield shutting_down().error.as_event()
                return
            if plan.pace is Pace.STEADY:
                ticks += 1
                yield encode_probe_event(Tick(round(now() - began, 3)))
            elif now() >= ping_at:
                yield PING
                ping_at = now() + ping_interval
            await asyncio.sleep(TICK if plan.pace is Pace.STEADY else min(TICK, ping_at - now()))
        yield encode_probe_event(Stop(ticks))


def _plan_in(request: web.Request) -> Plan:
    try:
        return Plan.read(request.headers.get(PROBE, ""))
    except ValueError as error:
        raise APIError.new(400, str(error)) from None
