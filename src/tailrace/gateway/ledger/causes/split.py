"""Splits the change in one seat's spending into causes.

It starts with the earlier period, and turns it into the later one, one cause at a time. A cause's amount is what its
step adds to the cost. A cause that did not change therefore gets nothing, and the amounts add up to the whole change.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from decimal import Context, Decimal, localcontext
from enum import StrEnum
from typing import NamedTuple

from tailrace.billing.prices.billable import ADVISOR
from tailrace.billing.prices.cost import WEB_SEARCH
from tailrace.billing.prices.money import EXACT, ZERO, total
from tailrace.billing.prices.rates import USUAL_SHARES
from tailrace.gateway.ledger.causes.period import SeatUse, Sum
from tailrace.gateway.ledger.causes.tally import ANSWERS, NO_DETAIL, OTHER_MODELS, RECOVERY, UNREPORTED

PROMPT_ITEMS = ("input", "cache_write_5m", "cache_write_1h", "cache_read")

_SMALLEST = Decimal("1e-9")
# Without it, the order of the divisions would decide which way an exact half is rounded.
_ABOVE_NOISE = Decimal("1e-25")
_WIDE_ENOUGH = Context(prec=50)

_Counts = dict[str, Decimal]


class Cause(StrEnum):
    """In the order of the steps."""

    REQUESTS = "requests"
    ESTIMATES = "estimates"
    MODEL_MIX = "model_mix"
    PROMPT_SIZE = "prompt_size"
    CACHE = "cache"
    OUTPUT = "output"
    TOOLS = "tools"
    RECOVERY = "recovery"
    MULTIPLIERS = "multipliers"
    PRICES = "prices"
    NO_DETAIL = "no_detail"


class Share(NamedTuple):
    amount: Decimal
    model: str | None
    """The model that had the largest part in it."""


class ModelUse:
    """A seat's use of one model in one period."""

    def __init__(self, sums: Mapping[tuple[str, str], Sum]) -> None:
        self.sums = {key: one for key, one in sums.items() if key[0] != ANSWERS and one.count > 0}
        self.answers = sums[ANSWERS, ""].count if (ANSWERS, "") in sums else 0
        self.counts: defaultdict[str, Decimal] = defaultdict(Decimal)
        costs: defaultdict[str, Decimal] = defaultdict(Decimal)
        for (item, _), one in self.sums.items():
            self.counts[item] += one.count
            costs[item] += one.cost
        self.cost = sum(costs.values(), ZERO)
        self.rates = {item: cost / self.counts[item] for item, cost in costs.items()}


_UNUSED = ModelUse({})


def models_of(use: SeatUse) -> dict[str, ModelUse]:
    return {name: model for name, sums in sorted(use.by_model.items()) if (model := ModelUse(sums)).answers > 0}


def requests_of(use: SeatUse) -> int:
    answers = (sums[ANSWERS, ""].count for sums in use.by_model.values() if (ANSWERS, "") in sums)
    return sum(answers) + use.other[UNREPORTED].count


def prompt_of(counts: Mapping[str, Decimal]) -> Decimal:
    return sum((counts.get(item, ZERO) for item in PROMPT_ITEMS), ZERO)


