"""A string with a schema's format, pattern and length."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from ipaddress import ip_address

from tailrace.simulator.schemas.keywords import NoValue
from tailrace.simulator.schemas.patterns import text_matching

_Format = Callable[[int], str]
_TRIES = 8


def _numbered(template: str) -> _Format:
    return lambda variant: template.format(variant + 1 if variant else "")


def _date(variant: int) -> str:
    return str(date(2026, 1, 1) + timedelta(variant % 1_000_000))


def _uuid(version: int, variant: int) -> str:
    return f"00000000-0000-{version}000-8000-{variant + 1:012}"


def _address(first: str, suffix: str = "") -> _Format:
    return lambda variant: f"{ip_address(first) + variant}{suffix}"


_word = _numbered("example{}")
API_FORMATS: dict[str, _Format] = {
    "date-time": lambda variant: f"{_date(variant)}T12:00:00Z",
    "time": lambda variant: f"12:{variant // 60 % 60:02}:{variant % 60:02}Z",
    "date": _date,
    "duration": lambda variant: f"P{variant + 1}D",
    "email": _numbered("user{}@example.com"),
    "hostname": _numbered("www{}.example.com"),
    "uri": _numbered("https://example.com/{}"),
    "ipv4": _address("192.0.2.1"),
    "ipv6": _address("2001:db8::1"),
    "uuid": partial(_uuid, 4),
}
# The others are Pydantic's and Zod's, for which a plain word would not do.
_FORMATS: dict[str, _Format] = {
    **API_FORMATS,
    **{f"uuid{version}": partial(_uuid, version) for version in range(1, 9)},
    **dict.fromkeys(("ipv4network", "ipv4interface", "ipvanynetwork", "ipvanyinterface"), _address("192.0.2.1", "/32")),
    **dict.fromkeys(("ipv6network", "ipv6interface"), _address("2001:db8::1", "/128")),
    **dict.fromkeys(("base64", "base64url"), lambda variant: base64.b64encode(_word(variant).encode()).decode()),
    "ipvanyaddress": API_FORMATS["ipv4"],
    "name-email": _numbered("User <user{}@example.com>"),
    "json-pointer": _numbered("/example{}"),
    "fraction": lambda variant: f"1/{variant + 2}",
    "zoneinfo": lambda _: "UTC",
}


def string_for(format_name: str | None, pattern: str | None, least: int, most: int, variant: int) -> str:
    formatted = _FORMATS[format_name](variant) if format_name in _FORMATS else None
    if pattern is None and formatted is None:
        text = _word(variant).ljust(least, "a")
        # A variant's number is at the end, and must survive.
        texts = [text[max(0, len(text) - most) :] if variant else text[:most]]
    elif formatted is not None and (pattern is None or _surely_matches(pattern, formatted)):
        texts = [formatted, formatted.ljust(least, "a")] if format_name == "uri" else [formatted]
    else:
        assert pattern is not None
        # An empty text would be a poor example. Another variant may take an alternative of another length.
        wanted = max(least, min(1, most))
        texts = [text_matching(pattern, wanted, variant)]
        if not least <= len(texts[0]) <= most:
            texts = [text_matching(pattern, least, variant + more) for more in range(_TRIES)]
    for text in texts:
        if least <= len(text) <= most:
            return text
    raise NoValue("the simulator found no string of that length")


def _surely_matches(pattern: str, text: str) -> bool:
    """Only a pattern that cannot backtrack for long is run."""
    if len(re.findall(r"[*+?{|]", pattern)) > 4 or re.search(r"\)[*+{]", pattern):
        return False
    with suppress(re.error, FutureWarning, RecursionError, OverflowError):
        return re.search(pattern, text) is not None
    return False
