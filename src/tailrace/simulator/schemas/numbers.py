"""A number within a schema's bounds. Fractions keep the arithmetic exact."""

import math
from fractions import Fraction

from tailrace.simulator.schemas.keywords import NoValue, Schema


def number_for(schemas: list[Schema], variant: int, *, whole: bool) -> int | float:
    def given(name: str) -> list[Fraction]:
        return [Fraction(str(schema[name])) for schema in schemas if name in schema]

    above, below = given("exclusiveMinimum"), given("exclusiveMaximum")
    low, high = max(given("minimum") + above, default=None), min(given("maximum") + below, default=None)
    if steps := [step for step in given("multipleOf") if step > 0] + [Fraction(1)] * whole:
        step = Fraction(math.lcm(*(one.numerator for one in steps)), math.gcd(*(one.denominator for one in steps)))
        first = None if low is None else math.floor(low / step) + 1 if low in above else math.ceil(low / step)
        last = None if high is None else math.ceil(high / step) - 1 if high in below else math.floor(high / step)
        value = step * _whole_between(first, last, math.ceil(1 / step), variant)
    else:
        value = _between(low, high, variant)
    if value in above + below or (low is not None and value < low) or (high is not None and value > high):
        raise NoValue("no number is within its bounds")
    if abs(value) > 1e308:
        raise NoValue("its bounds are too large")
    return int(value) if value.denominator == 1 else float(value)


def _whole_between(first: int | None, last: int | None, preferred: int, variant: int) -> int:
    start = preferred if first is None else max(first, preferred)
    if last is None:
        return start + variant
    start = min(start, last)
    # The variants go up to the last, and then down from the start.
    value = start + variant if start + variant <= last else last - variant
    return value if first is None else max(first, value)


def _between(low: Fraction | None, high: Fraction | None, variant: int) -> Fraction:
    preferred = Fraction(3, 2) + variant
    if high is None:
        return preferred if low is None or low < 1 else low + preferred
    if low is None:
        return preferred if preferred < high else min(high, Fraction(0)) - preferred
    return preferred if low < preferred < high else low + (high - low) / (variant + 2)
