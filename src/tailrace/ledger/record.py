"""What is kept about a request. Nothing of its prompt or answer is."""

from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.metering.attempt import Attempt, RecordedError
from tailrace.protocol.usage import Tokens
from tailrace.recovery.policy import Mode


class Outcome(StrEnum):
    RUNNING = "running"
    COMPLETE = "complete"
    RECOVERED = "recovered"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"
    INTERRUPTED = "interrupted"


class Record(msgspec.Struct, kw_only=True):
    id: str
    created_at: datetime
    seat: str
    key_id: str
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
    cost_usd: str | None = None
    first_token_ms: int | None = None
    duration_ms: int | None = None
    attempts: list[Attempt] = []

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields


def to_row(record: Record) -> dict[str, Any]:
    row: dict[str, Any] = msgspec.to_builtins(record, builtin_types=[datetime])
    del row["seat"], row["cost_usd"]
    row.update(row.pop("usage"))
    return row


def from_row(row: sa.RowMapping) -> Record:
    usage = {name: row[name] for name in Tokens.__struct_fields__}
    fields = {name: row[name] for name in Record.__struct_fields__ if name in row}
    return msgspec.convert(fields | {"usage": usage}, Record)
