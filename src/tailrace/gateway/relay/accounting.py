"""Keeps one request's record, its row in the ledger and its accounts in step."""

import asyncio

from tailrace.gateway.accounts.limits.admission import Admission
from tailrace.gateway.accounts.limits.claim import Claim
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.accounts.limits.spending import SeatSpending
from tailrace.gateway.ledger.open_record import OpenRecord
from tailrace.gateway.ledger.record import Outcome
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.relay.faults import outcome_of
from tailrace.protocol.message.api_error import APIError
from tailrace.recovery.fault import Fault
from tailrace.recovery.machine import AttemptPlan


class RequestAccounting:
    """Each way to end a request frees its slot before the first `await`, so a cancellation cannot leak the slot."""

    def __init__(
        self, record: OpenRecord, spending: SeatSpending, admission: Admission, ledger: LedgerWriter, *, by_token: bool
    ) -> None:
        self.record, self.claim = record, Claim(record, admission.accounts.of_seat(spending), with_figures=not by_token)
        self._admission, self._ledger = admission, ledger
        self._saving: list[asyncio.Task[None]] = []

    async def refusal_of_any_request(self) -> Refusal | None:
        return await self._admission.refusal_of_any_request(self.claim)

    async def admit(self, attempt: AttemptPlan, deadline: float) -> Refusal | None:
        return await self._admission.admit(self.claim, attempt, deadline)

    async def adopt(self, attempt: AttemptPlan) -> None:
        """Count a request that another node admitted."""
        await self._admission.adopt(self.claim, attempt)

    async def commit_plan(self, attempt: AttemptPlan) -> bool:
        """Write the attempt to the ledger before it goes out, or a crash would lose it. Return whether that worked."""
        self.record.plan_attempt(attempt)
        return await self._ledger.commit(self.record)

    async def admit_retry(self, attempt: AttemptPlan, deadline: float) -> Refusal | None:
        return await self._admission.admit_retry(self.claim, attempt, deadline)

    def write_soon(self) -> None:
        self._ledger.write_soon(self.record)

    def finish_before_ending(self, saving: asyncio.Task[None]) -> None:
        self._saving.append(saving)

    async def withdraw(self) -> None:
        """End a request that is to have no record, and to count against no limit."""
        was_admitted = bool(self.claim.hold)
        self.claim.withdraw()
        await self._ledger.erase(self.record)
        if was_admitted:
            await self._admission.share_load(self.claim)

    async def refuse(self, error: APIError) -> None:
        """Settle a request without an attempt. Its caller must find its record, and its slot free on every node."""
        was_admitted = bool(self.claim.hold)
        self.settle_without_attempt(Outcome.FAILED, error)
        await (self._commit_ending() if was_admitted else self._ledger.commit(self.record))

    def settle_without_attempt(self, outcome: Outcome, error: APIError) -> None:
        """End a request that never reached a relay. It has a record, but counts against no limit."""
        self.claim.withdraw()
        self.record.settle(outcome, error.status, error)
        self.write_soon()
        self.report()

    async def settle(self, fault: Fault | None, *, headers_sent: bool) -> None:
        """End a relayed request, and charge its accounts. Call it before the caller gets its last bytes."""
        if fault:
            self.record.settle(outcome_of(fault), 200 if headers_sent else fault.error.status, fault.error)
        else:
            self.record.complete()
        self.claim.charge()
        await self._commit_ending()

    def change_outcome(self, fault: Fault) -> None:
        """Record that a stream failed after it was settled."""
        self.record.settle(outcome_of(fault), 200, fault.error)
        self.write_soon()

    async def hand_over(self) -> None:
        """End this node's part of a request that another node will finish."""
        self.claim.withdraw()
        self.record.hand_over()
        await self._commit_ending()

    def report(self) -> None:
        self._ledger.report(self.record)

    async def _commit_ending(self) -> None:
        """A caller that has read the whole answer must find its slot free on every node, and all that it left saved."""
        # If another node read the cost in the ledger before Valkey had it, Valkey would count it twice.
        self._ledger.postpone(self.record)
        await self._admission.share_load(self.claim)
        await self._ledger.commit(self.record)
        for saving in self._saving:
            await saving
