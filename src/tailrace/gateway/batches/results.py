"""Adds up a batch's results as they arrive, and keeps none of them."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from tailrace.billing.metering.attempt import as_name
from tailrace.billing.metering.upstream_pricing import UpstreamPricing
from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.cost import Cost
from tailrace.billing.prices.tariff import billable_of
from tailrace.gateway.batches.estimate import BATCH_TIER, guessed
from tailrace.gateway.batches.rows import Terms
from tailrace.gateway.objects.ids import Reference, made_in
from tailrace.protocol.errors import IncompleteStream
from tailrace.protocol.message.document import too_large
from tailrace.protocol.message.usage import Tokens
from tailrace.protocol.wire.strict_json import object_in

_FREE = ("errored", "canceled", "expired")
# A batch has a record for each model, and an upstream could name any number of them.
_MOST_MODELS = 200


@dataclass
class ModelUsage:
    usage: Tokens = field(default_factory=lambda: Tokens(0, 0, 0, 0))
    cost: Cost = field(default_factory=Cost)
    answers: int = 0


class Results:
    """`feed` and `finish` raise a StreamError if the results are not whole."""

    def __init__(self, terms: Terms, pricing: UpstreamPricing, max_line: int) -> None:
        self.by_model: dict[str, ModelUsage] = {}
        self.made: list[Reference] = []
        """The containers and files that the answers have made. The reader may empty it as it goes."""
        self._terms, self._pricing, self._max_line = terms, pricing, max_line
        self._named = set(terms.named_ids)
        upstream = pricing.upstream
        self._sent_as = {upstream.model_id(model): model for model in terms.models} if upstream else {}
        self._unfinished, self._count = bytearray(), 0

    def feed(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, self._unfinished = b"".join([self._unfinished, end]), bytearray()
            if line.strip():
                self._add(object_in(line) or {})
        self._unfinished += rest
        if len(self._unfinished) > self._max_line:
            raise too_large(self._max_line)

    def finish(self, expected: int) -> None:
        # The last line needs no line break, but one that was cut must not count.
        if object_in(bytes(self._unfinished)):
            self.feed(b"\n")
        if self._count < expected:
            raise IncompleteStream(f"the batch has {expected:,} results, and only {self._count:,} came")

    def _add(self, entry: dict[str, Any]) -> None:
        self._count += 1
        result = _object_at(entry, "result")
        if result.get("type") in _FREE:
            return
        message = _object_at(result, "message")
        self.made += (made for made in made_in(message) if made.id not in self._named)
        billable = self._billable(message)
        model = as_name(billable.message.model) or ""
        is_listed = model in self.by_model or len(self.by_model) < _MOST_MODELS
        so_far = self.by_model.setdefault(model if is_listed else "", ModelUsage())
        cost = self._pricing.cost_of(billable, self._sent_as.get(model, model))
        so_far.usage = Tokens.total([so_far.usage, billable.usage.billed(), billable.unreported or Tokens()])
        so_far.answers += 1
        so_far.cost = Cost.of([*so_far.cost.lines, *cost.lines])

    def _billable(self, message: dict[str, Any]) -> Billable:
        try:
            found = billable_of(message)
        except ValueError:
            # An answer with no readable usage is charged as the average request of its batch was estimated.
            return guessed(as_name(message.get("model")) or self._terms.models[0], self._terms.average_request)
        # A relay may leave the tier out.
        return replace(found, message=replace(found.message, usage=replace(found.usage, service_tier=BATCH_TIER)))


def _object_at(fields: dict[str, Any], name: str) -> dict[str, Any]:
    return value if isinstance(value := fields.get(name), dict) else {}
