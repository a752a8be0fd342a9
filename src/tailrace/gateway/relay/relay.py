"""Runs one admitted request's attempts, feeding each upstream response through the recovery into a sink."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from tailrace.billing.metering.meter import Meter
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.cache.tracker import CacheTracker
from tailrace.gateway.captures.store import CaptureStore
from tailrace.gateway.ledger.priced_attempt import FaultDetails
from tailrace.gateway.objects.made import MadeObjects
from tailrace.gateway.relay.accounting import RequestAccounting
from tailrace.gateway.relay.attempt import AttemptTracker
from tailrace.gateway.relay.fast_path import DeltaForwarder
from tailrace.gateway.relay.faults import internal_error, log_fault, result_or_fault
from tailrace.gateway.relay.sink import Sink
from tailrace.gateway.relay.watchdog import Watchdog
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.upstream.client import UpstreamClient
from tailrace.gateway.upstream.response import UpstreamResponse
from tailrace.platforms.call import Call
from tailrace.protocol.errors import StreamError
from tailrace.protocol.message.document import check_finished
from tailrace.recovery.fault import OUR_OWN_ENDINGS, Ending, Fault
from tailrace.recovery.machine import SECONDS_TO_LINGER, AttemptPlan, Recovery
from tailrace.recovery.table import CONTINUATIONS, RecoveryMethod

# Giving up on an answer wastes what it has cost, so a further attempt waits longer than a new request does.
_BUDGET_WAITS_FOR_A_RETRY = 6

_log = logging.getLogger("tailrace.gateway")

FirstAttempt = Callable[[], AttemptPlan | None]
"""Returns a relay's first attempt, or None if the answer is whole already. It may raise a Fault."""


class RelayPlan(NamedTuple):
    """What a relay is to send upstream, and whether it keeps captures of the responses."""

    call: Call
    recovery: Recovery
    captured: bool
    fallbacks: tuple[str, ...]
    cache: CacheTracker | None


