"""Rows for a terminal, a program or a spreadsheet."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec
from rich.cells import cell_len

from tailrace.text import one_line, spreadsheet_cell

Format = Literal["table", "json", "csv"]
Row = Mapping[str, Any]


def print_rows(rows: Iterable[Row], columns: Sequence[str], format: Format) -> int:
    """Returns how many there were. JSON holds every field of a row, and the others hold `columns`."""
    return {"table": _print_table, "json": _print_json, "csv": _print_csv}[format](rows, columns)


def note(message: str) -> None:
    print(one_line(message), file=sys.stderr)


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
        writer.writerow(_csv_cell(row[column]) for column in columns)
        count += 1
    return count


def _csv_cell(value: Any) -> Any:
    value = " ".join(value) if isinstance(value, list | tuple) else msgspec.to_builtins(value)
    if isinstance(value, bool):
        return str(value).lower()
    return spreadsheet_cell(value) if isinstance(value, str) else value


def _print_table(rows: Iterable[Row], columns: Sequence[str]) -> int:
    # A line is never wrapped or cut, so that an id can be copied and grep sees a whole row.
    values = [[row[column] for column in columns] for row in rows]
    lines = [[_heading(column) for column in columns], *([_table_cell(value) for value in row] for row in values)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = [any(type(row[index]) is int for row in values) for index in range(len(columns))]
    for line in lines:
        print("  ".join(map(_padded, line, widths, numeric)).rstrip())
    return len(values)


def _heading(column: str) -> str:
    short = {"cache_creation_input_tokens": "cache_write", "cache_read_input_tokens": "cache_read"}
    return short.get(column, column).removesuffix("_tokens").replace("_at", " (utc)").replace("_", " ").upper()


def _table_cell(value: Any) -> str:
    match value:
        case None:
            return "-"
        case list() | tuple():
            return one_line(",".join(value)) or "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}"
    return one_line(str(value))


def _padded(text: str, width: int, to_the_right: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if to_the_right else text + padding
