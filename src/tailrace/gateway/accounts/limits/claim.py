"""What one request takes from all the accounts that it counts against: from every one of them, or from none."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TypeVar

from tailrace.billing.prices.money import EXACT
from tailrace.gateway.accounts.limits import refusals
from tailrace.gateway.accounts.limits.account import Account, AnyAccount
from tailrace.gateway.accounts.limits.budget_rules import BudgetCheck, NoRoom
from tailrace.gateway.accounts.limits.holds import Hold
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.accounts.limits.spending import SeatSpending
from tailrace.gateway.accounts.limits.waiting import Waiter
from tailrace.gateway.ledger.open_record import OpenRecord
from tailrace.recovery.machine import AttemptPlan

_T = TypeVar("_T")

Verdict = Refusal | NoRoom | None


class Claim:
    """Its accounts stay the same from admission to the end, even if the seat moves to another team meanwhile."""

    def __init__(self, record: OpenRecord, seat: Account[SeatSpending], *, with_figures: bool) -> None:
        self.record, self.seat, self._with_figures = record, seat, with_figures
        self.accounts: Sequence[AnyAccount] = (seat,)
        """The narrowest comes first, and is the one that a refusal names if several would refuse."""
        self.hold: Hold | None = None
        """It has one for as long as it counts as running."""
        self.waiter: Waiter | None = None

    @property
    def is_waiting(self) -> bool:
        return bool(self.waiter and self.waiter.line)

    @property
    def counted_accounts(self) -> list[AnyAccount]:
        return [account for account in self.accounts if account.limits.are_counted]

    def refusal_of_any_request(self) -> Refusal | None:
        return (
            refusals.refusal_if_suspended(self.seat.spending)
            or refusal_if_used_up(self.accounts, with_figures=self._with_figures)
            or self._refusal_of_traffic()
        )

    def hold_for(self, attempt: AttemptPlan) -> Hold:
        return self.hold.for_attempt(attempt) if self.hold else Hold(self.record, attempt)

    def decide(self, hold: Hold) -> Verdict:
        """Take the hold, or else a place in the line of the first budget that has no room for it, or refuse."""
        waiter = self.waiter = self.waiter or Waiter()
        verdict = self._check(hold, waiter)
        if isinstance(verdict, NoRoom):
            waiter.stand_in(verdict.account.line, verdict.ticket)
            return verdict
        if verdict:
            waiter.wake_the_rest()
        else:
            for account in () if self.hold else self.accounts:
                account.count_request(self.record.id)
            self._place(hold)
        waiter.leave()
        return verdict

    def undo(self, earlier: Hold | None) -> None:
        """Take back an admission, and go back to the hold that it replaced."""
        if earlier and self.hold:
            self._place(earlier)
        else:
            self.withdraw()

    async def wait(self, deadline: float) -> None:
        # If further attempts held more than they have used while they wait, they would wait for each other.
        self._pause()
        if self.waiter:
            await self.waiter.wait(deadline)

    def end_admission(self) -> None:
        if self.waiter:
            self.waiter.leave()
            self.waiter = None

    def adopt(self, attempt: AttemptPlan) -> None:
        """Count a request that another node admitted. It has had its slot all along, so it is not checked."""
        self.hold = Hold(self.record, attempt)
        self._pause()

    def charge(self) -> None:
        settled, self.hold = self.record.snapshot(), None
        cost = EXACT.subtract(Decimal(settled.cost_usd or 0), self.record.inherited.charged)
        for account in self.accounts:
            account.charge(settled.id, settled.created_at, cost)

    def withdraw(self) -> None:
        self.hold = None
        for account in self.accounts:
            account.withdraw(self.record.id)

    def _pause(self) -> None:
        if self.hold and not self.hold.is_paused:
            self.hold.is_paused = True
            self._place(self.hold)

    def _place(self, hold: Hold) -> None:
        self.hold = hold
        for account in self.accounts:
            account.place(hold)

    def _check(self, hold: Hold, waiter: Waiter) -> Verdict:
        if refusal := self._refusal_of_access(hold):
            return refusal
        no_room = None
        for account in self.accounts:
            if (budget := account.limits.budget) is not None:
                check = BudgetCheck(account, budget, hold, with_figures=self._with_figures)
                verdict = check.by_strict_rule(waiter) if account.limits.is_strict else check.by_loose_rule()
                if isinstance(verdict, Refusal):
                    return verdict
                no_room = no_room or verdict
        # A further attempt keeps its request's slot, and does not count as a new request.
        return no_room if self.hold else self._refusal_of_traffic() or no_room

    def _refusal_of_access(self, hold: Hold) -> Refusal | None:
        seat = self.seat.spending.seat
        if refusal := refusals.refusal_if_suspended(self.seat.spending):
            return refusal
        if seat.model_lists:
            models = (hold.attempt.body.model, *hold.other_models)
            return refusals.refusal_of_models(seat, models, self.record.requested_model)
        return None

    def _refusal_of_traffic(self) -> Refusal | None:
        return _first(map(Account.refusal_of_traffic, self.accounts))


def refusal_if_used_up(accounts: Iterable[AnyAccount], *, with_figures: bool) -> Refusal | None:
    return _first(account.refusal_if_used_up(with_figures=with_figures) for account in accounts)


def _first(results: Iterable[_T | None]) -> _T | None:
    return next(filter(None, results), None)
