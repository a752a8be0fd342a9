"""The template filters that format figures and times. An unknown value is shown as a dash."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal

from markupsafe import Markup

from tailrace.billing.prices.money import for_people
from tailrace.protocol.request.attribution import tags_as_text

_UNITS = ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k"))


def dollars(amount: str | float | Decimal) -> str:
    return for_people(Decimal(str(amount)))


def _aligned(amount: str | float, places: int) -> str:
    """Format dollars with a fixed number of places, so that a column lines up."""
    smallest = Decimal(1).scaleb(-places)
    return f"<${smallest}" if 0 < Decimal(amount) < smallest else f"${Decimal(amount):,.{places}f}"


def compact(count: float) -> str:
    rounded = float(f"{count:.3g}")
    size, unit = next((pair for pair in _UNITS if rounded >= pair[0]), (1, ""))
    return f"{rounded / size:g}{unit}"


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.0f} ms"
    if ms < 120_000:
        return f"{ms / 1000:.3g} s"
    return f"{ms / 60_000:.0f} min" if ms < 7_200_000 else f"{ms / 3_600_000:.1f} h"


def age(time: datetime) -> str:
    seconds = max((datetime.now(UTC) - time).total_seconds(), 1)
    return duration(round(seconds) * 1000)


def _percent(share: float) -> str:
    if 0.999 < share < 1:
        return ">99.9%"
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}".replace(".0%", "%")


def _with_code(words: str) -> Markup:
    """Show as code the commands that our messages put between backticks."""
    parts = words.split("`") if words.count("`") % 2 == 0 else [words]
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


def _as_fields(stored: Mapping[str, object], names: Iterable[str]) -> dict[str, str]:
    """Return those values as a form would send them back."""
    return {name: _as_field(stored[name]) for name in names}


def _as_field(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(value)
    return "on" if value is True else "" if value is None or value is False else str(value)


def _or_dash(show: Callable[..., str]) -> Callable[..., str]:
    return lambda value, *options: "–" if value is None else show(value, *options)


_FORMATS: dict[str, Callable[..., str]] = {
    "aligned": _aligned,
    "dollars": dollars,
    "compact": compact,
    "duration": duration,
    "age": age,
    "percent": _percent,
    "number": "{:,}".format,
    "moment": lambda time: f"{time:%b} {time.day}, {time:%H:%M:%S}",
    "date": lambda time: f"{time:%b} {time.day}, {time:%Y %H:%M}",
    "text": str,
    "code": _with_code,
    "tags": tags_as_text,
}
FILTERS = {name: _or_dash(show) for name, show in _FORMATS.items()} | {"as_fields": _as_fields}
