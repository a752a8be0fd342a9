"""What is kept about a request. Nothing of its prompt or answer is."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Self

import msgspec
import sqlalchemy as sa

from tailrace.protocol.api_error import APIError
from tailrace.protocol.usage import Tokens
from tailrace.recovery.fault import Ending
from tailrace.recovery.policy import Mode
from tailrace.recovery.table import Method
from tailrace.text import one_line

# Names and messages are other people's, and may be of any length.
_MAX_NAME = 200
_MAX_MESSAGE = 1000


def as_name(text: object) -> str | None:
    return one_line(text, _MAX_NAME) if isinstance(text, str) and text else None


class Outcome(StrEnum):
    RUNNING = "running"
    COMPLETE = "complete"
    RECOVERED = "recovered"
    FAILED = "failed"
    ABANDONED = "abandoned"
    INTERRUPTED = "interrupted"


class RecordedError(msgspec.Struct, frozen=True):
    type: str
    message: str

    @classmethod
    def of(cls, error: APIError | None) -> Self | None:
        return cls(as_name(error.type) or "", one_line(error.message, _MAX_MESSAGE)) if error else None


class Attempt(msgspec.Struct, frozen=True, kw_only=True):
    upstream: str
    method: Method = Method.FIRST
    request_id: str | None
    status: int | None
    ending: Ending | None
    error: RecordedError | None = None
    usage: Tokens
    estimated: bool
    reported_usage: dict[str, Any] | None
    """The upstream's own usage object, with every detail that bears on the price."""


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
