"""Reading the times in reports' periods and keys' expiry. A reader raises ValueError for a bad value."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tailrace.config.durations import read_duration
from tailrace.gateway.accounts.limits.seat_limits import Period
from tailrace.gateway.admin.fields import says_none
from tailrace.gateway.ledger.reading.selection import DAY, midnight_before

_DAY = r"\d{4}-\d\d-\d\d|\d{8}|\d{4}-?W\d\d(?:-?\d)?"
# This is ISO 8601, and a little more. In a URL's query, the plus sign of an offset turns into a space.
_MOMENT = re.compile(
    rf"(?P<day>{_DAY})(?:[T _](?P<time>\d[\d:.,]*))? ?(?:Z|UTC|(?P<offset>[-+ ]\d\d(?::?\d\d)?))?", re.ASCII
)
_MONTH_OR_DAY = re.compile(r"(\d{4})[-/.](\d{1,2})(?:[-/.](\d{1,2}))?", re.ASCII)
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_PERIOD = re.compile(r"(this|last) (week|month)")

_Span = tuple[datetime, datetime]


def read_since(value: object) -> datetime:
    """A day, a week or a month stands for its start here."""
    # "in 3d" may be meant as "in the last 3 days", and would then give an empty report with no warning.
    if (duration := read_duration(value)) and duration.direction > 0:
        raise ValueError(f"{str(value)[:100]!r} is in the future; for an age, leave out 'in'")
    return _span(value, -1)[0]


def read_until(value: object) -> datetime:
    """A day, a week or a month stands for its end here."""
    return _span(value, -1)[1]


def read_whole_month(value: object) -> _Span:
    with suppress(ValueError):
        start, end = _span(_in_digits(str(value)), -1)
        if (start, end) == (Period.MONTH.start(start), Period.MONTH.end(start)):
            return start, end
    raise ValueError("expected a month with its year, such as 2026-11, or `this month` or `last month`")


def read_first_day_to_keep(value: object) -> datetime:
    age = read_duration(value, irreversible=True)
    if (day := midnight_before(read_since(value))) > datetime.now(UTC):
        raise ValueError("it is in the future")
    if age and age.length < DAY:
        raise ValueError("expected an age of a day or more, or a date, since only whole days are deleted")
    return day


def read_expiry(value: object) -> datetime | None:
    if says_none(value):
        return None
    if (expiry := _span(value, 1, irreversible=True)[1]) <= datetime.now(UTC):
        raise ValueError(f"{value!r} is in the past")
    return expiry


def read_overlap(value: object) -> timedelta:
    if says_none(value) or value in (0, "0"):
        return timedelta()
    duration = read_duration(value, irreversible=True)
    if duration and duration.direction < 0:
        raise ValueError(f"{str(value)[:100]!r} is in the past")
    if not duration or duration.length > 365 * DAY:
        raise ValueError("expected a time with its unit, of up to a year, such as 30min, 12h or 7d")
    return duration.length


def _span(value: object, direction: int, *, irreversible: bool = False) -> _Span:
    """Return the start and end of the time named. A duration with no "in" or "ago" goes in `direction` from now."""
    duration = read_duration(text := str(value).strip(), irreversible=irreversible)
    try:
        if duration:
            start = end = datetime.now(UTC) + (duration.direction or direction) * duration.length
        else:
            start, end = _named_span(text.lower()) or _dated_span(text)
        # Reports widen a period to whole days, which would overflow in the last year.
        if end.year < datetime.max.year:  # noqa: DTZ901
            return start, end
    except (ValueError, OverflowError):
        pass
    relative = "an age" if direction < 0 else "a time from now"
    examples = f"a date such as 2026-12-01, a time such as 2026-12-01T09:30, or {relative} such as 7d, 12h or 30min"
    raise ValueError(f"{text[:100]!r} is not {examples}")


def _in_digits(month: str) -> str:
    """A browser's field, a spreadsheet and a person each write a month in their own way."""
    for form in ("%B %Y", "%b %Y", "%m/%Y"):
        with suppress(ValueError):
            return f"{datetime.strptime(month.strip(), form).replace(tzinfo=UTC):%Y-%m}"
    return month


def _named_span(words: str) -> _Span | None:
    now = datetime.now(UTC)
    if words in _DAYS_FROM_TODAY:
        start = midnight_before(now) + _DAYS_FROM_TODAY[words] * DAY
        return start, start + DAY
    if named := _PERIOD.fullmatch(words):
        period = Period(named[2])
        within = now if named[1] == "this" else period.start(now) - DAY
        return period.start(within), period.end(within)
    return (now, now) if words == "now" else None


def _dated_span(text: str) -> _Span:
    if parts := _MONTH_OR_DAY.fullmatch(text):
        start = datetime(int(parts[1]), int(parts[2]), int(parts[3] or 1), tzinfo=UTC)
        return start, start + DAY if parts[3] else Period.MONTH.end(start)
    if not (parts := _MOMENT.fullmatch(text.upper())):
        raise ValueError
    time = re.sub(r"^\d:", r"0\g<0>", parts["time"] or "00")
    offset = (parts["offset"] or "Z").replace(" ", "+")
    start = datetime.fromisoformat(f"{parts['day']}T{time}{offset}").astimezone(UTC)
    days = 0 if parts["time"] else 7 if parts["day"][-3] == "W" else 1
    return start, start + days * DAY