def split(before: SeatUse, after: SeatUse) -> dict[Cause, Share]:
    """Return the causes that have an amount. These add up to the change exactly."""
    change = EXACT.subtract(after.cost, before.cost)
    if any(use.other[NO_DETAIL] != Sum() for use in (before, after)):
        return {Cause.NO_DETAIL: Share(change, None)} if change else {}
    parts: defaultdict[Cause, defaultdict[str | None, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    with localcontext(_WIDE_ENOUGH):
        for cause, model, amount in _steps(before, after):
            parts[cause][model] += amount
        unrounded = {cause: sum(by_model.values(), ZERO) for cause, by_model in parts.items()}
        amounts = {cause: amount.quantize(_ABOVE_NOISE).quantize(_SMALLEST) for cause, amount in unrounded.items()}
        # What rounding has left goes to the largest, so a cause that stands alone is exact.
        amounts[max(unrounded, key=lambda cause: abs(unrounded[cause]))] += change - total(amounts.values())
    return {cause: Share(amount, _main_model(parts[cause], amount)) for cause, amount in amounts.items() if amount}


def _main_model(by_model: Mapping[str | None, Decimal], amount: Decimal) -> str | None:
    return max(by_model, key=lambda model: by_model[model] * amount)


def _steps(before: SeatUse, after: SeatUse) -> Iterator[tuple[Cause, str | None, Decimal]]:
    old, new = models_of(before), models_of(after)
    had, has = requests_of(before), requests_of(after)
    if not (had and has):
        yield from ((Cause.REQUESTS, name, model.cost) for name, model in new.items())
        yield from ((Cause.REQUESTS, name, -model.cost) for name, model in old.items())
        for item in (UNREPORTED, ADVISOR, OTHER_MODELS, RECOVERY):
            # A seat with no answers can still have paid for attempts that failed.
            failed = item == RECOVERY and not (had or has)
            yield Cause.RECOVERY if failed else Cause.REQUESTS, None, after.other[item].cost - before.other[item].cost
        return
    answered, answers = (sum(model.answers for model in models.values()) for models in (old, new))
    growth, scale = Decimal(has) / had, Decimal(answers) / (answered or 1)
    for name, model in old.items():
        yield Cause.REQUESTS, name, model.cost * (growth - 1)
        yield Cause.ESTIMATES, None, model.cost * (scale - growth)
    others = {
        UNREPORTED: Cause.ESTIMATES,
        OTHER_MODELS: Cause.MODEL_MIX,
        ADVISOR: Cause.TOOLS,
        RECOVERY: Cause.RECOVERY,
    }
    for item, cause in others.items():
        yield Cause.REQUESTS, None, before.other[item].cost * (growth - 1)
        yield cause, None, after.other[item].cost - before.other[item].cost * growth
    if not answered:
        yield from ((Cause.ESTIMATES, name, model.cost) for name, model in new.items())
        return
    # A search costs the same on any model.
    searching = {item: rate for model in old.values() for item, rate in model.rates.items() if item == WEB_SEARCH}
    for name, counts in _moved_between_models(old, new, scale).items():
        earlier, later = old.get(name, _UNUSED), new.get(name, _UNUSED)
        cost, rate_of = earlier.cost * scale, _rate_among(searching | later.rates | earlier.rates)
        for cause, next_cost in _steps_of_model(counts, rate_of, earlier, later):
            yield cause, name, next_cost - cost
            cost = next_cost


def _moved_between_models(
    old: Mapping[str, ModelUse], new: Mapping[str, ModelUse], scale: Decimal
) -> dict[str, _Counts]:
    """Return each model's tokens if requests had only changed their model. A request keeps its tokens as it moves."""
    counts: dict[str, _Counts] = {}
    moved: defaultdict[str, Decimal] = defaultdict(Decimal)
    gained: dict[str, Decimal] = {}
    for name in sorted({*old, *new}):
        earlier, answers = old.get(name, _UNUSED), new.get(name, _UNUSED).answers
        stayed = min(earlier.answers * scale, Decimal(answers))
        counts[name] = {item: count * stayed / earlier.answers for item, count in earlier.counts.items()}
        gained[name] = answers - stayed
        for item, count in earlier.counts.items():
            moved[item] += count * scale - counts[name][item]
    in_all = sum(gained.values(), ZERO)
    for name, gain in gained.items():
        for item, count in moved.items() if gain else ():
            counts[name][item] = counts[name].get(item, ZERO) + count * gain / in_all
    return counts


def _steps_of_model(
    counts: _Counts, rate_of: Callable[[str], Decimal], earlier: ModelUse, later: ModelUse
) -> Iterator[tuple[Cause, Decimal]]:
    """Yield the cost after each step. Until the last two, it is at the earlier rates."""
    costs = {item: count * rate_of(item) for item, count in counts.items()}

    def with_later(*items: str) -> Decimal:
        costs.update({item: later.counts[item] * rate_of(item) if item in later.rates else ZERO for item in items})
        return sum(costs.values(), ZERO)

    yield Cause.MODEL_MIX, with_later()
    if prompt := prompt_of(counts):
        growth = prompt_of(later.counts) / prompt
        costs.update({item: costs[item] * growth for item in PROMPT_ITEMS if item in costs})
    yield Cause.PROMPT_SIZE, with_later() if prompt else with_later(*PROMPT_ITEMS)
    yield Cause.CACHE, with_later(*PROMPT_ITEMS)
    yield Cause.OUTPUT, with_later("output")
    yield Cause.TOOLS, with_later(WEB_SEARCH)
    priced_as = {key: earlier.sums.get(key, one) for key, one in later.sums.items()}
    yield Cause.MULTIPLIERS, sum((later.sums[key].count * one.cost / one.count for key, one in priced_as.items()), ZERO)
    yield Cause.PRICES, later.cost


def _rate_among(rates: Mapping[str, Decimal]) -> Callable[[str], Decimal]:
    """An item that the model had in neither period came from another model, and is gone again a few steps later."""
    input_rate = next((rates[item] / share for item, share in USUAL_SHARES.items() if item in rates), ZERO)
    return lambda item: rates[item] if item in rates else input_rate * USUAL_SHARES.get(item, ZERO)
