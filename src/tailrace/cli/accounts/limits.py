"""The flags that set limits, and limits in words."""

from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Annotated

from cyclopts import Parameter

from tailrace.billing.prices.money import for_people
from tailrace.cli.options.data import given
from tailrace.cli.options.flags import flag_of
from tailrace.gateway.accounts.limits.seat_limits import Budget, BudgetRule, Limits, TeamLimits
from tailrace.problems import BadInput

Names = Annotated[list[str] | None, Parameter(consume_multiple=True)]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BudgetFlags:
    budget: str | None = None
    """The US dollars that may be spent in each period, or `none`."""
    period: str | None = None
    """day, week or month, in UTC. At first it is month."""
    budget_rule: str | None = None
    """strict makes the budget a ceiling, and is a new budget's rule. loose runs more at once, and can overshoot."""

    def changes(self) -> dict[str, object]:
        """Return the fields of the flags that were given. Raises BadInput if none was."""
        fields = {f"{name}_usd" if name.endswith("budget") else name: value for name, value in asdict(self).items()}
        if changes := given(**fields):
            return changes
        *others, last = map(flag_of, fields)
        raise BadInput(f"there is nothing to change; give {', '.join(others)} or {last}")


def limits_in_words(limits: Budget) -> str:
    parts = ["no budget" if limits.budget is None else f"a {_amount_in_words(limits)}"]
    if isinstance(limits, Limits):
        parts += _traffic_in_words(limits)
    if isinstance(limits, TeamLimits) and limits.models:
        parts.append(f"only {' and '.join(limits.models)}")
    if isinstance(limits, Limits) and limits.upstreams:
        parts.append(f"only through {' and '.join(limits.upstreams)}")
    return ", ".join(parts)


def _amount_in_words(limits: Budget) -> str:
    kind = "loose budget" if limits.budget_rule is BudgetRule.LOOSE else "budget"
    return f"{kind} of {for_people(Decimal(limits.budget_usd or 0))} a {limits.period}"


def _traffic_in_words(limits: Limits) -> list[str]:
    each = limits.end_user_budget_usd
    parts = [
        limits.concurrency and f"at most {limits.concurrency:,} at once",
        limits.rpm and f"at most {limits.rpm:,} a minute",
        each and f"{for_people(Decimal(each))} a {limits.period} for each end user",
        limits.end_user_rpm and f"at most {limits.end_user_rpm:,} a minute for each end user",
    ]
    return [part for part in parts if part]
