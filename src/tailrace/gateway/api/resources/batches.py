"""The Message Batches API, in which a seat finds only its own batches, and none can leave unmetered."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial

from aiohttp import web

from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.api.message_request import attribution_for
from tailrace.gateway.api.resources.seat_calls import SeatCall, for_seat
from tailrace.gateway.batches.accounting import BatchAccounting
from tailrace.gateway.batches.creation import NewBatch
from tailrace.gateway.batches.metering import RESULTS_ARE_KEPT_FOR, BatchMetering, has_ended
from tailrace.gateway.capacity.bodies import BodyRoom
from tailrace.gateway.http.addresses import own_address
from tailrace.gateway.http.queries import query_of
from tailrace.gateway.http.request_ids import RECORD_ID
from tailrace.gateway.http.requests import Limit, read_json
from tailrace.gateway.http.responses import error_response, json_response
from tailrace.gateway.objects.forwarder import Answer
from tailrace.gateway.objects.lists import Document, page_request_in
from tailrace.gateway.objects.rows import Kind, OwnedObject
from tailrace.gateway.relay.faults import database_is_down, drop_tracebacks, internal_error, log_fault
from tailrace.gateway.relay.services import Services
from tailrace.gateway.settings.current import Current
from tailrace.gateway.store.errors import StoreError
from tailrace.platforms.call import BATCHES
from tailrace.platforms.features import Feature
from tailrace.platforms.headers import headers_for_caller
from tailrace.protocol.gateway_headers import REQUEST_ID
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.wire.strict_json import dumps, object_in
from tailrace.recovery.fault import Fault

_SECONDS_TO_AWAIT_METERING = 5


class BatchRoutes:
    def __init__(self, services: Current[Services], accounting: BatchAccounting, metering: BatchMetering) -> None:
        self._handler, self._accounting, self._metering = partial(for_seat, services), accounting, metering
        # A batch's body is held in memory, so a seat's batches take turns.
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    def table(self) -> list[web.RouteDef]:
        handler, one = self._handler, f"{BATCHES}/{{id}}"
        return [
            web.post(BATCHES, handler(self._create)),
            web.get(BATCHES, handler(self._list), allow_head=False),
            web.get(one, handler(self._retrieve), allow_head=False),
            web.delete(one, handler(self._delete)),
            web.post(f"{one}/cancel", handler(self._cancel)),
            web.get(f"{one}/results", handler(self._results), allow_head=False),
        ]

    async def _create(self, seat: SeatCall) -> web.Response:
        if seat.services.ledger.failing:
            raise database_is_down().error
        batch = NewBatch(seat.principal, seat.call, seat.services, self._accounting, seat.request.headers)
        seat.request[RECORD_ID] = batch.record.id
        async with self._turns[seat.seat_id]:
            with seat.services.capacity.room_for_body(seat.seat_id) as room:
                response = await _make(seat, batch, room)
        response.headers[REQUEST_ID] = batch.record.id
        return response

    async def _retrieve(self, seat: SeatCall) -> web.Response:
        owned = await seat.own(Kind.BATCH)
        answer = await seat.ask_about(owned)
        if metering := await self._start_metering(owned, answer):
            # A caller that sees the end may send its next batch at once, and should find the budget free.
            await asyncio.wait([metering], timeout=_SECONDS_TO_AWAIT_METERING)
        return _response(seat, answer)

    async def _list(self, seat: SeatCall) -> web.Response:
        asked = page_request_in(query_of(seat.request, "limit", "after_id", "before_id", "beta"))
        seat.upstream_with(Feature.BATCHES)
        page = (await seat.page(Kind.BATCH, asked, partial(self._describe, seat))).document()
        del page["next_page"]
        return json_response(dumps(page), {})

    async def _describe(self, seat: SeatCall, owned: OwnedObject) -> Document | None:
        """A batch that has been metered changes no more, until the upstream archives it."""
        if owned.document and datetime.now(UTC) - owned.created_at < RESULTS_ARE_KEPT_FOR:
            return _with_own_url(seat, object_in(owned.document) or {})
        if not (answer := await seat.fetch_for_list(owned, f"{BATCHES}/{owned.id}")):
            return None
        await self._start_metering(owned, answer)
        return _with_own_url(seat, answer.fields)

    async def _cancel(self, seat: SeatCall) -> web.Response:
        return _response(seat, await seat.ask_about(await seat.own(Kind.BATCH)))

    async def _results(self, seat: SeatCall) -> web.StreamResponse:
        owned = await self._metered(seat, "It has no results yet.")
        return await seat.forwarder.download(seat.request, seat.upstream_of(owned), seat.call)

    async def _delete(self, seat: SeatCall) -> web.Response:
        return (await seat.ask_about(await self._metered(seat, "Wait for it, or cancel it first."))).response()

    async def _metered(self, seat: SeatCall, advice: str) -> OwnedObject:
        """Return the route's batch once its cost is in the ledger."""
        owned = await seat.own(Kind.BATCH)
        if batch := await self._metering.find_open(owned.id):
            answer = await seat.ask_about(owned, seat.get(f"{BATCHES}/{owned.id}"))
            # The upstream cannot be left to refuse this, since the batch might end before our next call.
            if not has_ended(answer):
                raise APIError.new(400, f"The batch {owned.id} has not ended. {advice}")
            await asyncio.shield(self._metering.meter(batch, answer))
        return owned

    async def _start_metering(self, owned: OwnedObject, answer: Answer) -> asyncio.Task[None] | None:
        batch = await self._metering.find_open(owned.id) if has_ended(answer) else None
        return self._metering.meter(batch, answer) if batch else None


async def _make(seat: SeatCall, batch: NewBatch, room: BodyRoom) -> web.Response:
    settings = seat.services.settings
    limit = Limit(settings.max_batch_size, setting=" (max_batch_size)")
    try:
        batch.note_attribution(attribution_for(seat.request, seat.principal))
        seat.upstream_with(Feature.BATCHES)
        await batch.check_budget_is_left()
        await batch.prepare(await read_json(seat.request, settings, room, limit))
        return _response(seat, await batch.send())
    except Fault as fault:
        log_fault(batch.record.id, fault)
        drop_tracebacks(fault)
        return error_response(fault.error, headers_for_caller(fault.headers))
    except (APIError, Refusal, StoreError) as cause:
        drop_tracebacks(cause)
        refusal = _as_refusal(cause)
        await batch.refuse(refusal.error)
        return error_response(refusal.error, refusal.headers)
    except Exception:
        await batch.refuse(internal_error().error)
        raise


def _as_refusal(cause: APIError | Refusal | StoreError) -> Refusal:
    if isinstance(cause, StoreError):
        return Refusal(database_is_down(cause.store_name).error)
    return cause if isinstance(cause, Refusal) else Refusal(cause)


def _response(seat: SeatCall, answer: Answer) -> web.Response:
    return json_response(dumps(_with_own_url(seat, answer.fields)), answer.headers)


def _with_own_url(seat: SeatCall, batch: Document) -> Document:
    """The SDKs send their key to whatever `results_url` says."""
    if not batch.get("results_url"):
        return batch
    address = own_address(seat.request, seat.services.settings)
    return batch | {"results_url": f"{address}{BATCHES}/{batch.get('id')}/results"}
