"""Reading a cell. What a spreadsheet writes in its own way is put as a flag would have it, and then read like one."""

import re
import unicodedata
from collections.abc import Sequence

from tailrace.config.values import read_switch
from tailrace.gateway.admin.seats import SEAT_FIELDS

_AMOUNTS = ("budget_usd", "end_user_budget_usd")
_COUNTS = ("concurrency", "rpm", "end_user_rpm")
_DIGITS = re.compile(r"\d(?:[\d.,'\u2019 ]{0,40}\d)?", re.ASCII)
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(
    r"(?P<whole>\d+|[1-9]\d{0,2}(?P<mark>[.,'\u2019 ])\d{3}(?:(?P=mark)\d{3})*)(?:(?!(?P=mark))[.,](?P<fraction>\d+))?"
)


def read_cell(field: str, cell: str, delimiter: str, upstreams: Sequence[str] | None) -> object:
    """Raises ValueError."""
    if field == "suspended":
        return read_switch(cell)
    if field in (*_AMOUNTS, *_COUNTS):
        cell = _DIGITS.sub(lambda found: _plain_number(found[0], delimiter), unicodedata.normalize("NFKC", cell))
    elif field in ("models", "upstreams"):
        cell = re.sub(r"[;\r\n]", ",", cell)
    # `seats list` puts spaces between upstreams, unless a name has one.
    if field == "upstreams" and "," not in cell and cell.casefold() not in map(str.casefold, upstreams or ()):
        cell = ",".join(cell.split())
    return SEAT_FIELDS[field](cell)


def _plain_number(digits: str, delimiter: str) -> str:
    """Spreadsheets write a number as their language does: 1,000.50 or 1.000,50 or 1 000,50."""
    if _THOUSANDS_OR_DECIMALS.fullmatch(digits):
        # Commas between the cells suggest English numbers. But few people write two and a half dollars as 2.500.
        if delimiter == "," and ("," in digits or not digits.endswith("0")):
            return digits
        whole, rest = re.split("[.,]", digits)
        small = f"{whole}.{rest}".rstrip("0").rstrip(".")
        raise ValueError(f"{digits} could mean {whole}{rest} or {small}; write it with no mark between the thousands")
    if not (parts := _GROUPED.fullmatch(digits)):
        return digits
    return f"{re.sub('[^0-9]', '', parts['whole'])}.{parts['fraction'] or ''}".rstrip("0").rstrip(".")