class Relay:
    """A relay is interrupted but never cancelled, so that every way out of `run` settles the record."""

    def __init__(
        self,
        plan: RelayPlan,
        accounting: RequestAccounting,
        sink: Sink,
        settings: Settings,
        upstreams: UpstreamClient,
        captures: CaptureStore,
        made: MadeObjects,
    ) -> None:
        self.request_id, self.sink = accounting.record.id, sink
        self._call, self._recovery, self._cache, self._made = plan.call, plan.recovery, plan.cache, made
        self._accounting, self._record = accounting, accounting.record
        self._settings, self._upstreams, self._captures = settings, upstreams, captures
        self._capture_limit = settings.max_capture_size if plan.captured else None
        self._watchdog = Watchdog(settings.progress_timeout, lambda: plan.recovery.progress_limit)
        self._now = asyncio.get_running_loop().time
        self._document: bytes | None = None
        # A method of the relay itself would make a reference cycle, and so keep the request's body in memory.
        sink.attach(self._watchdog.interrupt)

    def interrupt(self, fault: Fault) -> None:
        self._watchdog.interrupt(fault)

    async def run(self, first_attempt: FirstAttempt) -> None:
        try:
            fault = await result_or_fault(self._make_attempts(first_attempt))
        except Exception:
            _log.exception("%s failed unexpectedly", self.request_id, extra={"request_id": self.request_id})
            fault = internal_error()
        await self.sink.finish(fault, self._document)

    async def _make_attempts(self, first_attempt: FirstAttempt) -> None:
        """Return once the answer is whole, or raise the Fault that the caller is to get."""
        attempt = first_attempt()
        while attempt:
            if attempt.delay:
                self._accounting.write_soon()
                await self._watchdog.sleep(attempt.delay)
            # A new request's first attempt was admitted and committed before its relay started.
            if attempt.method is not RecoveryMethod.FIRST and (refusal := await self._admit(attempt)):
                attempt = self._skip(refusal)
            else:
                attempt = await self._make_attempt(attempt)

    async def _admit(self, attempt: AttemptPlan) -> Refusal | None:
        """Admit and record a further attempt, unless a limit refuses it."""
        deadline = monotonic() + _BUDGET_WAITS_FOR_A_RETRY * self._settings.budget_wait
        if refusal := await self._watchdog.interruptibly(lambda: self._accounting.admit_retry(attempt, deadline)):
            return refusal
        await self._accounting.commit_plan(attempt)
        return None

    def _skip(self, refusal: Refusal) -> AttemptPlan:
        try:
            return self._recovery.skip(Fault(Ending.HTTP_ERROR, refusal.error, refusal.headers), self._now())
        finally:
            if reason := self._recovery.give_up_reason:
                self._record.note_give_up(reason)

    async def _make_attempt(self, attempt: AttemptPlan) -> AttemptPlan | None:
        """Return the next attempt, or None if the answer is whole."""
        tracker = AttemptTracker(self._record, attempt, self._capture_limit)
        if self._cache:
            self._cache.start_attempt()
        expects_pings = attempt.body.stream and self._upstreams.sends_pings(attempt.upstream)
        idle_timeout = self._settings.idle_timeout if expects_pings else math.inf
        try:
            fault = await result_or_fault(
                self._watchdog.guard(lambda: self._call_upstream(attempt, tracker), idle_timeout)
            )
            if not fault:
                tracker.stop(self._watchdog.seconds_without_progress(), Ending.COMPLETE)
                return None
            tracker.stop(self._watchdog.seconds_without_progress(), fault.ending, fault.error)
            log_fault(self.request_id, fault)
            if next_attempt := self._recover_from(fault):
                self.sink.note_upstream_headers({})
            elif not self._recovery.finished_early:
                # The message was whole before the fault came.
                tracker.stop(0, Ending.COMPLETE)
            return next_attempt
        finally:
            self._diagnose_cache(attempt, tracker.meter)
            if self._made.unsaved:
                await self._made.save(attempt.upstream)
            if tracker.recorder and tracker.meter.ending:
                saving = self._captures.save(self._record.seat_id, tracker.recorder)
                self._accounting.finish_before_ending(asyncio.create_task(saving))

    def _diagnose_cache(self, attempt: AttemptPlan, meter: Meter) -> None:
        # A continuation's prompt is of our own making, and what it costs is the cost of recovery.
        if (cache := self._cache) and attempt.method not in CONTINUATIONS:
            if cache.note_attempt(meter, attempt.body, self._record.pricing[attempt.upstream]):
                self._accounting.finish_before_ending(asyncio.create_task(cache.save()))
            self._record.note_cache_miss(cache.miss)

    def _recover_from(self, fault: Fault) -> AttemptPlan | None:
        try:
            return self._recovery.fail(fault, self._now())
        finally:
            if fault.ending not in OUR_OWN_ENDINGS:
                self._record.note_fault(FaultDetails.of(fault, self._recovery.give_up_reason))

    async def _call_upstream(self, attempt: AttemptPlan, tracker: AttemptTracker) -> None:
        self._record.note_repairs(self._recovery.repairs)
        opening = self._upstreams.open(attempt.upstream, self._call, attempt.body, tracker.meter, self._recovery)
        with await opening as response:
            self._watchdog.note_bytes(self._now())
            tracker.note_headers(response)
            await response.raise_for_status()
            self.sink.note_upstream_headers(response.headers)
            read = self._read_stream if attempt.body.stream else self._read_document
            try:
                fields = await read(response, tracker)
            except StreamError as error:
                # What came whole before the fault is delivered, however the bytes happened to be split.
                if self._recovery.has_output:
                    await self._flush()
                raise response.explain(error) from error
        try:
            self._recovery.finish(fields)
        except StreamError as error:
            raise response.explain(error) from error

    async def _read_stream(self, response: UpstreamResponse, tracker: AttemptTracker) -> None:
        recovery, watchdog, observe = self._recovery, self._watchdog, self._made.observing(tracker.meter.add)
        forwarder = DeltaForwarder(recovery, self.sink, tracker, watchdog)
        while not recovery.stopped and (chunk := await forwarder.read_past_deltas(response)):
            now = self._now()
            if recovery.feed(chunk, now, observe):
                tracker.note_progress(watchdog.note_progress(now))
            else:
                watchdog.note_bytes(now)
            # An answer that is all there before its headers are out goes to the caller in one write.
            if recovery.is_whole and not self.sink.headers_sent and response.is_known_to_be_over:
                return
            if recovery.has_output:
                await self._flush()
        if recovery.stopped and not response.is_known_to_be_over:
            with suppress(TimeoutError):
                async with asyncio.timeout(SECONDS_TO_LINGER):
                    while chunk := await response.read_events():
                        recovery.feed(chunk, self._now(), observe)

    async def _read_document(self, response: UpstreamResponse, tracker: AttemptTracker) -> dict[str, Any]:
        document, fields = await response.read_document(self._settings.max_body_size)
        tracker.meter.add_document(fields, len(document))
        check_finished(fields)
        self._made.note(fields)
        self._document = document
        return fields

    async def _flush(self) -> None:
        self._watchdog.pause()
        if self._made.unsaved:
            await self._made.save(self._recovery.attempt.upstream)
        await self.sink.flush()
        self._watchdog.resume()
