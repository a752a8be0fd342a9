"""Enforces each account's limits across all nodes, through Valkey.

Valkey keeps each node's load for an account (its running requests, held dollars, requests of the last minute and first
waiting request) and the account's spending. A node's load counts while its lease lasts (see `store/leases.py`).

A node first admits a request by itself, against the other nodes' load as it last read it. Then it sends Valkey its new
load for each of the request's accounts, with the room that this leaves for the others, and gets their current load
back. If they no longer fit in the room of any one account, Valkey rejects the request, and the node takes the admission
back and decides again. One such exchange serves all accounts. A report holds the node's whole load and never a change,
so a lost one does no lasting harm.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import msgspec

from tailrace.billing.prices.money import EXACT
from tailrace.gateway.accounts.limits import load_reports
from tailrace.gateway.accounts.limits.account import AnyAccount, RemoteLoad
from tailrace.gateway.accounts.limits.claim import Claim, Verdict
from tailrace.gateway.accounts.limits.holds import Hold
from tailrace.gateway.accounts.limits.spending import Level, Spender
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.valkey import Valkey

SECONDS_BETWEEN_REPORTS = 1.0
_SECONDS_TO_WAIT = 1.0
# An exchange costs about the same for one request as for many, so a busy node lets them gather.
_SECONDS_TO_GATHER = 0.005


@dataclass
class _Decision:
    claim: Claim
    hold: Hold
    earlier: Hold | None
    """The hold that a further attempt replaces."""
    accounts: list[AnyAccount]
    result: asyncio.Future[Verdict] = field(default_factory=asyncio.Future)
    has_fresh_load: bool = False
    """True once the other nodes' load has been read since the request came. Only then is a refusal final."""
    verdict: Verdict = None

    def take_back(self) -> None:
        if self.claim.hold is self.hold:
            self.claim.undo(self.earlier)


class _Report(NamedTuple):
    """A caller's wait until Valkey has stored the load of all these accounts."""

    accounts: Sequence[AnyAccount]
    sent: asyncio.Future[Exception | None]

    def end(self, error: Exception | None = None) -> None:
        if not self.sent.done():
            self.sent.set_result(error)


