"""The rule that turns a response into a cost."""

from collections.abc import Mapping
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple, Protocol

import msgspec

from tailrace.billing.prices.billable import ADVISOR, Billable, ModelCall
from tailrace.billing.prices.content_facts import ContentFacts
from tailrace.billing.prices.cost import WEB_SEARCH, Cost, CostLine
from tailrace.billing.prices.money import EXACT, read_multiplier
from tailrace.billing.prices.price_list import Prices, list_prices
from tailrace.billing.prices.rates import Rates
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Tokens, Usage


class _Terms(msgspec.Struct, frozen=True):
    """What a model call's price depends on, besides its counts."""

    model: str | None
    """None for all models that have no price."""
    is_long: bool
    multipliers: tuple[str, ...]


class _Price(NamedTuple):
    rates: list[Decimal]
    multipliers: tuple[tuple[str, Decimal], ...]
    long_prompt_above: int | None


class Tariff:
    """The prices of one upstream."""

    def __init__(self, prices: Prices, regional: bool = False, multiplier: Decimal = Decimal(1)) -> None:
        self._prices, self._regional, self._own = prices, regional, ("price_multiplier", multiplier)
        self._known: dict[_Terms, _Price] = {}

    def cost_of(self, billable: Billable) -> Cost:
        usage, estimated, lines = billable.usage, billable.estimated, []
        for call in (calls := billable.calls(self._prices.billed_refusals)):
            terms = self._terms_of(call, usage)
            rates, applied, above = self._known.get(terms) or self._known.setdefault(terms, self._price_on(terms))
            unknown = terms.model is None
            for item, count, rate in zip(Rates.__struct_fields__, call.counts, rates, strict=True):
                if count:
                    lines.append(CostLine(call.model, item, count, rate, estimated or unknown, unknown, applied, above))
        if searches := billable.searches:
            rate, applied = EXACT.multiply(self._prices.web_search, self._own[1]), _without_ones([self._own])
            lines.append(CostLine(billable.message.model, WEB_SEARCH, searches, rate, estimated, False, applied))
        return Cost.of(lines) if len(calls) > 1 else Cost(tuple(lines))

    def _terms_of(self, call: ModelCall, usage: Usage) -> _Terms:
        multipliers = []
        if usage.service_tier == "batch":
            multipliers.append("batch")
        # The advisor tool has no setting for speed.
        elif usage.speed == "fast" and call.kind != ADVISOR:
            multipliers.append("fast")
        if usage.inference_geo == "us":
            multipliers.append("us_only")
        if self._regional:
            multipliers.append("regional")
        model = self._prices.models.get(call.model)
        is_long = model is not None and model.rates_for(call.prompt) is not model
        return _Terms(call.model if model else None, is_long, tuple(multipliers))

    def _price_on(self, terms: _Terms) -> _Price:
        model = self._prices.fallback if terms.model is None else self._prices.models[terms.model]
        long_prompt = model.long_prompt if terms.is_long else None
        applied = _without_ones([*((name, getattr(model.multipliers, name)) for name in terms.multipliers), self._own])
        factor = reduce(EXACT.multiply, (factor for _, factor in applied), Decimal(1))
        rates = [EXACT.multiply(getattr(long_prompt or model, item), factor) for item in Rates.__struct_fields__]
        return _Price(rates, applied, long_prompt.above if long_prompt else None)


def _without_ones(multipliers: list[tuple[str, Decimal]]) -> tuple[tuple[str, Decimal], ...]:
    return tuple((name, factor) for name, factor in multipliers if factor != 1)


class MessageLike(Protocol):
    def to_dict(self) -> Mapping[str, Any]: ...


def price(
    message: MessageLike | Mapping[str, Any],
    prices: Prices | None = None,
    *,
    regional: bool = False,
    multiplier: Decimal | float | str = 1,
) -> Cost:
    """The cost of a message: ours, the official SDK's, or its JSON as a dict. Raises ValueError with no usage."""
    if not (isinstance(message, Mapping) or hasattr(message, "to_dict")):
        raise TypeError(f"expected a message or a dict, not {type(message).__name__}")
    if not isinstance(prices, Prices | None):
        raise TypeError("prices must come from Prices.load()")
    billable = billable_of(dict(message if isinstance(message, Mapping) else message.to_dict()))
    return Tariff(prices or list_prices(), regional, read_multiplier(multiplier)).cost_of(billable)


def billable_of(fields: dict[str, Any]) -> Billable:
    """What there is to pay for a message's JSON. Raises ValueError with no usage."""
    envelope, content_facts = Message.from_dict(fields | {"content": []}), ContentFacts(fields.get("content"))
    tokens = (envelope.usage or Usage()).billed()
    if tokens.input_tokens is None and tokens.output_tokens is None:
        raise ValueError("the message has no usage to price")
    content_facts.has_output |= bool(envelope.incomplete_content)
    whole = envelope.stop_reason and content_facts.accepts_input(tokens) and content_facts.accepts_output(tokens)
    return Billable(envelope, content_facts, None if whole else Tokens())
