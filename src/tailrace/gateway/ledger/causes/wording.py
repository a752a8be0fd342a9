"""Names for the causes, and a few words on what changed for one seat."""

from collections.abc import Callable, Mapping
from decimal import Decimal

from tailrace.billing.prices.billable import ADVISOR
from tailrace.billing.prices.cost import WEB_SEARCH
from tailrace.billing.prices.money import ZERO, for_people, total
from tailrace.gateway.ledger.causes.period import SeatUse
from tailrace.gateway.ledger.causes.split import Cause, ModelUse, models_of, prompt_of, requests_of
from tailrace.gateway.ledger.causes.tally import LONG_PROMPT, OTHER_MODELS, RECOVERY, UNREPORTED

TITLES = {cause: cause.replace("_", " ").capitalize() for cause in Cause}
IN_A_SENTENCE = {
    Cause.REQUESTS: "the number of requests",
    Cause.ESTIMATES: "requests with no reported usage",
    Cause.MODEL_MIX: "the mix of models",
    Cause.PROMPT_SIZE: "the size of prompts",
    Cause.CACHE: "the prompt cache",
    Cause.OUTPUT: "the length of answers",
    Cause.TOOLS: "server tools",
    Cause.RECOVERY: "the recovery of broken answers",
    Cause.MULTIPLIERS: "price multipliers",
    Cause.PRICES: "a change of prices",
    Cause.NO_DETAIL: "not known, since an earlier version kept too little detail",
}
_MULTIPLIERS = {
    "fast": "in fast mode",
    "batch": "at the batch discount",
    "us_only": "kept in the US",
    "regional": "at a regional endpoint",
    LONG_PROMPT: "at the long-prompt rate",
}


def what_changed(cause: Cause, model: str | None, before: SeatUse, after: SeatUse) -> str:
    """Return a phrase such as "cache hits went from 85% to 12%"."""
    if cause is Cause.NO_DETAIL:
        return "some of its spending was recorded by an earlier version"
    if cause is Cause.REQUESTS:
        return _went("the seat's requests", "{:,}".format, requests_of(before), requests_of(after))
    if cause is Cause.ESTIMATES:
        counts = (use.other[UNREPORTED].count for use in (before, after))
        return _went("requests with no reported usage", "{:,}".format, *counts)
    if cause is Cause.RECOVERY or model is None:
        item, name = {
            Cause.TOOLS: (ADVISOR, "the advisor"),
            Cause.MODEL_MIX: (OTHER_MODELS, "other models within an answer"),
        }.get(cause, (RECOVERY, "broken answers"))
        return _went(
            f"the share spent on {name}", _percent, *(_ratio(use.other[item].cost, use.cost) for use in (before, after))
        )
    old, new = models_of(before), models_of(after)
    if cause is Cause.MODEL_MIX:
        shares = (_ratio(one[model].answers if model in one else 0, _merged(one).answers) for one in (old, new))
        return _went("the model's share of requests", _percent, *shares)
    # A model that is new took its requests from the others.
    return _of_model(cause, old.get(model) or _merged(old), new.get(model) or _merged(new))


def _of_model(cause: Cause, *uses: ModelUse) -> str:
    def per_request(name: str, places: int, count_of: Callable[[Mapping[str, Decimal]], Decimal]) -> str:
        return _went(name, f"{{:,.{places}f}}".format, *(_ratio(count_of(use.counts), use.answers) for use in uses))

    def share_of(item: str) -> list[Decimal]:
        return [_ratio(use.counts.get(item, ZERO), prompt_of(use.counts)) for use in uses]

    match cause:
        case Cause.PROMPT_SIZE:
            return per_request("tokens in a prompt", 0, prompt_of)
        case Cause.OUTPUT:
            return per_request("tokens in an answer", 0, lambda counts: counts.get("output", ZERO))
        case Cause.TOOLS:
            return per_request("web searches in a request", 2, lambda counts: counts.get(WEB_SEARCH, ZERO))
        case Cause.CACHE:
            names = {"cache_read": "cache hits", "cache_write_1h": "1-hour writes", "cache_write_5m": "5-minute writes"}
            item = next((item for item in names if len({*map(_percent, share_of(item))}) > 1), "cache_read")
            return _went(names[item], _percent, *share_of(item))
        case Cause.MULTIPLIERS:
            shares = {name: [_share_with(name, use) for use in uses] for name in _MULTIPLIERS}
            name = max(shares, key=lambda name: abs(shares[name][1] - shares[name][0]))
            return _went(f"tokens {_MULTIPLIERS[name]}", _percent, *shares[name])
    return _price_change(*uses)


def _price_change(earlier: ModelUse, later: ModelUse) -> str:
    rates = {
        key: [use.sums[key].cost / use.sums[key].count for use in (earlier, later)]
        for key in later.sums
        if key in earlier.sums
    }
    if not rates:
        return "its prices changed"
    item, _ = key = max(rates, key=lambda key: abs(rates[key][1] - rates[key][0]) * later.sums[key].count)
    name, many = ("1,000 searches", 10**3) if item == WEB_SEARCH else (f"a million {item} tokens", 10**6)
    return _went(f"the price of {name.replace('_', ' ')}", for_people, *(rate * many for rate in rates[key]))


def _share_with(multiplier: str, use: ModelUse) -> Decimal:
    count = sum(one.count for (_, names), one in use.sums.items() if multiplier in names.split(","))
    return _ratio(count, total(use.counts.values()))


def _merged(models: Mapping[str, ModelUse]) -> ModelUse:
    merged = ModelUse({})
    for model in models.values():
        merged.answers += model.answers
        for item, count in model.counts.items():
            merged.counts[item] += count
    return merged


def _ratio(part: Decimal | int, whole: Decimal | int) -> Decimal:
    return Decimal(part) / whole if whole else ZERO


def _percent(share: Decimal) -> str:
    return f"{share:.1%}" if 0 < share * 100 < 1 else f"{share:.0%}"


def _went(name: str, show: Callable[[Decimal], str], *values: Decimal | int) -> str:
    earlier, later = (show(Decimal(value)) for value in values)
    return f"{name} stayed near {later}" if earlier == later else f"{name} went from {earlier} to {later}"
