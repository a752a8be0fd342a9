"""What a cache miss cost."""

from decimal import Decimal

from msgspec.structs import replace

from tailrace.billing.metering.upstream_pricing import UpstreamPricing
from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.content_facts import ContentFacts
from tailrace.billing.prices.money import EXACT, ZERO
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Counts, Usage, count_at

_LONG = "ephemeral_1h_input_tokens"


def cost_over_hit(tokens: int, prompt: Counts, message: Message, pricing: UpstreamPricing, model: str) -> Decimal:
    """Price the prompt as it was, less its price if that many more of its tokens had been read from the cache."""
    fresh, written = prompt.input_tokens or 0, prompt.cache_creation_input_tokens or 0
    long = count_at(prompt.cache_creation or (message.usage or Usage()).cache_creation, _LONG) or 0

    def cost_with(more_read: int) -> Decimal:
        # A prompt is read, then written for an hour, then written for five minutes, and then not cached.
        usage = replace(
            message.usage or Usage(),
            input_tokens=fresh - max(more_read - written, 0),
            cache_creation_input_tokens=max(written - more_read, 0),
            cache_creation={_LONG: max(long - more_read, 0)},
            cache_read_input_tokens=(prompt.cache_read_input_tokens or 0) + more_read,
            output_tokens=0,
            iterations=None,
        )
        return pricing.cost_of(Billable(Message(model=message.model or model, usage=usage), ContentFacts()), model).usd

    return max(EXACT.subtract(cost_with(0), cost_with(tokens)), ZERO)
