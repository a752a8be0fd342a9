"""`tailrace usage` and `tailrace requests`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import sqlalchemy as sa
from cyclopts import Parameter, validators
from msgspec.structs import asdict

from tailrace.accounts.seats import find_seat
from tailrace.cli.data_options import DataOptions
from tailrace.cli.since import read_since
from tailrace.cli.tables import Format, Row, note, print_rows
from tailrace.ledger.nodes import mark_interrupted
from tailrace.ledger.record import Record
from tailrace.ledger.reports import Grouping, Selection, list_records, usage_columns, usage_totals
from tailrace.protocol.usage import Tokens

_ROWS_IN_A_TABLE = 50
_COUNTS = [*Tokens.__struct_fields__, "estimated"]
_TABLE_COLUMNS = ["created_at", "id", "seat", "model", "outcome", *_COUNTS, "error_type"]
_CSV_COLUMNS = [
    *(
        "id",
        "created_at",
        "seat",
        "key_id",
        "session_id",
        "requested_model",
        "model",
        "stream",
        "recovery",
        "outcome",
        "status",
    ),
    *("stop_reason", "error_type", "error_message", "repairs", "approximate", *_COUNTS, "cost_usd"),
    *("first_token_ms", "duration_ms", "resumable"),
]


def usage(
    *,
    by: Grouping = "seat",
    since: str | None = None,
    seat: str | None = None,
    format: Format = "table",
    json: bool = False,
    data: DataOptions = DataOptions(),
) -> None:
    """Show totals from the ledger.

    Parameters
    ----------
    by
        What each row stands for. Days are in UTC.
    since
        A date or time such as 2026-12-01 (UTC unless it says otherwise), or an age such as 7d or 12h.
    seat
        Only this seat.
    format
        How to print them.
    json
        The same as --format json.
    """
    format = "json" if json else format
    with _ledger(data, seat, since) as (connection, selection):
        count = print_rows(usage_totals(connection, selection, by), usage_columns(by), format)
    if not count:
        _note_none(data)


def requests(
    *,
    since: str | None = None,
    seat: str | None = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10**12))] | None = None,
    format: Format = "table",
    json: bool = False,
    data: DataOptions = DataOptions(),
) -> None:
    """Show records from the ledger, newest first.

    Parameters
    ----------
    since
        A date or time such as 2026-12-01 (UTC unless it says otherwise), or an age such as 7d or 12h.
    seat
        Only this seat.
    limit
        At most this many. A table shows 50 by default, and JSON and CSV show all.
    format
        How to print them.
    json
        The same as --format json.
    """
    format = "json" if json else format
    shown = limit or (_ROWS_IN_A_TABLE if format == "table" else None)
    with _ledger(data, seat, since) as (connection, selection):
        rows = map(Record.to_dict if format == "json" else _flat, list_records(connection, selection, shown))
        count = print_rows(rows, _TABLE_COLUMNS if format == "table" else _CSV_COLUMNS, format)
    if not count:
        _note_none(data)
    elif count == shown and not limit:
        note(f"These are the newest {count}. --limit shows more.")


@contextmanager
def _ledger(data: DataOptions, seat: str | None, since: str | None) -> Iterator[tuple[sa.Connection, Selection]]:
    start = None if since is None else read_since(since)
    with data.store() as store:
        mark_interrupted(store)
        with store.reading() as connection:
            yield connection, Selection(None if seat is None else find_seat(connection, seat).id, start)


def _flat(record: Record) -> Row:
    error = record.error
    return {
        **asdict(record),
        **asdict(record.usage),
        "error_type": error and error.type,
        "error_message": error and error.message,
    }


def _note_none(data: DataOptions) -> None:
    note(f"No such requests are recorded in {data.settings().data_dir}")
