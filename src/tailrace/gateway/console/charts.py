"""The layout of bar charts. Lengths are percentages, so a chart fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

_LABELS_ACROSS = 5


class Segment(NamedTuple):
    series: int
    top: float
    height: float


class Bar(NamedTuple):
    left: float
    title: str
    label: str | None
    segments: list[Segment]


class Chart(NamedTuple):
    slot: float
    """The width that each bar has to itself."""
    bars: list[Bar]
    lines: list[tuple[float, str]]


def stacked(
    labels: Sequence[str], series: Sequence[tuple[str, Sequence[float]]], show: Callable[[float], str]
) -> Chart:
    columns = [[values[place] for _, values in series] for place in range(len(labels))]
    most = _round_up(max(map(sum, columns)))
    slot, every, bars = 100 / len(labels), math.ceil(len(labels) / _LABELS_ACROSS), []
    for place, (label, column) in enumerate(zip(labels, columns, strict=True)):
        top, segments, title = 100.0, [], [f"{label}: {show(sum(column))}"]
        for number, value in enumerate(column):
            if value:
                top -= (height := 100 * value / most)
                segments.append(Segment(number, top, height))
                title.append(f"{series[number][0]}: {show(value)}")
        bars.append(Bar(place * slot, "\n".join(title), label if place % every == every // 2 else None, segments))
    return Chart(slot, bars, [(0, show(most)), (50, show(most / 2)), (100, "0")])


def _round_up(value: float) -> float:
    """Round up to a number whose half is round too, since the axis shows both."""
    power: float = 10 ** math.floor(math.log10(value)) if value > 0 else 2
    return next(power * step for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if power * step >= value)


class Span(NamedTuple):
    """A bar of a waterfall. The next bar begins at its `end`."""

    left: float
    width: float
    end: float


def waterfall(start: float, steps: Sequence[float]) -> list[Span]:
    """Return a bar for the start, one for each step, and one for the result."""
    levels = list(accumulate(steps, initial=start))
    low, high = min(0, *levels), max(0, *levels)
    zero, *places = (100 * (level - low) / (high - low or 1) for level in (0, *levels))
    ends = [*pairwise([zero, *places]), (zero, places[-1])]
    return [Span(min(begin, end), abs(end - begin), end) for begin, end in ends]
