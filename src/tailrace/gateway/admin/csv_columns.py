"""The columns and cells of CSV exports, which the commands and the console share."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from tailrace.gateway.ledger.cache_miss import CacheMiss
from tailrace.gateway.ledger.record import Record
from tailrace.protocol.message.usage import Tokens
from tailrace.protocol.request.attribution import tags_as_text
from tailrace.text import spreadsheet_cell

Row = Mapping[str, Any]

_CACHE_MISS_COLUMNS = {f"cache_miss_{field}": field for field in CacheMiss.__struct_fields__}
COUNT_COLUMNS = [*Tokens.__struct_fields__, "estimated"]
RECORD_COLUMNS = [
    *("id", "created_at", "seat", "key_id", "session_id", "requested_model", "model", "stream", "recovery"),
    *("outcome", "status", "stop_reason", "error_type", "error_message", "repairs", "approximate", *COUNT_COLUMNS),
    *("cost_usd", "first_token_ms", "duration_ms", "resumable", "estimated_cost_usd", "recovery_cost_usd"),
    *("upstream", "batch_id"),
    *_CACHE_MISS_COLUMNS,
    *("team", "end_user", "tags"),
]


def record_as_row(record: Record) -> Row:
    error = record.error
    return {
        **asdict(record),
        **asdict(record.usage),
        "upstream": record.attempts[-1].upstream if record.attempts else None,
        "batch_id": record.batch and record.batch.id,
        "error_type": error and error.type,
        "error_message": error and error.message,
        **{column: getattr(record.cache_miss, field, None) for column, field in _CACHE_MISS_COLUMNS.items()},
    }


def csv_cells(row: Row, columns: Sequence[str]) -> list[Any]:
    return [value if type(value := row[column]) is int else _csv_cell(value) for column in columns]


def _csv_cell(value: Any) -> Any:
    if isinstance(value, dict):
        value = tags_as_text(value)
    elif type(value) is not str:
        value = _joined(value) if isinstance(value, list | tuple) else msgspec.to_builtins(value)
    if isinstance(value, bool):
        return str(value).lower()
    return spreadsheet_cell(value) if isinstance(value, str) else value


def _joined(names: Sequence[str]) -> str:
    """If a name has a space, as an upstream's may, a comma ends each name."""
    return "".join(f"{name}," for name in names) if any(" " in name for name in names) else " ".join(names)
