"""Printing rows as a table, JSON or CSV."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from cyclopts import Parameter, validators
from rich.cells import cell_len

from tailrace.cli.output.messages import note
from tailrace.gateway.admin.csv_columns import Row, csv_cells
from tailrace.gateway.ledger.reading.reports import TAG
from tailrace.gateway.store.paging import Listing, Page
from tailrace.protocol.request.attribution import tags_as_text
from tailrace.text import one_line

Format = Literal["table", "json", "csv"]
_LIMIT_HELP = "At most this many. A table shows 50 by default, and JSON and CSV show all."
RowLimit = Annotated[int, Parameter(help=_LIMIT_HELP, validator=validators.Number(gte=1, lte=10**12))]

_T = TypeVar("_T")
ROWS_IN_A_TABLE = 50
_SHORT_HEADINGS = {
    "cache_creation_input_tokens": "cache_write",
    "cache_read_input_tokens": "cache_read",
    "estimated_cost_usd": "est. usd",
    "held_by_batches_usd": "batches_hold_usd",
    "recovery_cost_usd": "recovery_usd",
    "cache_miss_reason": "cache_miss",
    "cache_hit_rate": "cache_hits",
    "mean_first_token_ms": "first_token_ms",
}
_SMALLEST_SHOWN = Decimal("0.0001")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    format: Format = "table"
    """How to print them."""
    json: bool = False
    """The same as --format json."""

    @property
    def chosen(self) -> Format:
        return "json" if self.json else self.format


def print_rows(rows: Iterable[Row], columns: Sequence[str], format: Format) -> int:
    """Return how many rows were printed. JSON has every field of a row, while a table and CSV have `columns`."""
    return {"table": _print_table, "json": _print_json, "csv": _print_csv}[format](rows, columns)


def print_used_columns(rows: Iterable[Row], columns: Sequence[str], unused: Row, format: Format) -> int:
    """Like `print_rows`, but a table leaves out a column if it has its value in `unused` in every row."""
    if format == "table":
        rows = list(rows)
        columns = [name for name in columns if name not in unused or any(row[name] != unused[name] for row in rows)]
    return print_rows(rows, columns, format)


def print_newest(
    listing: Callable[[Page], Listing[_T]],
    show: Callable[[_T], Row],
    columns: Sequence[str],
    format: Format,
    limit: int | None,
    first: str = "newest",
) -> int:
    found = listing(Page(limit or (ROWS_IN_A_TABLE if format == "table" else None)))
    count = print_rows(map(show, found), columns, format)
    if found.next and not limit:
        note(f"These are the {first} {count}. --limit shows more.")
    return count


def _print_json(rows: Iterable[Row], _: Sequence[str]) -> int:
    count = 0
    print("[", end="")
    for count, row in enumerate(rows, 1):
        print("\n" if count == 1 else ",\n", json.dumps(row, default=msgspec.to_builtins), sep="", end="")
    print("\n]" if count else "]")
    return count


def _print_csv(rows: Iterable[Row], columns: Sequence[str]) -> int:
    writer, count = csv.writer(sys.stdout, lineterminator="\n"), 0
    writer.writerow(columns)
    for row in rows:
        writer.writerow(csv_cells(row, columns))
        count += 1
    return count


def _print_table(rows: Iterable[Row], columns: Sequence[str]) -> int:
    # A line is never wrapped or cut, so that an id can be copied and grep sees a whole row.
    values = [[_typed(column, row[column]) for column in columns] for row in rows]
    lines = [[_heading(column) for column in columns], *([_table_cell(value) for value in row] for row in values)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = [any(type(row[index]) in (int, _Share, Decimal) for row in values) for index in range(len(columns))]
    for line in lines:
        print("  ".join(map(_padded, line, widths, numeric)).rstrip())
    return len(values)


class _Share(float):
    pass


def _typed(column: str, value: Any) -> Any:
    if value is None or column.startswith(TAG):
        return value
    return Decimal(value) if column.endswith("_usd") else _Share(value) if column.endswith("_rate") else value


def _heading(column: str) -> str:
    if column.startswith(TAG):
        return column.upper()
    return (
        _SHORT_HEADINGS.get(column, column).removesuffix("_tokens").replace("_at", " (utc)").replace("_", " ").upper()
    )


def _table_cell(value: Any) -> str:
    match value:
        case None:
            return "-"
        case list() | tuple():
            return one_line(",".join(value)) or "-"
        case dict():
            return one_line(tags_as_text(value)) or "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case _Share():
            return f"{value:.0%}"
        case Decimal():
            return f"<{_SMALLEST_SHOWN}" if 0 < value < _SMALLEST_SHOWN else f"{value:,.4f}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
    return one_line(str(value))


def _padded(text: str, width: int, to_the_right: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if to_the_right else text + padding
