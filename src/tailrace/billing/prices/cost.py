"""What something cost, line by line."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Self

import msgspec

from tailrace.billing.prices.money import EXACT, exact, total

WEB_SEARCH = "web_search"


def usd_of(item: str, count: int, rate: Decimal) -> Decimal:
    return EXACT.scaleb(EXACT.multiply(rate, count), -3 if item == WEB_SEARCH else -6)


class CostLine(msgspec.Struct, frozen=True):
    model: str
    item: str
    """One of the names in `Rates`, or `web_search`."""
    count: int
    rate: Decimal
    """Dollars for a million tokens or a thousand searches, with every multiplier applied."""
    estimated: bool
    fallback_rate: bool
    multipliers: tuple[tuple[str, Decimal], ...] = ()
    """The name and factor of each multiplier that changed the rate."""
    long_prompt_above: int | None = None
    """If the rate is that of the long-prompt tier, the number of tokens above which that tier applies."""

    @property
    def usd(self) -> Decimal:
        return usd_of(self.item, self.count, self.rate)


class Cost(msgspec.Struct, frozen=True):
    lines: tuple[CostLine, ...] = ()

    @classmethod
    def of(cls, lines: Iterable[CostLine]) -> Self:
        """Make a cost, merging lines that differ only in their count."""
        merged: dict[tuple[object, ...], CostLine] = {}
        for line in lines:
            earlier = merged.get(key := (line.model, line.item, line.rate, line.estimated, line.multipliers))
            merged[key] = msgspec.structs.replace(line, count=earlier.count + line.count) if earlier else line
        return cls(tuple(merged.values()))

    @property
    def usd(self) -> Decimal:
        return Decimal(exact(total([line.usd for line in self.lines])))

    @property
    def estimated(self) -> bool:
        return any(line.estimated for line in self.lines)

    def __repr__(self) -> str:
        return f"Cost(usd={exact(self.usd)}, estimated={self.estimated})"
