"""Finding the header and the rows in a CSV file of seats, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise, repeat
from typing import NamedTuple

from tailrace.gateway.admin.limits.values import SEAT_LIMITS
from tailrace.problems import BadInput
from tailrace.text import one_line, without_formula_guard
from tailrace.user_input import advice_on, folded

MAX_BYTES = 2_000_000
_MAX_ROWS = 5_000
_MAX_PROBLEMS = 200
_ROWS_SEARCHED_FOR_HEADER = 20
_DELIMITERS = ",;\t"
_SPLIT_NUMBER = re.compile(r"\$?\d{1,3},\d{3}(?:\.\d+)?")
_FIELD_OF = {field.removesuffix("_usd"): field for field in ("team", *SEAT_LIMITS)} | {"seat": "name", "name": "name"}
# `seats list` writes these too.
_IGNORED = ("created_at", "active_keys", "spent", "resets_at", "held_by_batches")


class BadRows(BadInput):
    def __init__(self, problems: list[tuple[int, str]]) -> None:
        more = " or more" * (len(problems) == _MAX_PROBLEMS)
        super().__init__(f"the file has {len(problems)}{more} problem{'s' * (len(problems) > 1)}; nothing was changed")
        self.lines = [f"row {row}: {problem}" for row, problem in sorted(problems, key=lambda pair: pair[0])]


class Problems:
    """What is wrong with a file, gathered so that it can all be put right at once."""

    def __init__(self) -> None:
        self._found: list[tuple[int, str]] = []

    def add(self, row: int, problem: str) -> None:
        self._found.append((row, problem))
        if len(self._found) == _MAX_PROBLEMS:
            self.raise_if_any()

    def raise_if_any(self) -> None:
        if self._found:
            raise BadRows(self._found)


class SheetRow(NamedTuple):
    number: int
    """As a spreadsheet numbers it, where a cell's line breaks do not count."""
    cells: dict[str, str]
    """By the field of a seat that each one sets."""


class Sheet(NamedTuple):
    delimiter: str
    rows: list[SheetRow]
    problems: Problems


def read_sheet(content: bytes) -> Sheet:
    """Raises BadInput if it is of no use at all."""
    text, problems = _decoded(content), Problems()
    header_number, delimiter = _find_header(text)
    rows = _rows_in(text, delimiter, problems)
    for number, above in islice(rows, header_number - 1):
        # One cell is a title, or Excel's `sep=;`.
        if sum(map(bool, above)) > 1:
            problems.add(number, f"it is above the header in row {header_number}; move it below, or remove it")
    _, header = next(rows, (0, []))
    fields, found = _fields_in(header, header_number, problems), list[SheetRow]()
    for number, cells in rows:
        if not any(cells) or cells == header:
            continue
        if len(found) == _MAX_ROWS:
            raise BadInput(f"the file has more than {_MAX_ROWS:,} seats; split it into several")
        if _has_stray_cell(header, cells):
            problems.add(number, f"it has a cell under no heading; put quotes around a value that has {delimiter!r}")
        else:
            found.append(SheetRow(number, {field: "".join(cells[at : at + 1]) for field, at in fields.items()}))
    return Sheet(delimiter, found, problems)


def _decoded(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise BadInput(f"the file is larger than {MAX_BYTES // 10**6} MB; split it into several")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadInput(f'line {line} of the file is not UTF-8 text; save the sheet as "CSV UTF-8"') from None


def _find_header(text: str) -> tuple[int, str]:
    """Return its number and the delimiter. It is the first row that has the heading of the seats' names."""
    candidates = [
        (number, delimiter)
        for delimiter in _DELIMITERS
        for number, cells in islice(_rows_in(text, delimiter, Problems(), strict=False), _ROWS_SEARCHED_FOR_HEADER)
        if any(_FIELD_OF.get(_column(cell)) == "name" for cell in cells if cell)
    ]
    if not candidates:
        raise BadInput(
            "the file has no header with a column named seat; begin it with a row such as seat,team,budget, "
            "in UTF-8 and with commas, semicolons or tabs between the cells"
        )
    return min(candidates, key=lambda candidate: candidate[0])


def _rows_in(text: str, delimiter: str, problems: Problems, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    number = 0
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [without_formula_guard(cell.strip()) for cell in cells]
    except csv.Error as error:
        problems.add(number + 1, f"its quotes do not pair up ({one_line(str(error))}), so the rest was not read")


def _column(heading: str) -> str:
    """`Budget (USD)`, `budget_usd` and `BUDGET` are one column."""
    return "_".join(re.findall(r"[^\W_]+", folded(heading))).removesuffix("_usd")


def _fields_in(header: list[str], number: int, problems: Problems) -> dict[str, int]:
    """Return each field's place in a row."""
    places: dict[str, int] = {}
    for place, heading in enumerate(header):
        if not heading or (column := _column(heading[:100])) in _IGNORED:
            continue
        if (field := _FIELD_OF.get(column)) is None:
            problems.add(
                number, f"{one_line(heading, 100)!r} is not a column; {advice_on(column, _FIELD_OF, 'columns')}"
            )
        elif places.setdefault(field, place) != place:
            problems.add(number, f"{header[places[field]]!r} and {heading!r} are the same column; keep one")
    return places


def _has_stray_cell(header: list[str], cells: list[str]) -> bool:
    if any(cell and not heading for cell, heading in zip(cells, chain(header, repeat("")), strict=False)):
        return True
    # 1,500 without quotes may have pushed only a blank cell out of the row.
    return len(cells) > len(header) and any(_SPLIT_NUMBER.fullmatch(f"{one},{other}") for one, other in pairwise(cells))
