"""The record of a request that is still running."""

import secrets
import time
from datetime import UTC, datetime

from msgspec.structs import replace

from tailrace.ledger.record import Outcome, Record
from tailrace.metering.attempt import RecordedError, as_name
from tailrace.metering.meter import Meter
from tailrace.protocol.api_error import APIError
from tailrace.protocol.repairs import Repair
from tailrace.protocol.request import RequestBody
from tailrace.protocol.usage import Tokens
from tailrace.recovery.fault import Ending
from tailrace.recovery.machine import Send
from tailrace.recovery.policy import Mode


class Entry:
    def __init__(self, seat_id: int, seat: str, key_id: str, session_id: str | None) -> None:
        # Ids that rise with time are added at the end of the table's index.
        self.id = f"trq_{time.time_ns() // 1000:014x}{secrets.token_hex(8)}"
        self.seat_id = seat_id
        self.stored = False
        """Whether the record has been committed with an attempt in it."""
        self._record = Record(
            id=self.id, created_at=datetime.now(UTC), seat=seat, key_id=key_id, session_id=as_name(session_id)
        )
        self._started = time.monotonic()
        self._meters: list[Meter] = []
        self._repairs: list[set[Repair]] = []

    @property
    def running(self) -> bool:
        return self._record.outcome is Outcome.RUNNING

    @property
    def age(self) -> float:
        return time.monotonic() - self._started

    def note_request(self, body: RequestBody, mode: Mode, *, resumable: bool) -> None:
        self._record.recovery, self._record.resumable = mode, resumable
        self._record.requested_model, self._record.stream = as_name(body.model), body.stream

    def note_repairs(self, repairs: set[Repair]) -> None:
        """The set may still grow."""
        self._repairs.append(repairs)

    def note_approximate(self) -> None:
        self._record.approximate = True

    def note_first_token(self) -> None:
        self._record.first_token_ms = self._elapsed_ms()

    def start_attempt(self, attempt: Send) -> Meter:
        self._meters.append(meter := Meter(attempt))
        return meter

    def complete(self) -> None:
        self.settle(Outcome.COMPLETE if len(self._meters) == 1 else Outcome.RECOVERED, 200)

    def settle(self, outcome: Outcome, status: int, error: APIError | None = None) -> None:
        self._record.outcome, self._record.status, self._record.duration_ms = outcome, status, self._elapsed_ms()
        self._record.error = RecordedError.of(error)
        # The meters hold the request's body, which must not stay in memory while a row waits for the database.
        self._record, self._meters = self.snapshot(), []

    def snapshot(self) -> Record:
        if not self._meters:
            return self._record
        attempts = [meter.reading() for meter in self._meters]
        used = (meter for meter in reversed(self._meters) if meter.ending is not Ending.UNJOINABLE)
        message = next((meter.message for meter in used if meter.message), None)
        return replace(
            self._record,
            model=as_name(message and message.model),
            stop_reason=as_name(message and message.stop_reason),
            repairs=sorted({repair for repairs in self._repairs for repair in repairs}),
            usage=Tokens.total(attempt.usage for attempt in attempts),
            estimated=any(attempt.estimated for attempt in attempts),
            attempts=attempts,
        )

    def _elapsed_ms(self) -> int:
        return round(self.age * 1000)
