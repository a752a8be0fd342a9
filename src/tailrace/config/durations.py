"""Reading a length of time, such as `90s` or `3d ago`. Settings, flags and the admin API all use this reader."""

import re
from datetime import timedelta
from typing import NamedTuple

NUMBER = r"\d[\d_]*(?:\.\d*)?|\.\d+"

_SECONDS_IN = {
    name: seconds
    for seconds, names in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w wk week weeks",
        30 * 86400: "mo month months",
        365 * 86400: "y yr year years",
    }.items()
    for name in names.split()
}
_DURATION = re.compile(
    rf"(?P<future>in\s+)?(?P<number>{NUMBER})\s*(?P<unit>[a-z]*)(?P<past>\s+ago)?", re.ASCII | re.IGNORECASE
)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
# This is further than any date, and still fits in a timedelta.
_MOST_SECONDS = 10.0**13


class Duration(NamedTuple):
    seconds: float
    direction: int
    """The direction is 1 for "in 3d", -1 for "3d ago", and 0 for "3d"."""

    @property
    def length(self) -> timedelta:
        return timedelta(seconds=self.seconds)


def read_duration(value: object, *, default_unit: str = "", irreversible: bool = False) -> Duration | None:
    """Return None if the value is not a duration, and raise ValueError if it is an ambiguous one.

    A bare number needs a `default_unit`. Where a mistake would be `irreversible`, "m" is not taken for minutes,
    nor "1.095" for a fraction.
    """
    # Word processors put a no-break space between a number and its unit.
    if not (parts := _DURATION.fullmatch(text := " ".join(str(value).split()))):
        return None
    number, unit = parts["number"], parts["unit"] or default_unit
    if unit.lower() not in _SECONDS_IN:
        return None
    if unit == "M" or (unit == "m" and irreversible):
        raise ValueError(f"{text[:100]!r} could be minutes or months; write {number[:20]}min or {number[:20]}mo")
    if irreversible and _MAYBE_THOUSANDS.fullmatch(number):
        raise ValueError(f"the point in {text[:100]!r} could mark thousands; leave it out, or write fewer decimals")
    if parts["future"] and parts["past"]:
        raise ValueError(f"{text[:100]!r} could be in the future or in the past; leave out 'in' or 'ago'")
    seconds = min(float(number.replace("_", "")) * _SECONDS_IN[unit.lower()], _MOST_SECONDS)
    return Duration(seconds, bool(parts["future"]) - bool(parts["past"]))
