"""Dates, times and lengths of time as people type them. Each reader raises ValueError."""

import re
from datetime import UTC, date, datetime, time, timedelta

from tailrace.accounts.limits import Period
from tailrace.ledger.selection import DAY, midnight_before

_LENGTH = re.compile(
    r"(\d+(?:\.\d+)?) *(s|secs?|mins?|h|hrs?|d|w|(?:second|minute|hour|day|week)s?|m)(?: ago)?",
    re.ASCII | re.IGNORECASE,
)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_MONTH_OR_DAY = re.compile(r"(\d{4})[-/.](\d{1,2})(?:[-/.](\d{1,2}))?", re.ASCII)
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_YEARS = range(2, 9999)


def read_since(value: object) -> datetime:
    """A day or a month stands for its start."""
    return _span(value, -1)[0]


def read_until(value: object) -> datetime:
    """A day or a month stands for its end."""
    return _span(value, -1)[1]


def read_expiry(value: object) -> datetime | None:
    if value is None or str(value).strip().lower() in ("never", "none"):
        return None
    if (expiry := _span(value, 1)[1]) <= datetime.now(UTC) or str(value).strip().lower().endswith("ago"):
        raise ValueError(f"{value!r} is in the past")
    return expiry


def read_overlap(value: object) -> timedelta:
    text = "0" if value is None else str(value).strip()
    # As in the settings, a bare number is seconds.
    length = _length(text) or _length(f"{text}s") if len(text) < 20 else None
    if length is None or length > timedelta(days=365):
        raise ValueError("expected a time of up to a year, such as 30min, 12h or 7d")
    return length


def _span(value: object, direction: int) -> tuple[datetime, datetime]:
    text = str(value).strip()
    try:
        start, end = _read_span(text, direction)
        if start.year in _YEARS and end.year in _YEARS:
            return start, end
    except (ValueError, OverflowError):
        pass
    relative = "an age" if direction < 0 else "a time from now"
    examples = f"a date such as 2026-12-01, a time such as 2026-12-01T09:30, or {relative} such as 7d, 12h or 30min"
    raise ValueError(f"{text[:100]!r} is not {examples}")


def _read_span(text: str, direction: int) -> tuple[datetime, datetime]:
    now = datetime.now(UTC)
    if (length := _length(text)) is not None:
        return now + direction * length, now + direction * length
    if text.lower() in _DAYS_FROM_TODAY:
        start = midnight_before(now) + _DAYS_FROM_TODAY[text.lower()] * DAY
        return start, start + DAY
    if parts := _MONTH_OR_DAY.fullmatch(text):
        start = datetime(int(parts[1]), int(parts[2]), int(parts[3] or 1), tzinfo=UTC)
        return start, start + DAY if parts[3] else Period.MONTH.end(start)
    if len(text) <= len("2026-W52-6"):
        start = datetime.combine(date.fromisoformat(text.upper()), time(), UTC)
        return start, start + DAY
    moment = datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
    moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return moment, moment


def _length(text: str) -> timedelta | None:
    # A capital M could as well be months.
    if not (length := _LENGTH.fullmatch(text)) or length[2] == "M" or float(length[1]) > 10**8:
        return None
    return timedelta(**{_UNITS[length[2][0].lower()]: float(length[1])})
