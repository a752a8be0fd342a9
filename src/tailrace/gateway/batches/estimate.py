"""What a batch may cost, judged from its requests alone."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.billing.metering.unreported import Unreported
from tailrace.billing.metering.upstream_pricing import UpstreamPricing
from tailrace.billing.metering.worst_case import MOST_OUTPUT, most_output_of
from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.content_facts import ContentFacts
from tailrace.billing.prices.cost import Cost
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Tokens, Usage
from tailrace.protocol.request.body import RequestBody

BATCH_TIER = "batch"


class RequestSize(NamedTuple):
    """All that a request's estimate depends on. A large batch has far fewer sizes than requests."""

    model: str
    us_only: bool
    input_tokens: int
    max_tokens: int

    @classmethod
    def of(cls, body: RequestBody, models: Iterable[str]) -> Iterator["RequestSize"]:
        """Yield a size for each model that may read the request."""
        prompt, output = Unreported(body).prompt_tokens(), most_output_of(body)
        us_only = body.value("inference_geo") == "us"
        return (cls(model, us_only, prompt, output) for model in dict.fromkeys(models))


class Estimate(NamedTuple):
    usage: Tokens
    cost: Cost


def estimate(sizes: Mapping[RequestSize, int], pricing: UpstreamPricing, most_output: int = MOST_OUTPUT) -> Estimate:
    """`sizes` has the number of requests of each size. Each is taken to write its `max_tokens`, up to `most_output`."""
    usage, cost = Tokens(0, 0, 0, 0), Cost()
    for size, count in sizes.items():
        output = min(size.max_tokens, most_output)
        one = pricing.cost_of(guessed(size.model, Tokens(size.input_tokens, output), us_only=size.us_only), size.model)
        usage = Tokens.total([usage, Tokens(size.input_tokens * count, output * count)])
        cost = Cost.of([*cost.lines, *(replace(line, count=line.count * count) for line in one.lines)])
    return Estimate(usage, cost)


def guessed(model: str, tokens: Tokens, *, us_only: bool = False) -> Billable:
    usage = Usage(service_tier=BATCH_TIER, inference_geo="us" if us_only else None)
    return Billable(Message(model=model, usage=usage), ContentFacts(), tokens)
