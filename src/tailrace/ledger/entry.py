"""The record of a request that is still running."""

import secrets
import time
from datetime import UTC, datetime

from msgspec.structs import replace

from tailrace.ledger.meter import Meter
from tailrace.ledger.record import Outcome, Record, RecordedError
from tailrace.protocol.api_error import APIError
from tailrace.protocol.repairs import Repair
from tailrace.protocol.request import RequestBody
from tailrace.protocol.usage import Tokens
from tailrace.text import one_line

# Names and messages are other people's, and may be of any length.
_MAX_NAME = 200
_MAX_MESSAGE = 1000


class Entry:
    def __init__(self, seat_id: int, seat: str, key_id: str, session_id: str | None) -> None:
        # Ids that rise with time are added at the end of the table's index.
        self.id = f"trq_{time.time_ns() // 1000:014x}{secrets.token_hex(8)}"
        self.seat_id = seat_id
        self.stored = False
        """Whether any state of this record has been committed."""
        self._record = Record(
            id=self.id, created_at=datetime.now(UTC), seat=seat, key_id=key_id, session_id=_name(session_id)
        )
        self._started = time.monotonic()
        self._meters: list[Meter] = []
        self._repairs: list[set[Repair]] = []

    @property
    def running(self) -> bool:
        return self._record.outcome is Outcome.RUNNING

    def note_request(self, body: RequestBody) -> None:
        self._record.requested_model, self._record.stream = _name(body.model), body.stream

    def note_repairs(self, repairs: set[Repair]) -> None:
        """The set may still grow."""
        self._repairs.append(repairs)

    def note_first_token(self) -> None:
        self._record.first_token_ms = self._elapsed_ms()

    def start_attempt(self, upstream: str, body: RequestBody) -> Meter:
        self._meters.append(meter := Meter(upstream, body))
        return meter

    def settle(self, outcome: Outcome, status: int, error: APIError | None = None) -> None:
        self._record.outcome, self._record.status, self._record.duration_ms = outcome, status, self._elapsed_ms()
        if error:
            self._record.error = RecordedError(one_line(error.type, _MAX_NAME), one_line(error.message, _MAX_MESSAGE))
        # The meters hold the request's body, which must not stay in memory while a row waits for the database.
        self._record, self._meters = self.snapshot(), []

    def snapshot(self) -> Record:
        if not self._meters:
            return self._record
        attempts = [meter.reading() for meter in self._meters]
        message = next((meter.message for meter in reversed(self._meters) if meter.message), None)
        return replace(
            self._record,
            model=_name(message and message.model),
            stop_reason=_name(message and message.stop_reason),
            repairs=sorted({repair for repairs in self._repairs for repair in repairs}),
            usage=Tokens.total(attempt.usage for attempt in attempts),
            estimated=any(attempt.estimated for attempt in attempts),
            attempts=attempts,
        )

    def _elapsed_ms(self) -> int:
        return round((time.monotonic() - self._started) * 1000)


def _name(text: object) -> str | None:
    return one_line(text, _MAX_NAME) if isinstance(text, str) and text else None
