"""Admits requests to all of their accounts, in agreement with the other nodes if there is a cluster."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from time import monotonic

from tailrace.gateway.accounts.limits.account import AnyAccount, RemoteLoad
from tailrace.gateway.accounts.limits.budget_rules import NoRoom
from tailrace.gateway.accounts.limits.claim import Claim, Verdict
from tailrace.gateway.accounts.limits.cluster import ClusterLimits
from tailrace.gateway.accounts.limits.holds import Hold
from tailrace.gateway.accounts.limits.open_accounts import OpenAccounts
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.accounts.limits.spending import Level, Load, SeatSpending, Spender, describe_budget
from tailrace.gateway.accounts.limits.waiting import MOST_WAITING
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.recovery.machine import AttemptPlan


class Admission:
    def __init__(self, store: Store, cluster_limits: ClusterLimits | None) -> None:
        self.accounts, self._cluster = OpenAccounts(store), cluster_limits
        self.waiting = 0
        """The number of requests on this node that wait for room in a budget."""

    async def refresh_with_other_nodes(self, accounts: Sequence[AnyAccount]) -> None:
        await self.accounts.refresh(accounts)
        if self._cluster:
            await self._cluster.report(accounts)

    async def refusal_of_any_request(self, claim: Claim) -> Refusal | None:
        """Raise a StoreError if there are limits that cannot be checked."""
        await self._choose_accounts(claim)
        if self._cluster and (counted := claim.counted_accounts):
            await self._cluster.refresh(counted)
        return claim.refusal_of_any_request()

    async def admit(self, claim: Claim, attempt: AttemptPlan, deadline: float) -> Refusal | None:
        """Wait for room until the deadline at most. Raise a StoreError if there are limits that cannot be checked."""
        await self._choose_accounts(claim)
        return await self._wait_for_room(claim, partial(self._decide, claim, claim.hold_for(attempt)), deadline)

    async def admit_retry(self, claim: Claim, attempt: AttemptPlan, deadline: float) -> Refusal | None:
        return await self._wait_for_room(claim, partial(self._decide_retry, claim, claim.hold_for(attempt)), deadline)

    async def adopt(self, claim: Claim, attempt: AttemptPlan) -> None:
        """Count a request that another node admitted."""
        await self._choose_accounts(claim)
        claim.adopt(attempt)
        await self.share_load(claim)

    async def share_load(self, claim: Claim) -> None:
        """Report the load to the other nodes. With limits to count, wait: the caller's next request may go to one."""
        self.accounts.note_use(claim.accounts)
        if self._cluster:
            self._cluster.track(claim.accounts)
            await self._cluster.report(claim.counted_accounts)

    async def share_batches(self, accounts: Sequence[AnyAccount]) -> None:
        """Read what the accounts' batches hold, which has just changed, and tell the other nodes."""
        for account in accounts:
            await self.accounts.read(account)
        if self._cluster:
            await self._cluster.report_batches([account for account in accounts if account.limits.is_strict])

    async def budgets_of(self, spending: SeatSpending, end_user: str | None = None) -> list[dict[str, object]]:
        """Describe each budget that the seat's requests must fit, the narrowest first, as the seat may see it."""
        accounts = await self.accounts.for_request(spending, spending.seat.team_id, end_user)
        await self.refresh_with_other_nodes(accounts)
        with_budget = (account for account in accounts if account.limits.budget is not None)
        return [describe_budget(account.spending_in_all, account.load()) for account in with_budget]

    async def loads_of(self, ids: list[int], level: Level = Level.SEAT) -> list[Load]:
        spenders = [Spender(level, one) for one in ids]
        others = await self._cluster.remote_load(spenders) if self._cluster else [RemoteLoad()] * len(spenders)
        own = [account.own_load() if account else Load() for account in map(self.accounts.find, spenders)]
        return [there.added_to(here) for here, there in zip(own, others, strict=True)]

    async def _choose_accounts(self, claim: Claim) -> None:
        claim.accounts = await self.accounts.for_request(
            claim.seat.in_ledger, claim.record.team_id, claim.record.end_user
        )

    async def _wait_for_room(
        self, claim: Claim, decide: Callable[[], Awaitable[Verdict]], deadline: float
    ) -> Refusal | None:
        has_waited = False
        try:
            while isinstance(verdict := await decide(), NoRoom):
                is_new = not (has_waited or claim.hold)
                if monotonic() >= deadline or (is_new and len(verdict.account.line) > MOST_WAITING):
                    return verdict.refusal
                if not has_waited:
                    has_waited, self.waiting = True, self.waiting + 1
                resets_at = verdict.account.limits.period.end(claim.record.created_at)
                await claim.wait(deadline)
                # A request counts for the period in which it arrived, so the next one's budget must not let it in.
                if not claim.hold and datetime.now(UTC) >= resets_at:
                    return verdict.refusal
            return verdict
        finally:
            self.waiting -= has_waited
            if claim.is_waiting and self._cluster:
                self._cluster.report_soon(claim.counted_accounts)
            claim.end_admission()

    async def _decide(self, claim: Claim, hold: Hold) -> Verdict:
        await self.accounts.refresh(claim.accounts)
        if self._cluster:
            self._cluster.track(claim.accounts)
            if claim.counted_accounts:
                return await self._cluster.decide(claim, hold)
        return claim.decide(hold)

    async def _decide_retry(self, claim: Claim, hold: Hold) -> Verdict:
        """A running answer goes on while a store is down, by the limits and the load that were last read."""
        with suppress(StoreError):
            await self.accounts.refresh(claim.accounts)
        if self._cluster and self._cluster.is_up and any(account.limits.is_strict for account in claim.accounts):
            with suppress(StoreError):
                return await self._cluster.decide(claim, hold)
        return claim.decide(hold)