class ClusterLimits:
    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey
        self._queued: dict[AnyAccount, bool] = {}
        """The accounts of the next exchange, and whether it is to include what their batches hold."""
        self._reports: list[_Report] = []
        self._decisions: list[_Decision] = []
        self._active: dict[AnyAccount, int | None] = {}
        """The accounts that may have a load here. For one that has only recent requests, the number that Valkey has."""
        self._due = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()

    @property
    def is_up(self) -> bool:
        return self._valkey.up

    async def decide(self, claim: Claim, hold: Hold) -> Verdict:
        """Call `claim.decide` until Valkey confirms the verdict. Raises a StoreError if it is down."""
        self._queue(decision := _Decision(claim, hold, claim.hold, claim.counted_accounts))
        return await decision.result

    def track(self, accounts: Iterable[AnyAccount]) -> None:
        """Include the accounts in the periodic reports until they are idle."""
        self._active |= dict.fromkeys(accounts)

    def report_soon(self, accounts: Iterable[AnyAccount]) -> None:
        for account in accounts:
            self._active[account] = None
            self._queued.setdefault(account, False)
            self._due.set()

    async def report(self, accounts: Sequence[AnyAccount]) -> None:
        """Send the accounts' load now. This never raises, and does not wait for a Valkey that is down."""
        if accounts and self._valkey.up:
            report = self._queue_report(accounts)
            timer = asyncio.get_running_loop().call_later(_SECONDS_TO_WAIT, report.end)
            await report.sent
            timer.cancel()
        else:
            self.report_soon(accounts)

    async def report_batches(self, accounts: Sequence[AnyAccount]) -> None:
        self._queued |= dict.fromkeys(accounts, True)
        await self.report(accounts)

    async def report_active_accounts(self) -> None:
        # End users are many, so one that has nothing running is reported only when its recent requests change.
        self.report_soon([account for account, recent in self._active.items() if recent != len(account.recent())])

    async def refresh(self, accounts: Sequence[AnyAccount]) -> None:
        """Update each account's `remote_load`, or raise a StoreError if Valkey cannot be reached."""
        if accounts and (error := await self._queue_report(accounts).sent):
            raise error

    async def remote_load(self, spenders: list[Spender]) -> list[RemoteLoad]:
        with suppress(StoreError):
            answers = await self._send([{"id": load_reports.id_of(spender)} for spender in spenders], [])
            return [load_reports.remote_load_in(answer) for answer in answers]
        return [RemoteLoad()] * len(spenders)

    def _queue_report(self, accounts: Sequence[AnyAccount]) -> _Report:
        self._reports.append(report := _Report(accounts, asyncio.Future()))
        self.report_soon(accounts)
        return report

    def _queue(self, decision: _Decision) -> None:
        self._decisions.append(decision)
        self.report_soon(decision.accounts)

    async def _run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            is_busy = len(self._decisions) + len(self._reports) > 1
            await self._exchange_or_fail()
            if is_busy:
                await asyncio.sleep(_SECONDS_TO_GATHER)

    async def _exchange_or_fail(self) -> None:
        batch, decisions = self._queued, [one for one in self._decisions if not one.result.done()]
        reports, self._queued, self._decisions, self._reports = self._reports, {}, [], []
        try:
            rejected = await self._exchange(batch, decisions)
        except Exception as error:
            # This task must survive any error, and no request may be left waiting.
            for decision in decisions:
                decision.take_back()
                if not decision.result.done():
                    decision.result.set_exception(error)
            for report in reports:
                report.end(error)
            return
        for report in reports:
            if rejected.isdisjoint(report.accounts):
                report.end()
            else:
                self._reports.append(report._replace(accounts=[*rejected.intersection(report.accounts)]))

    async def _exchange(self, batch: dict[AnyAccount, bool], decisions: list[_Decision]) -> set[AnyAccount]:
        """Return the accounts whose load Valkey did not store. They are queued again."""
        # A request that is decided again must not lose its turn to one that came later.
        for decision in sorted(decisions, key=lambda one: one.hold.made_at):
            decision.verdict = decision.claim.decide(decision.hold)
        admitted = [one for one in decisions if not one.verdict]
        reports = {account: load_reports.report_on(account, with_batches) for account, with_batches in batch.items()}
        for account in {account for one in admitted for account in one.accounts}:
            reports[account] |= load_reports.room_in_budget(account)
        for account in {account for one in admitted if not one.earlier for account in one.accounts}:
            reports[account] |= load_reports.room_for_traffic(account)
        requests = {tuple(reports[account]["id"] for account in one.accounts) for one in admitted}
        sent = [(account.unshared, account.spending.period_start, len(account.recent())) for account in batch]
        try:
            answers = await self._send([*reports.values()], [*requests])
        finally:
            # Spending that is sent again would count twice. If it was lost, the ledger soon supplies it.
            for account, (settled, *_) in zip(batch, sent, strict=True):
                account.unshared = EXACT.subtract(account.unshared, settled)
        rejected = {account for account, answer in zip(batch, answers, strict=True) if not answer[0]}
        for account, (_, period_start, _), answer in zip(batch, sent, answers, strict=True):
            account.remote_load = load_reports.remote_load_in(answer)._replace(period_start=period_start)
        self._answer_or_requeue(decisions, rejected)
        self.report_soon(rejected)
        for account, (*_, recent) in zip(batch, sent, strict=True):
            if not (account.holds or account.line or account in self._queued):
                self._note_idle(account, reports[account]["load"], recent)
        return rejected

    def _answer_or_requeue(self, decisions: list[_Decision], rejected: set[AnyAccount]) -> None:
        # A refusal may have been caused by an admission that is now taken back.
        taken_back = [one for one in decisions if not (one.verdict or rejected.isdisjoint(one.accounts))]
        in_doubt = rejected.union(*(one.accounts for one in taken_back))
        for decision in decisions:
            if decision.verdict:
                is_final = decision.has_fresh_load and in_doubt.isdisjoint(decision.accounts)
            else:
                is_final = rejected.isdisjoint(decision.accounts)
            if is_final:
                with suppress(asyncio.InvalidStateError):
                    decision.result.set_result(decision.verdict)
            else:
                decision.take_back()
                decision.has_fresh_load = True
                self._queue(decision)

    def _note_idle(self, account: AnyAccount, reported_load: str, recent: int) -> None:
        if reported_load == load_reports.NO_LOAD:
            del self._active[account]
        elif account.spending.spender.level is Level.END_USER and reported_load.startswith("0 "):
            self._active[account] = recent

    async def _send(self, reports: list[dict[str, Any]], requests: list[tuple[str, ...]]) -> list[list[Any]]:
        arguments = map(msgspec.json.encode, (reports, requests))
        answers: list[list[Any]] = await self._valkey.call("limits", "share", self._valkey.node, *arguments)
        return answers
