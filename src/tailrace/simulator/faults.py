"""Parses the faults that a test can ask for, which are written as `KIND[=VALUE][@EVENTS]` and joined by commas."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailrace.simulator.requests.prompt import Prompt, refusal

_FAULT = re.compile(r"(?P<kind>[a-z]+)(?:\s*=\s*(?P<value>[\w.]+))?(?:\s*@\s*(?P<position>\d{1,9}(?:\.5)?))?", re.ASCII)


def _within(kind: type[int] | type[float], low: float, high: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        if not low <= (number := kind(text)) <= high:
            raise ValueError
        return number

    return read


def _place(text: str) -> str:
    if text not in CUT_PLACES:
        raise ValueError
    return text


@dataclass(frozen=True)
class _Kind:
    example: str
    read_value: Callable[[str], Any] | None = None
    default: Any = None
    in_stream: bool = False


BEFORE_HEADERS = ("http", "hangup", "wait")
CUT_PLACES = ("text", "thinking", "tool")

_seconds = _within(float, 0.001, 86400)
_KINDS = {
    "http": _Kind("http=529", _within(int, 400, 599), 529),
    "hangup": _Kind("hangup"),
    "wait": _Kind("wait=2.5", _seconds),
    "gzip": _Kind("gzip"),
    "chunks": _Kind("chunks=7", _within(int, 1, 2**30), 1),
    "error": _Kind("error=overloaded_error@5", str, "overloaded_error", in_stream=True),
    "reset": _Kind("reset@5.5", in_stream=True),
    "close": _Kind("close@5", in_stream=True),
    "stall": _Kind("stall=30@5", _seconds, in_stream=True),
    "pings": _Kind("pings=0.5@5", _seconds, 1.0, in_stream=True),
    "cut": _Kind("cut=tool", _place, "text"),
}


@dataclass(frozen=True)
class InjectedFault:
    kind: str
    value: Any
    position: float | None
    """How many events go out first: 5.5 is halfway through the sixth. None is the middle of the stream."""

    @property
    def in_stream(self) -> bool:
        return _KINDS[self.kind].in_stream

    @property
    def ends_response(self) -> bool:
        return self.kind in ("http", "hangup", "error", "reset", "close")


def parse_faults(text: str) -> list[InjectedFault]:
    """Raise ValueError, with an example, for a fault that is not valid."""
    return [_parse(part.strip()) for part in text.lower().split(",") if part.strip()]


def faults_from_marker(prompt: Prompt) -> list[InjectedFault]:
    """Return the faults of `[fault:…]` and of `[cut]`."""
    markers = prompt.markers
    place = markers.get("cut", "").lower() or "text"
    if place not in CUT_PLACES:
        raise refusal(f"[cut:PLACE] takes one of {', '.join(CUT_PLACES)}")
    try:
        return parse_faults(markers.get("fault", "") + (f",cut={place}" if "cut" in markers else ""))
    except ValueError as error:
        raise refusal(str(error)) from error


def _parse(text: str) -> InjectedFault:
    match = _FAULT.fullmatch(text)
    if not match or match["kind"] not in _KINDS:
        raise ValueError(f"{text!r} is not a fault; examples: {', '.join(kind.example for kind in _KINDS.values())}")
    kind, value, position = _KINDS[match["kind"]], match["value"], match["position"]
    try:
        if (value and not kind.read_value) or (position and not kind.in_stream):
            raise ValueError
        value = kind.read_value(value) if value and kind.read_value else kind.default
    except ValueError:
        raise ValueError(f"{text!r} is not a fault; write it like {kind.example}") from None
    return InjectedFault(match["kind"], value, float(position) if position else None)
