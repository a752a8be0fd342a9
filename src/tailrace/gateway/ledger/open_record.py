"""The record of a request while this node works on it."""

import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum, auto
from typing import Self

import msgspec
from msgspec.structs import replace

from tailrace.billing.metering.attempt import RecordedError, as_name
from tailrace.billing.metering.meter import Meter
from tailrace.billing.metering.upstream_pricing import UpstreamPricing
from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.cost import Cost
from tailrace.billing.prices.money import ZERO, total
from tailrace.gateway.ledger.cache_miss import CacheMiss
from tailrace.gateway.ledger.priced_attempt import FaultDetails, PricedAttempt
from tailrace.gateway.ledger.record import Outcome, Record, costs_of
from tailrace.gateway.ledger.timing import Stopwatch, Timing
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.usage import Tokens
from tailrace.protocol.repairs import Repair
from tailrace.protocol.request.attribution import Attribution
from tailrace.recovery.fault import Ending
from tailrace.recovery.machine import AttemptPlan
from tailrace.recovery.policy import Mode
from tailrace.recovery.retries import GiveUpReason


class RecordState(Enum):
    NEW = auto()
    PLANNED = auto()
    """The next attempt is on the record, but has not gone out. Settling now takes it off again."""
    ATTEMPTED = auto()
    """The latest attempt is running or has ended."""
    SETTLED = auto()
    HANDED_OVER = auto()
    """Another node will finish the request and settle its record."""


_NEXT_STATES = {
    RecordState.NEW: (RecordState.PLANNED, RecordState.SETTLED, RecordState.HANDED_OVER),
    RecordState.PLANNED: (RecordState.ATTEMPTED, RecordState.SETTLED, RecordState.HANDED_OVER),
    RecordState.ATTEMPTED: (RecordState.PLANNED, RecordState.SETTLED, RecordState.HANDED_OVER),
    # A resumable stream's outcome changes if its last events cannot be stored.
    RecordState.SETTLED: (RecordState.SETTLED,),
    RecordState.HANDED_OVER: (),
}


class Inheritance(msgspec.Struct, frozen=True):
    """What earlier nodes did for a request that this node has taken over."""

    epoch: int = 0
    attempts: Sequence[PricedAttempt] = ()
    charged: Decimal = ZERO
    """What the seat has paid already, if a node settled the record and died before it stored the last events."""
    failed_status: int | None = None
    """The status, if that node settled it with an error. That failure has been reported, and the caller may have it."""


_NOTHING_INHERITED = Inheritance()


