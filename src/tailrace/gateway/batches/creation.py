"""Makes a batch: check its requests, choose its upstream, hold its cost, send it, and record who owns it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

from msgspec.structs import replace

from tailrace.billing.metering.attempt import as_name
from tailrace.gateway.accounts.limits.holds import TOKENS_AHEAD
from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.batches import records, rows
from tailrace.gateway.batches.accounting import BatchAccounting
from tailrace.gateway.batches.body import BatchBody, layout_of
from tailrace.gateway.batches.estimate import estimate
from tailrace.gateway.ledger.record import ID_KIND, RecordedBatch
from tailrace.gateway.objects.forwarder import Answer, Forwarder, Upload
from tailrace.gateway.objects.ownership import upstream_of
from tailrace.gateway.objects.rows import Kind, OwnedObject, is_id
from tailrace.gateway.relay.services import Services
from tailrace.gateway.store.ids import new_id
from tailrace.platforms.call import BETA, VERSION, Call
from tailrace.platforms.features import Feature
from tailrace.platforms.selection import keeper_among
from tailrace.platforms.upstream import Upstream
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.attribution import Attribution
from tailrace.recovery.fault import Ending, Fault

_SLICE = 256 * 1024


class NewBatch:
    """Call `prepare` and then `send`. If anything but a Fault comes of them, call `refuse`."""

    def __init__(
        self,
        principal: Principal,
        call: Call,
        services: Services,
        accounting: BatchAccounting,
        headers: Mapping[str, str],
    ) -> None:
        self._seat = principal.spending.seat
        self.record = replace(principal.new_record(new_id(ID_KIND)), stream=False, batch=RecordedBatch())
        self._call, self._services, self._accounting = call, services, accounting
        self._traceparent = as_name(headers.get("traceparent"))
        self._spending = principal.spending
        self._parts: list[bytes] = []
        self._is_sent = False

    def note_attribution(self, attribution: Attribution) -> None:
        self.record.end_user, self.record.tags = attribution.end_user, attribution.tags

    async def check_budget_is_left(self) -> None:
        """Raise the Refusal that any body would get, so that a large one need not be read."""
        if refusal := await self._accounting.refusal_if_used_up(self.record, self._spending):
            raise refusal

    async def prepare(self, data: bytes) -> None:
        services, limits = self._services, self._seat.limits
        layout = await services.capacity.parser.call(self._seat.id, len(data), layout_of, data)
        body = BatchBody(data, layout, self._call, self._seat, services.settings.model_aliases)
        self.record.batch = RecordedBatch(requests=len(body))
        await asyncio.to_thread(body.check, services.upstreams.allowed(limits.upstreams))
        if len(body.requested_models) == 1:
            self.record.requested_model = as_name(*body.requested_models)
        if len(body.end_users) == 1 and not self.record.end_user:
            (self.record.end_user,) = body.end_users
        upstream = await self._choose_upstream(body)
        self._parts = await asyncio.to_thread(body.for_upstream, upstream)
        pricing = services.pricing[upstream.name]
        # A batch cannot be stopped at the budget's end as a stream can, so it holds all that it may write.
        self._held: Decimal = (await asyncio.to_thread(estimate, body.sizes, pricing)).cost.usd
        likely = await asyncio.to_thread(estimate, body.sizes, pricing, TOKENS_AHEAD)
        self._being_sent = records.being_sent(self.record, upstream.name, *likely)
        self._terms = rows.Terms(
            [(name, value) for name in (VERSION, BETA) if (value := self._call.header(name))],
            self._traceparent,
            list(body.models),
            sorted({reference.id for reference in body.named}),
            len(body),
            self._being_sent.attempts[0],
        )

    async def send(self) -> Answer:
        """Do not cancel this, or the upstream may be left with a batch that has no owner."""
        record, seat_id, settings = self._being_sent, self._seat.id, self._services.settings
        upstream = record.attempts[0].upstream
        await self._accounting.admit(record, self._spending, self._held)
        try:
            answer = await self._upload_to(upstream)
        except Fault as fault:
            may_have_started = self._is_sent and fault.ending not in (Ending.HTTP_ERROR, Ending.ERROR_EVENT)
            failed = records.not_accepted(record, fault, may_have_started=may_have_started)
            await self._accounting.give_up(failed, seat_id, self._traceparent)
            raise
        batch_id = answer.fields["id"]
        running = records.accepted(record, batch_id, as_name(answer.headers.get("request-id")))
        accept = partial(
            rows.accept,
            batch=rows.OpenBatch(batch_id, running, seat_id, self._terms),
            owned=OwnedObject(batch_id, Kind.BATCH, seat_id, upstream),
            amount=self._held,
            due_at=datetime.now(UTC) + timedelta(seconds=settings.batch_poll_interval),
        )
        await self._accounting.write_or_keep(record, seat_id, accept)
        return answer

    async def refuse(self, error: APIError) -> None:
        await self._accounting.give_up(records.refused(self.record, error), self._seat.id, self._traceparent)

    async def _choose_upstream(self, body: BatchBody) -> Upstream:
        services, pinned = self._services, self._seat.limits.upstreams
        refuse_unknown = services.settings.refuse_unknown_objects
        if owned := await services.ownership.check(self._seat.id, body.named, refuse_unknown=refuse_unknown):
            pinned = (upstream_of(owned, services.upstreams.access, pinned),)
        allowed = services.upstreams.allowed(pinned)
        first = keeper_among(allowed, Feature.BATCHES)
        able = [one for one in allowed if one.name not in body.unable and Feature.BATCHES not in one.lacks]
        if not able:
            raise body.unable[first]
        return services.upstreams.access[keeper_among(able, Feature.BATCHES)].upstream

    async def _upload_to(self, upstream: str) -> Answer:
        forwarder = Forwarder(self._services.upstreams, self._services.settings)
        upload = Upload("application/json", sum(map(len, self._parts)), self._chunks(), self._note_sent)
        answer = await forwarder.ask(upstream, self._call, upload)
        if not is_id(answer.fields.get("id")):
            raise Fault(Ending.MALFORMED, APIError.new(502, f'The upstream "{upstream}" gave the batch no id.'))
        return answer

    async def _chunks(self) -> AsyncIterator[bytes]:
        parts, self._parts, gathered = self._parts, [], bytearray()
        for part in parts:
            for start in range(0, len(part), _SLICE):
                if len(gathered) >= _SLICE:
                    yield bytes(gathered)
                    gathered.clear()
                gathered += part[start : start + _SLICE]
        yield bytes(gathered)

    def _note_sent(self) -> None:
        self._is_sent = True
