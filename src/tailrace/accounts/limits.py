"""What a seat may use."""

import re
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from fnmatch import fnmatchcase

import msgspec

from tailrace.ledger.selection import midnight_before

_DATE_OF_SNAPSHOT = re.compile(r"[-@]20[0-9]{6}\Z")


class Period(StrEnum):
    """In UTC. A week starts on Monday."""

    DAY = "day"
    WEEK = "week"
    MONTH = "month"

    def start(self, now: datetime) -> datetime:
        days_gone = {Period.DAY: 0, Period.WEEK: now.weekday(), Period.MONTH: now.day - 1}[self]
        return midnight_before(now) - timedelta(days=days_gone)

    def end(self, now: datetime) -> datetime:
        longest = {Period.DAY: 1, Period.WEEK: 7, Period.MONTH: 31}[self]
        return self.start(self.start(now) + timedelta(days=longest))


class Limits(msgspec.Struct, frozen=True):
    """None means that there is none."""

    budget_usd: str | None = None
    period: Period = Period.MONTH
    concurrency: int | None = None
    rpm: int | None = None
    models: tuple[str, ...] | None = None
    suspended: bool = False

    @property
    def budget(self) -> Decimal | None:
        return None if self.budget_usd is None else Decimal(self.budget_usd)

    def allows(self, model: str) -> bool:
        names = model.lower(), _DATE_OF_SNAPSHOT.sub("", model).lower()
        # Only the star is special: Claude Code has names such as `claude-opus-5-6[1m]`.
        patterns = (pattern.lower().replace("[", "[[]") for pattern in self.models or ("*",))
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)