class OpenRecord:
    """Only its own methods change it. `snapshot` gives the Record as it stands."""

    def __init__(
        self,
        record: Record,
        seat_id: int,
        pricing: Mapping[str, UpstreamPricing],
        traceparent: str | None = None,
        inherited: Inheritance = _NOTHING_INHERITED,
    ) -> None:
        self.id, self.seat_id, self.pricing, self.traceparent = record.id, seat_id, pricing, traceparent
        self.state, self.inherited = RecordState.NEW, inherited
        self._record = record
        self._arrived_at = time.monotonic()
        self._meters: list[Meter] = []
        self._stopwatches: list[Stopwatch] = []
        self._faults: dict[Meter, FaultDetails] = {}
        self._repairs: list[set[Repair]] = []
        self._added_stop_reason: str | None = None

    @classmethod
    def taken_over(
        cls, stored: Record, seat_id: int, epoch: int, pricing: Mapping[str, UpstreamPricing], traceparent: str | None
    ) -> Self:
        """Reopen the record that another node left."""
        inherited = Inheritance(
            epoch,
            attempts=[replace(attempt, ending=attempt.ending or Ending.INTERRUPTED) for attempt in stored.attempts],
            charged=ZERO if stored.outcome is Outcome.RUNNING else Decimal(stored.cost_usd or 0),
            failed_status=stored.status if stored.error else None,
        )
        reopened = replace(stored, outcome=Outcome.RUNNING, status=None, error=None, duration_ms=None)
        record = cls(reopened, seat_id, pricing, traceparent, inherited)
        record._arrived_at -= max((datetime.now(UTC) - stored.created_at).total_seconds(), 0)
        return record

    @property
    def is_settled(self) -> bool:
        return self.state is RecordState.SETTLED

    @property
    def outcome(self) -> Outcome:
        return self._record.outcome

    @property
    def created_at(self) -> datetime:
        return self._record.created_at

    @property
    def requested_model(self) -> str | None:
        return self._record.requested_model

    @property
    def team_id(self) -> int | None:
        return self._record.team_id

    @property
    def end_user(self) -> str | None:
        return self._record.end_user

    @property
    def approximate(self) -> bool:
        return self._record.approximate

    @property
    def age(self) -> float:
        return time.monotonic() - self._arrived_at

    @property
    def has_unfinished_attempt(self) -> bool:
        return bool(self._meters) and self._meters[-1].ending is None

    @property
    def input_is_reported(self) -> bool:
        """Whether the upstream has said what the latest attempt's prompt used."""
        return bool(self._meters) and self._meters[-1].input_is_reported

    @property
    def attempt_count(self) -> int:
        return len(self.inherited.attempts) + len(self._meters)

    def note_request(self, model: str, mode: Mode, *, stream: bool, resumable: bool) -> None:
        self._record.recovery, self._record.resumable = mode, resumable
        self._record.requested_model, self._record.stream = as_name(model), stream

    def note_attribution(self, attribution: Attribution) -> None:
        self._record.end_user, self._record.tags = attribution.end_user, attribution.tags

    def note_end_user(self, name: str | None) -> None:
        self._record.end_user = name

    def note_repairs(self, repairs: set[Repair]) -> None:
        """The set is kept, so repairs that are added to it later are recorded too."""
        self._repairs.append(repairs)

    def note_fault(self, details: FaultDetails) -> None:
        """It is about the latest attempt."""
        self._faults[self._meters[-1]] = details

    def note_give_up(self, reason: GiveUpReason) -> None:
        """The attempt that was to follow the latest fault has not been made after all."""
        self.note_fault(self._faults[self._meters[-1]]._replace(give_up_reason=reason))

    def note_approximate(self, approximate: bool) -> None:
        """It becomes False again if the reader rewinds to the start."""
        self._record.approximate = approximate

    def note_early_finish(self, stop_reason: str | None) -> None:
        """The last attempt was cut, and recovery finished the message with this stop reason."""
        self._added_stop_reason = stop_reason
        self.note_repairs({Repair.MISSING_STOP_REASON})

    def note_cache_miss(self, miss: CacheMiss | None) -> None:
        self._record.cache_miss = miss

    def note_first_token(self) -> None:
        if self._record.first_token_ms is None:
            self._record.first_token_ms = self._elapsed_ms()

    def note_stored_events(self, meter: Meter) -> None:
        """Update what was inherited from a meter that has read the stream's log, which is newer than the record.

        The log shows one attempt's own usage only if there was no other attempt.
        """
        attempts, message = self.inherited.attempts, meter.message
        if message:
            self._record.model, self._record.stop_reason = as_name(message.model), as_name(message.stop_reason)
        if not (len(attempts) == 1 and (known := attempts[0]).ending is Ending.INTERRUPTED and message):
            return
        meter.upstream, meter.request_id, meter.status = known.upstream, known.request_id, 200
        meter.stop(Ending.INTERRUPTED)
        if known.upstream in self.pricing:
            logged = self._priced(meter, known.timing)
            if not logged.estimated or _cost(logged) > _cost(known):
                self.inherited = replace(self.inherited, attempts=[logged])

    def plan_attempt(self, attempt: AttemptPlan) -> None:
        self._move_to(RecordState.PLANNED)
        self._add_attempt(attempt)

    def start_attempt(self, attempt: AttemptPlan) -> tuple[Meter, Stopwatch]:
        self._move_to(RecordState.ATTEMPTED)
        return self._add_attempt(attempt)

    def hand_over(self) -> None:
        self._move_to(RecordState.HANDED_OVER)

    def complete(self) -> None:
        was_unbroken = self.attempt_count == 1 and not self._added_stop_reason
        self.settle(Outcome.COMPLETE if was_unbroken else Outcome.RECOVERED, 200)

    def settle(self, outcome: Outcome, status: int, error: APIError | None = None) -> None:
        """A second call changes how the request ended, but not its cost."""
        was_settled = self.is_settled
        self._move_to(RecordState.SETTLED)
        record = self._record = self._record if was_settled else self._with_attempts()
        record.outcome, record.status = outcome, self.inherited.failed_status or status
        record.error, record.duration_ms = RecordedError.of(error), self._elapsed_ms()
        # The meters hold the request's body, which must not stay in memory while a row waits for the database.
        self._meters, self._stopwatches, self._faults = [], [], {}

    def snapshot(self) -> Record:
        return self._record if self.is_settled else self._with_attempts()

    def progress(self) -> object:
        """Return a value that stays equal for as long as the request uses nothing more."""
        return [meter.progress() for meter in self._meters], self._record.first_token_ms

    def cost(self, tokens_ahead: int = 0) -> Decimal:
        """Return the cost so far, or after up to that many more tokens of output."""
        own = (self._cost_of(meter, meter.billable(tokens_ahead)).usd for meter in self._meters)
        return total([*map(_cost, self.inherited.attempts), *own])

    def _move_to(self, state: RecordState) -> None:
        if state not in _NEXT_STATES[self.state]:
            raise RuntimeError(f"the record {self.id} cannot go from {self.state.name} to {state.name}")
        if self.state is RecordState.PLANNED:
            del self._meters[-1], self._stopwatches[-1]
        self.state = state

    def _add_attempt(self, attempt: AttemptPlan) -> tuple[Meter, Stopwatch]:
        self._meters.append(meter := Meter(attempt))
        self._stopwatches.append(stopwatch := Stopwatch(self._arrived_at))
        return meter, stopwatch

    def _with_attempts(self) -> Record:
        if not self.attempt_count:
            return self._record
        record, message, attempts = self._record, None, [*self.inherited.attempts]
        for meter, stopwatch in zip(self._meters, self._stopwatches, strict=True):
            attempts.append(self._priced(meter, stopwatch.reading()))
            if meter.message and meter.ending is not Ending.UNJOINABLE:
                message = meter.message
        return replace(
            record,
            model=as_name(message.model) if message else record.model,
            stop_reason=self._added_stop_reason or (as_name(message.stop_reason) if message else record.stop_reason),
            repairs=sorted(set(record.repairs).union(*self._repairs)),
            usage=Tokens.total([attempt.usage for attempt in attempts]),
            estimated=any(attempt.estimated for attempt in attempts),
            attempts=attempts,
            **costs_of(attempts, attempts[-1]),
        )

    def _priced(self, meter: Meter, timing: Timing | None) -> PricedAttempt:
        billable = meter.billable()
        attempt = PricedAttempt.of(meter.reading(billable), self._cost_of(meter, billable), timing)
        return replace(attempt, **self._faults[meter]._asdict()) if meter in self._faults else attempt

    def _cost_of(self, meter: Meter, billable: Billable) -> Cost:
        return self.pricing[meter.upstream].cost_of(billable, meter.requested_model)

    def _elapsed_ms(self) -> int:
        return round(self.age * 1000)


def new_record(request_id: str, seat: str, key_id: str, session_id: str | None = None) -> Record:
    return Record(id=request_id, created_at=datetime.now(UTC), seat=seat, key_id=key_id, session_id=as_name(session_id))


def _cost(attempt: PricedAttempt) -> Decimal:
    return Decimal(attempt.cost_usd or 0)
