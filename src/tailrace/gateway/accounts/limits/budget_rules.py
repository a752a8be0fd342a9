"""Whether an attempt or a batch fits one budget, by the loose rule and by the strict one.

By the strict rule, what is spent and held can pass the budget only through an attempt that runs alone. While that one
runs nothing else fits, and no attempt starts once the budget is spent, so the overshoot is at most its cost.
"""

from decimal import Decimal
from typing import NamedTuple

from tailrace.billing.prices.money import ZERO
from tailrace.gateway.accounts.limits import refusals
from tailrace.gateway.accounts.limits.account import AnyAccount
from tailrace.gateway.accounts.limits.holds import Hold
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.accounts.limits.spending import Spending
from tailrace.gateway.accounts.limits.waiting import Rank, Waiter


class NoRoom(NamedTuple):
    """The attempt may get in once other requests have ended."""

    account: AnyAccount
    ticket: str
    refusal: Refusal
    """What the caller gets if they do not end in time."""


class BudgetCheck:
    """One attempt against an account's budget, as things stand at this moment."""

    def __init__(self, account: AnyAccount, budget: Decimal, hold: Hold, *, with_figures: bool) -> None:
        self._account, self._budget, self._hold, self._with_figures = account, budget, hold, with_figures
        self._id, self._used, self._spending = hold.record.id, hold.record.cost(), account.spending_in_all
        self._left = budget - self._spending.spent - self._spending.held_by_batches
        self._held_by_others = account.own_held() + account.remote_load.held - account.held_for(self._id)
        self._is_running = self._id in account.holds
        self._others = len(account.holds) - self._is_running + account.remote_load.running

    def by_loose_rule(self) -> Refusal | None:
        return None if self._estimate_fits(self._held_by_others, alone=not self._others) else self._over_budget()

    def by_strict_rule(self, waiter: Waiter) -> Refusal | NoRoom | None:
        account, needed, any_left = self._account, self._hold.worst_case(), self._used < self._left
        if any_left and self._is_running and needed <= account.held_for(self._id):
            return None
        fits = any_left and needed <= self._left - self._held_by_others
        if fits and not (account.line or account.remote_load.first_ticket):
            return None
        if not (fits or self._estimate_fits(ZERO, alone=True)):
            return self._over_budget()
        rank = Rank.FURTHER_ATTEMPT if self._is_running else Rank.NEW if needed <= self._left else Rank.ONLY_ALONE
        if self._is_first(ticket := waiter.ticket_for(rank), waiter):
            if fits:
                return None
            if self._others == len(account.paused) - (self._id in account.paused) + account.remote_load.paused:
                # The others are paused, and hold only what they have really used.
                return None if self._used + self._held_by_others < self._left else self._over_budget()
        held, more = self._held_by_others + self._used, needed - self._used
        return NoRoom(account, ticket, refusals.no_room(self._spending, held, more, with_figures=self._with_figures))

    def _estimate_fits(self, held_by_others: Decimal, *, alone: bool) -> bool:
        if self._used >= self._left:
            return False
        if self._hold.estimate() <= self._left - held_by_others:
            return True
        # A request that runs alone may hold more than is left. Most requests cost far less than their hold, so the
        # last of a budget could otherwise never be spent.
        return alone and not self._spending.held_by_batches and self._hold.estimate_if_cached() <= self._budget

    def _is_first(self, ticket: str, waiter: Waiter) -> bool:
        first_here = next((other.ticket for other in self._account.line if other is not waiter), "")
        return not any("" < other < ticket for other in (first_here, self._account.remote_load.first_ticket))

    def _over_budget(self) -> Refusal:
        held, more = self._held_by_others + self._used, self._hold.estimate() - self._used
        return refusals.over_budget(self._spending, held, more, with_figures=self._with_figures)


def refusal_of_batch(spending: Spending, held_by_requests: Decimal, amount: Decimal) -> Refusal | None:
    """A batch cannot be watched as it runs, so all of its hold must fit even if it is alone. It never waits."""
    if (budget := spending.limits.budget) is None:
        return None
    left = budget - spending.spent - spending.held_by_batches
    if spending.spent < budget and amount <= left - held_by_requests:
        return None
    may_fit_later = spending.limits.is_strict and spending.spent < budget and amount <= left
    refuse = refusals.no_room if may_fit_later else refusals.over_budget
    return refuse(spending, held_by_requests, amount, with_figures=True)
