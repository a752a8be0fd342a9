"""Finishes the resumable streams of a node that has died or left, and settles its other requests."""

import asyncio
import logging
import random
from collections.abc import Sequence
from functools import partial

import sqlalchemy as sa

from tailrace.billing.metering.attempt import Attempt
from tailrace.billing.metering.meter import Meter
from tailrace.gateway.accounts.keys import Key, find_key
from tailrace.gateway.accounts.limits.spending import SeatSpending
from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.accounts.seats import seat_with_id
from tailrace.gateway.ledger import nodes
from tailrace.gateway.ledger.open_record import OpenRecord
from tailrace.gateway.ledger.record import Outcome, Record
from tailrace.gateway.relay.accounting import RequestAccounting
from tailrace.gateway.relay.faults import node_stopped, outcome_of
from tailrace.gateway.relay.log_sink import LogSink, error_event
from tailrace.gateway.relay.services import Services
from tailrace.gateway.relay.stored_request import StoredRequest, read_stored_request
from tailrace.gateway.settings.current import Current
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.leases import Leases
from tailrace.gateway.streams.poller import in_groups
from tailrace.gateway.streams.stream import Stream
from tailrace.protocol.message.api_error import STATUS_OF_TYPE, APIError
from tailrace.protocol.message.events import Event
from tailrace.recovery.fault import Ending, Fault
from tailrace.recovery.machine import AttemptPlan, Recovery

# A node takes only this many streams in a round, so that the other nodes get their share.
_STREAMS_AT_ONCE = 20
# A request that kills its node must not kill them all, again and again.
_MOST_TAKEOVERS = 10
_SECONDS_AFTER_FAILURE = 0.5

_log = logging.getLogger("tailrace.gateway")


