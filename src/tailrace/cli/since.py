"""The value of `--since`."""

import re
from datetime import UTC, datetime, timedelta

from tailrace.problems import BadInput

_AGE = re.compile(r"(\d+(?:\.\d+)?) *(s|min|h|d|w|(?:second|minute|hour|day|week)s?|m)", re.ASCII | re.IGNORECASE)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_since(text: str) -> datetime:
    text = text.strip()
    try:
        # A capital M could as well be months.
        if (age := _AGE.fullmatch(text)) and age[2] != "M":
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2][0].lower()]: float(age[1])})
        moment = datetime.fromisoformat(text.upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        examples = "a date such as 2026-12-01, a time such as 2026-12-01T09:30, or an age such as 7d, 12h or 30min"
        raise BadInput(f"--since: {text!r} is not {examples}") from None
