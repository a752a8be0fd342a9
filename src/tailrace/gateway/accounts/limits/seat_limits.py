"""The limits that an operator can set on a seat, on a team and on the whole gateway."""

from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from functools import lru_cache

import msgspec

from tailrace.protocol.message.models import is_among


class Period(StrEnum):
    """The period of a budget. Periods are in UTC, and a week starts on Monday."""

    DAY = "day"
    WEEK = "week"
    MONTH = "month"

    def start(self, now: datetime) -> datetime:
        return _bounds(self, now.date())[0]

    def end(self, now: datetime) -> datetime:
        return _bounds(self, now.date())[1]


@lru_cache(maxsize=16)
def _bounds(period: Period, day: date) -> tuple[datetime, datetime]:
    days_gone, length = {
        Period.DAY: (0, 1),
        Period.WEEK: (day.weekday(), 7),
        Period.MONTH: (day.day - 1, monthrange(day.year, day.month)[1]),
    }[period]
    start = datetime.combine(day, time(), UTC) - timedelta(days=days_gone)
    return start, start + timedelta(days=length)


class BudgetRule(StrEnum):
    """What a running request holds of a budget."""

    STRICT = "strict"
    """The most that it could cost, so that the budget is a ceiling."""
    LOOSE = "loose"
    """An estimate, so that more requests run at once and together they may overshoot."""


class Budget(msgspec.Struct, frozen=True):
    """Here and in the subclasses, a field that is None sets no limit."""

    budget_usd: str | None = None
    period: Period = Period.MONTH
    budget_rule: BudgetRule = BudgetRule.STRICT

    @property
    def budget(self) -> Decimal | None:
        return None if self.budget_usd is None else Decimal(self.budget_usd)

    @property
    def is_strict(self) -> bool:
        return self.budget_usd is not None and self.budget_rule is BudgetRule.STRICT


class TeamLimits(Budget, frozen=True):
    """A team's limits apply to each of its seats, as well as the seat's own."""

    models: tuple[str, ...] | None = None

    def allows(self, model: str) -> bool:
        return not self.models or is_among(model, self.models)


class Limits(TeamLimits, frozen=True):
    """A seat's limits."""

    concurrency: int | None = None
    rpm: int | None = None
    suspended: bool = False
    upstreams: tuple[str, ...] | None = None
    end_user_budget_usd: str | None = None
    """What each of its end users may spend in the seat's period, by the seat's rule."""
    end_user_rpm: int | None = None

    @property
    def are_counted(self) -> bool:
        """True if the admission of a request depends on other requests."""
        return not (self.budget_usd is None and self.concurrency is None and self.rpm is None)
