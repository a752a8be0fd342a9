"""The accounts that this node has in memory, and reading them from the database again."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from time import monotonic
from weakref import WeakValueDictionary

from tailrace.gateway.accounts.limits.account import MINUTE, Account, AnyAccount
from tailrace.gateway.accounts.limits.seat_limits import Limits
from tailrace.gateway.accounts.limits.spending import Level, SeatSpending, Spender, Spending, read_spending
from tailrace.gateway.store.database import Store

_NEVER_READ = datetime(2000, 1, 1, tzinfo=UTC)


class OpenAccounts:
    """There may be any number of end users, so the account of one is kept only for a minute after its last use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # A request keeps its own accounts alive, however long it runs.
        self._all: WeakValueDictionary[Spender, AnyAccount] = WeakValueDictionary()
        self._kept: list[AnyAccount] = []
        self._last_used: OrderedDict[AnyAccount, float] = OrderedDict()
        self._reading: dict[AnyAccount, asyncio.Task[None]] = {}

    def find(self, spender: Spender) -> AnyAccount | None:
        return self._all.get(spender)

    def of_seat(self, spending: SeatSpending) -> Account[SeatSpending]:
        account = self.find(spending.spender) or self._open(spending)
        if spending is not account.in_ledger:
            account.update(spending)
        return account

    async def for_request(self, seat: SeatSpending, team_id: int | None, end_user: str | None) -> list[AnyAccount]:
        """Return all the accounts that a request counts against, fresh and with the narrowest first."""
        await self.refresh([own := self.of_seat(seat)])
        accounts = [
            self.find(spender) or self._open(Spending(spender, None, Limits(), _NEVER_READ))
            for spender in own.spending.spenders(team_id, end_user)
        ]
        self.note_use(accounts)
        await self.refresh(accounts)
        return accounts

    def note_use(self, accounts: Iterable[AnyAccount]) -> None:
        for account in accounts:
            if account.spending.spender.level is Level.END_USER:
                self._last_used[account] = monotonic()
                self._last_used.move_to_end(account)

    async def drop_idle(self) -> None:
        """After a minute, an account's requests no longer count for its rate, and their cost is in the ledger."""
        while self._last_used and next(iter(self._last_used.values())) < monotonic() - MINUTE:
            self._last_used.popitem(last=False)

    async def refresh(self, accounts: Iterable[AnyAccount]) -> None:
        """Read again those that are stale. The requests that find one stale together share one read."""
        for account in accounts:
            if not account.is_fresh:
                await asyncio.shield(self._reading.get(account) or self._start_reading(account))

    async def read(self, account: AnyAccount) -> None:
        account.update(await self._store.read(partial(read_spending, spender=account.spending.spender)))

    async def read_all(self) -> None:
        for account in list(self._all.values()):
            await self.read(account)

    def _start_reading(self, account: AnyAccount) -> asyncio.Task[None]:
        task = self._reading[account] = asyncio.create_task(self.read(account))
        task.add_done_callback(lambda _: self._reading.pop(account))
        return task

    def _open(self, spending: Spending) -> AnyAccount:
        account = self._all[spending.spender] = Account(spending)
        if spending.spender.level is not Level.END_USER:
            self._kept.append(account)
        return account
