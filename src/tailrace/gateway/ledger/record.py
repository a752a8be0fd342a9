"""What is kept about a request. Nothing of its prompt or answer is."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec
from msgspec.structs import asdict, astuple, replace

from tailrace.billing.metering.attempt import RecordedError
from tailrace.billing.prices.money import exact_total
from tailrace.gateway.ledger.cache_miss import CacheMiss
from tailrace.gateway.ledger.priced_attempt import PricedAttempt
from tailrace.gateway.store.paging import Row, columns_of
from tailrace.gateway.store.scope import Scope
from tailrace.protocol.message.api_error import STATUS_OF_TYPE
from tailrace.protocol.message.usage import Tokens
from tailrace.protocol.repairs import Repair
from tailrace.protocol.wire.strict_json import as_text, loads
from tailrace.recovery.fault import Ending
from tailrace.recovery.policy import Mode

ID_KIND = "trq"
"""A record's id begins with this and an underscore."""
SHARED_MEASURES = (*Tokens.__struct_fields__, "cost_usd", "estimated_cost_usd", "recovery_cost_usd")
"""What an upstream's share of a request holds."""

_KNOWN_ERROR_TYPES = {*STATUS_OF_TYPE, Ending.ABANDONED.value}


class Outcome(StrEnum):
    RUNNING = "running"
    COMPLETE = "complete"
    RECOVERED = "recovered"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"
    INTERRUPTED = "interrupted"


class RecordedBatch(msgspec.Struct, frozen=True):
    """What is unknown is None, as the counts of results are until the batch ends."""

    id: str | None = None
    requests: int | None = None
    succeeded: int | None = None
    errored: int | None = None
    canceled: int | None = None
    expired: int | None = None
    answers: int | None = None
    """The results that this record pays for, which are those of its model."""


class Record(msgspec.Struct, kw_only=True):
    id: str
    created_at: datetime
    seat: str
    key_id: str
    team: str | None = None
    team_id: int | None = None
    """The team that the seat was in at the time."""
    end_user: str | None = None
    tags: dict[str, str] = {}
    session_id: str | None = None
    requested_model: str | None = None
    model: str | None = None
    stream: bool | None = None
    recovery: Mode | None = None
    resumable: bool = False
    outcome: Outcome = Outcome.RUNNING
    status: int | None = None
    stop_reason: str | None = None
    error: RecordedError | None = None
    repairs: list[str] = []
    approximate: bool = False
    usage: Tokens = Tokens(0, 0, 0, 0)
    estimated: bool = False
    cost_usd: str | None = "0"
    estimated_cost_usd: str | None = "0"
    recovery_cost_usd: str | None = "0"
    first_token_ms: int | None = None
    duration_ms: int | None = None
    attempts: list[PricedAttempt] = []
    batch: RecordedBatch | None = None
    cache_miss: CacheMiss | None = None

    @property
    def finished_early(self) -> bool:
        """Whether the gateway added the stop reason after a whole tool call or compaction, with no further attempt."""
        if self.outcome is not Outcome.RECOVERED or Repair.MISSING_STOP_REASON not in self.repairs:
            return False
        return self.stop_reason in ("tool_use", "compaction") and self.attempts[-1].ending is not Ending.COMPLETE

    def for_caller(self) -> "Record":
        """Leave out what may name the operator's account."""
        return replace(self, attempts=[replace(attempt, withheld_error=None) for attempt in self.attempts])

    def shown_in(self, scope: Scope) -> "Record":
        """Someone who sees only a part of the gateway is told no more about the operator's account than a caller."""
        return self if scope.is_everything else self.for_caller()

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


def to_row(record: Record) -> dict[str, Any]:
    row: dict[str, Any] = msgspec.to_builtins(record, builtin_types=[datetime])
    del row["seat"], row["team"]
    row.update(row.pop("usage"))
    row["tags"] = as_text(record.tags) if record.tags else None
    return row | upstream_columns(record.attempts)


def upstream_columns(attempts: Sequence[PricedAttempt]) -> dict[str, Any]:
    """Return the last attempt's upstream, and each upstream's share of the spending if another one had any."""
    last = attempts[-1].upstream if attempts else ""
    others = {one.upstream for one in attempts if one.upstream != last and (one.cost_lines or any(astuple(one.usage)))}
    shares = {name: _spent_at(name, attempts) for name in (*sorted(others), last)} if others else None
    return {"upstream": last, "upstream_shares": shares}


def costs_of(attempts: Sequence[PricedAttempt], last: PricedAttempt) -> dict[str, Any]:
    """Return what these attempts cost. All but the request's last one went on recovery."""
    return {
        "cost_usd": exact_total([one.cost_usd or "0" for one in attempts]),
        "estimated_cost_usd": exact_total([line.usd for one in attempts for line in one.cost_lines if line.estimated]),
        "recovery_cost_usd": exact_total([one.cost_usd or "0" for one in attempts if one is not last]),
    }


def _spent_at(upstream: str, attempts: Sequence[PricedAttempt]) -> dict[str, Any]:
    there = [one for one in attempts if one.upstream == upstream]
    return asdict(Tokens.total(one.usage for one in there)) | costs_of(there, attempts[-1])


def from_row(row: Row) -> Record:
    columns = columns_of(row)
    return msgspec.convert(columns | {"usage": columns, "tags": loads(row.tags) if row.tags else {}}, Record)


def error_type_of(error: RecordedError | None) -> str | None:
    """Return all that metrics, spans and log lines may say of an error, whose message could quote a prompt."""
    if error is None:
        return None
    # An upstream can send any text as the type.
    return error.type if error.type in _KNOWN_ERROR_TYPES else "other"