class Takeover:
    """Its two public methods are background jobs. Each returns whether more work is waiting."""

    def __init__(self, services: Current[Services], leases: Leases, node: str) -> None:
        self._services, self._leases, self._node = services, leases, node
        self._store, self._ledger = services.now.store, services.now.ledger
        self._streams, self._relays = services.now.streams, services.now.relays

    async def settle_orphaned_records(self) -> bool:
        """Settle the requests that dead nodes left running. Only then does their usage count against budgets."""
        if dead := await self._leases.dead_among(await self._store.read(nodes.running_nodes) - {self._node}):
            for some in in_groups(await self._store.read(partial(nodes.running_on, dead))):
                if due := await self._without_live_streams(some):
                    await self._store.write(partial(nodes.interrupt_running, due))
        return False

    async def take_over_streams(self) -> bool:
        if self._relays.draining or self._ledger.failing:
            return False
        orphans = [
            (stream_id, node)
            for stream_id, node in (await self._streams.orphans()).items()
            # This node's own earlier relay for the stream may not have finished yet.
            if stream_id not in self._relays and not self._ledger.live_record(stream_id)
        ]
        chosen = random.sample(orphans, min(len(orphans), _STREAMS_AT_ONCE))
        for failure in await asyncio.gather(*(self._take_over(*orphan) for orphan in chosen), return_exceptions=True):
            if failure:
                raise failure
        return len(orphans) > _STREAMS_AT_ONCE

    async def _without_live_streams(self, running: Sequence[nodes.RunningRecord]) -> list[nodes.RunningRecord]:
        resumable = [one.id for one in running if one.resumable]
        try:
            statuses = await self._streams.backend.statuses(resumable) if resumable else {}
        except StoreError:
            return [one for one in running if not one.resumable]
        return [one for one in running if one.id not in statuses or statuses[one.id].outcome]

    async def _take_over(self, stream_id: str, from_node: str) -> None:
        if not (taken := await self._streams.take_over(stream_id, from_node)):
            return
        stream, request = taken
        # While a store is down, the stream's readers wait with pings, as they do for a slow upstream.
        while stream.produced_here and not self._relays.stopping:
            try:
                if not (request and stream.row.epoch <= _MOST_TAKEOVERS and await self._try_to_resume(stream, request)):
                    await self._end_with_error(stream)
                return
            except StoreError:
                await asyncio.sleep(_SECONDS_AFTER_FAILURE)

    async def _try_to_resume(self, stream: Stream, request: bytes) -> bool:
        try:
            await self._resume(stream, read_stored_request(request))
        except StoreError:
            raise
        except Exception as error:
            # For example, this node may lack the seat's upstream. Whatever the cause, the stream must get an ending.
            stream_id, cause = stream.row.id, type(error).__name__
            _log.warning("%s cannot be finished here: %s", stream_id, cause, extra={"request_id": stream_id})
            return False
        return True

    async def _resume(self, stream: Stream, request: StoredRequest) -> None:
        services, row = self._services.now, stream.row

        def take_over_record(connection: sa.Connection) -> tuple[Record | None, Key, SeatSpending]:
            spending = SeatSpending.of(connection, seat_with_id(connection, row.seat_id))
            return nodes.take_over_record(connection, row.id, row.epoch), find_key(connection, request.key_id), spending

        stored, key, spending = await self._store.write(take_over_record)
        body, fallbacks = request.after(stored.attempts if stored else ())
        policy = services.policy_for(key, request.mode, rewind=row.rewind)
        limits = await services.limits_for(body, row.seat_id, spending.seat.limits)
        plan = services.plan_relay(request.call, body, policy, key, limits, fallbacks)
        last_known = stored or Principal(key, None, spending).new_record(row.id)
        record = OpenRecord.taken_over(last_known, row.seat_id, row.epoch, services.pricing, request.traceparent)
        if not stored:
            record.note_request(body.model, request.mode, stream=True, resumable=True)
        by_token = bool(row.token_digest)
        accounting = RequestAccounting(record, spending, services.admission, self._ledger, by_token=by_token)
        sink = LogSink(stream, self._streams, services.settings, plan.recovery, accounting)
        sink.begin()
        logged = await self._replay(stream, plan.recovery, sink)
        record.note_stored_events(logged)
        plan.recovery.approximate = record.approximate
        upstream = _upstream_of_content(last_known.attempts, logged.message.id if logged.message else None)
        await accounting.adopt(plan.recovery.attempt)
        services.start_relay(plan, accounting, sink, partial(_first_attempt, plan.recovery, stored, upstream))
        accounting.write_soon()

    async def _replay(self, stream: Stream, recovery: Recovery, sink: LogSink) -> Meter:
        """Show the stored events to the recovery and the sink. Return a meter that has counted them."""
        meter, position, last_id = Meter(recovery.attempt), 0, stream.row.last_id

        def observe(event: Event) -> None:
            sink.note_stored(event)
            meter.add(event)

        while position < last_id:
            position, events = await self._streams.read(stream, position)
            if not events:
                raise LookupError
            recovery.restore(events, observe)
        return meter

    async def _end_with_error(self, stream: Stream) -> None:
        row = stream.row
        stored = await self._store.write(lambda connection: nodes.take_over_record(connection, row.id, row.epoch))
        fault = _recorded_fault(stored) or node_stopped()
        if stored:
            record = OpenRecord.taken_over(stored, row.seat_id, row.epoch, self._services.now.pricing, None)
            record.settle(outcome_of(fault), 200, fault.error)
            await self._ledger.commit(record)
            self._ledger.report(record)
        self._streams.add(stream, [error_event(fault)], outcome_of(fault))


def _first_attempt(recovery: Recovery, stored: Record | None, upstream: str | None) -> AttemptPlan | None:
    if fault := _recorded_fault(stored):
        raise fault
    return recovery.take_over(node_stopped(), upstream)


def _upstream_of_content(attempts: Sequence[Attempt], logged_message_id: str | None) -> str | None:
    """Return the upstream that made the blocks in the log. It is the last one, unless its rewind never got there."""
    ids = [attempt.message_id for attempt in attempts]
    if logged_message_id and logged_message_id in ids:
        first, *later = attempts[ids.index(logged_message_id) :]
        attempts = [first, *(attempt for attempt in later if attempt.rewinds_to != 0)]
    return attempts[-1].upstream if attempts else None


def _recorded_fault(record: Record | None) -> Fault | None:
    """Return the fault of a request whose node settled it, but died before it stored the stream's ending."""
    if not (record and record.error):
        return None
    error = APIError.new(STATUS_OF_TYPE.get(record.error.type, 500), record.error.message, record.error.type)
    return Fault(Ending.ERROR_EVENT if record.outcome is Outcome.FAILED else Ending(record.outcome.value), error)
