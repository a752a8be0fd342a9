"""What one model costs."""

from decimal import Decimal
from typing import Self

import msgspec

from tailrace.billing.prices.money import EXACT, read_dollars

USUAL_SHARES = {
    "input": Decimal(1),
    "cache_write_5m": Decimal("1.25"),
    "cache_write_1h": Decimal(2),
    "cache_read": Decimal("0.1"),
    "output": Decimal(5),
}
"""Each rate's most common proportion to the input rate."""


class Rates(msgspec.Struct, frozen=True):
    """US dollars for a million tokens."""

    input: Decimal
    cache_write_5m: Decimal
    cache_write_1h: Decimal
    cache_read: Decimal
    output: Decimal


class LongPrompt(Rates, frozen=True):
    above: int
    """These rates apply to a whole call if its input, cache reads and cache writes add up to more than this."""


class Multipliers(msgspec.Struct, frozen=True):
    fast: Decimal
    batch: Decimal
    us_only: Decimal
    regional: Decimal


class ModelPrices(Rates, frozen=True):
    multipliers: Multipliers
    long_prompt: LongPrompt | None = None

    def rates_for(self, prompt_tokens: int) -> Rates:
        return self.long_prompt if self.long_prompt and prompt_tokens > self.long_prompt.above else self


class FallbackPrice(str):
    """The input and output rates of a model that has no price, such as `5/25`."""

    @classmethod
    def read(cls, value: object) -> Self:
        parts = value if isinstance(value, list | tuple) else str(value).split("/")
        try:
            input_rate, output_rate = map(read_dollars, parts)
            if input_rate and output_rate:
                return cls(f"{input_rate:f}/{output_rate:f}")
        except ValueError:
            pass
        raise ValueError("expected the dollars for a million input and output tokens, both above 0, such as '5/25'")

    def prices(self, multipliers: Multipliers) -> ModelPrices:
        """Full prices, with cache writes and reads in their most common proportion to the input rate."""
        input_rate, output_rate = map(Decimal, self.split("/"))
        usual = {name: EXACT.multiply(input_rate, share) for name, share in USUAL_SHARES.items()}
        return ModelPrices(**usual | {"output": output_rate}, multipliers=multipliers, long_prompt=None)


USUAL_FALLBACK = FallbackPrice("5/25")
