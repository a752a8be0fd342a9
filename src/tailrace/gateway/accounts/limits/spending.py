"""The limits and spending of an end user, a seat, a team or the whole gateway, as the database has them."""

from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple, Self

import msgspec
import sqlalchemy as sa
from msgspec.structs import asdict

from tailrace.billing.prices.money import EXACT, ZERO, exact
from tailrace.gateway.accounts.limits.overall_budget import read_overall_budget
from tailrace.gateway.accounts.limits.seat_limits import Budget, Limits
from tailrace.gateway.accounts.seats import Seat, seat_with_id
from tailrace.gateway.accounts.teams import team_with_id
from tailrace.gateway.ledger.totals import held_by_batches, spent_since


class Level(StrEnum):
    END_USER = "end_user"
    SEAT = "seat"
    TEAM = "team"
    OVERALL = "overall"

    @property
    def shows_figures(self) -> bool:
        """Whether a seat may see the budget's dollars. What the whole company spends is for operators only."""
        return self is not Level.OVERALL


class Spender(NamedTuple):
    """Whose requests count together against a set of limits."""

    level: Level
    id: int = 0
    """The id of the team or the seat, which for an end user is its seat."""
    end_user: str | None = None

    @property
    def columns(self) -> dict[str, object]:
        """The values by which the ledger knows its records."""
        if self.level is Level.END_USER:
            return {"seat_id": self.id, "end_user": self.end_user}
        return {} if self.level is Level.OVERALL else {f"{self.level}_id": self.id}


OVERALL = Spender(Level.OVERALL)


class Spending(msgspec.Struct, frozen=True):
    spender: Spender
    name: str | None
    limits: Limits
    """Every level's limits take the form of a seat's."""
    read_at: datetime
    spent: Decimal = ZERO
    """What the requests that had ended by `read_at` cost in the budget period of that time."""
    held_by_batches: Decimal = ZERO

    @property
    def period_start(self) -> datetime:
        return self.limits.period.start(self.read_at)

    @property
    def resets_at(self) -> datetime:
        return self.limits.period.end(self.read_at)


class SeatSpending(Spending, frozen=True, kw_only=True):
    seat: Seat
    has_overall_budget: bool

    @classmethod
    def of(cls, connection: sa.Connection, seat: Seat) -> Self:
        spender, has_overall_budget = Spender(Level.SEAT, seat.id), read_overall_budget(connection).budget is not None
        sums = _sums(connection, spender, seat.limits)
        return cls(spender, seat.name, seat.limits, *sums, seat=seat, has_overall_budget=has_overall_budget)

    def spenders(self, team_id: int | None, end_user: str | None = None) -> list[Spender]:
        """Return all that a request of the seat counts against, the narrowest first."""
        spenders, limits = [self.spender], self.limits
        if end_user and (limits.end_user_budget_usd is not None or limits.end_user_rpm):
            spenders.insert(0, Spender(Level.END_USER, self.seat.id, end_user))
        if team_id is not None:
            spenders.append(Spender(Level.TEAM, team_id))
        return [*spenders, OVERALL] if self.has_overall_budget else spenders


def read_spending(connection: sa.Connection, spender: Spender) -> Spending:
    """Only a seat's spending is added up whether or not it has a budget."""
    name = spender.end_user
    match spender.level:
        case Level.SEAT:
            return SeatSpending.of(connection, seat_with_id(connection, spender.id))
        case Level.END_USER:
            of_seat = seat_with_id(connection, spender.id).limits
            limits = Limits(of_seat.end_user_budget_usd, of_seat.period, of_seat.budget_rule, rpm=of_seat.end_user_rpm)
        case Level.TEAM:
            team = team_with_id(connection, spender.id)
            name, limits = team.name, Limits(**asdict(team.limits))
        case Level.OVERALL:
            limits = Limits(**asdict(read_overall_budget(connection)))
    if limits.budget is None:
        return Spending(spender, name, limits, datetime.now(UTC))
    return Spending(spender, name, limits, *_sums(connection, spender, limits))


def _sums(connection: sa.Connection, spender: Spender, limits: Limits) -> tuple[datetime, Decimal, Decimal]:
    now = datetime.now(UTC)
    # In this order, a batch that is settled between the two reads counts twice for a moment, and never not at all.
    held = held_by_batches(connection, **spender.columns)
    return now, spent_since(connection, limits.period.start(now), **spender.columns), held


class Load(msgspec.Struct, frozen=True):
    """The number of running requests, the dollars held for them, and the number that wait for those dollars."""

    running: int = 0
    held: Decimal = ZERO
    waiting: int = 0


def describe(spending: Spending, load: Load | None) -> dict[str, object]:
    """Return a seat's limits and spending as the API and the command line show them."""
    return asdict(spending.limits) | _figures_of(spending, load)


def describe_budget(spending: Spending, load: Load) -> dict[str, object]:
    """Return one budget as a seat may see it."""
    level, limits, budget = spending.spender.level, spending.limits, spending.limits.budget
    figures = {"budget_usd": limits.budget_usd, **_figures_of(spending, load), "waiting": load.waiting}
    return {
        "level": level,
        "name": spending.name,
        "period": limits.period,
        "budget_rule": limits.budget_rule,
        "percent_spent": int(spending.spent * 100 // budget) if budget else 100,
        **(figures if level.shows_figures else dict.fromkeys(figures) | {"resets_at": spending.resets_at}),
    }


def read_figures(connection: sa.Connection, spender: Spender, budget: Budget, load: Load | None) -> dict[str, object]:
    """Return the spending of a team or the gateway as an operator sees it, whether or not it has a budget."""
    limits = Limits(budget.budget_usd, budget.period)
    spending = Spending(spender, None, limits, *_sums(connection, spender, limits))
    return _figures_of(spending, load) | {"held_by_batches_usd": exact(spending.held_by_batches)}


def _figures_of(spending: Spending, load: Load | None) -> dict[str, object]:
    budget, held = spending.limits.budget, EXACT.add(spending.held_by_batches, load.held if load else 0)
    taken = EXACT.add(spending.spent, held)
    return {
        "spent_usd": exact(spending.spent),
        "remaining_usd": None if budget is None else exact(max(EXACT.subtract(budget, taken), ZERO)),
        "resets_at": spending.resets_at,
        "held_usd": exact(held) if load else None,
        "running": load.running if load else None,
    }
