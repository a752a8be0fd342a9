"""Keeps a batch's records, its hold on each budget and the telemetry in step."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial

import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.billing.prices.money import ZERO
from tailrace.gateway.accounts.limits.account import AnyAccount
from tailrace.gateway.accounts.limits.admission import Admission
from tailrace.gateway.accounts.limits.budget_rules import refusal_of_batch
from tailrace.gateway.accounts.limits.claim import refusal_if_used_up
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.accounts.limits.spending import SeatSpending, read_spending
from tailrace.gateway.accounts.seats import seat_with_id
from tailrace.gateway.batches import rows
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError


class BatchAccounting:
    """A hold is in the database, since a batch outlives the node that sent it."""

    def __init__(
        self, store: Store, admission: Admission, node: str, report: Callable[[Record, str | None], None]
    ) -> None:
        self._store, self._admission, self._node, self._report = store, admission, node, report
        self._unwritten: dict[str, Callable[[], Awaitable[None]]] = {}

    async def refusal_if_used_up(self, record: Record, seat: SeatSpending) -> Refusal | None:
        return refusal_if_used_up(await self._accounts_of(record, seat), with_figures=True)

    async def admit(self, record: Record, seat: SeatSpending, amount: Decimal) -> None:
        """Hold that much of each budget and commit the record, or raise a Refusal. After one, call `give_up`."""
        accounts = await self._accounts_of(record, seat)
        await self._admission.refresh_with_other_nodes(accounts)
        held = {account.spending.spender: account.load().held for account in accounts}

        def check_and_hold(connection: sa.Connection) -> None:
            for spender, held_by_requests in held.items():
                if refusal := refusal_of_batch(read_spending(connection, spender), held_by_requests, amount):
                    raise refusal
            rows.hold(connection, record, seat.seat.id, self._node, amount)

        # Writes take turns on all nodes, so two batches cannot be given the same dollars.
        await self._store.write(check_and_hold)
        await self._share(record, seat.seat.id)
        # Requests that were admitted meanwhile did not know of this hold. All later ones do.
        for account in (one for one in accounts if one.limits.is_strict):
            now = account.spending_in_all
            without_it = replace(now, held_by_batches=max(now.held_by_batches - amount, ZERO))
            if refusal := refusal_of_batch(without_it, account.load().held, amount):
                raise refusal

    async def write_or_keep(self, record: Record, seat_id: int, write: Callable[[sa.Connection], None]) -> None:
        """Write what became of a call that made a batch. If the database is down, `write_kept` does it later."""

        async def write_and_share() -> None:
            await self._store.write(write)
            await self._share(record, seat_id)

        self._unwritten[record.id] = write_and_share
        with suppress(StoreError):
            await self.write_kept()

    async def write_kept(self) -> None:
        for request_id, write in list(self._unwritten.items()):
            await write()
            self._unwritten.pop(request_id, None)

    async def give_up(self, record: Record, seat_id: int, traceparent: str | None) -> None:
        self._report(record, traceparent)
        await self.write_or_keep(record, seat_id, partial(rows.give_up, record=record, seat_id=seat_id))

    async def settle(self, batch: rows.OpenBatch, records: Sequence[Record], document: bytes | None) -> None:
        """Any number of nodes may call this for one batch. Only the first is heard."""
        if await self._store.write(partial(rows.settle, batch=batch, records=records, document=document)):
            for record in records:
                self._report(record, batch.terms.traceparent)
        await self._share(batch.record, batch.seat_id)

    async def _accounts_of(self, record: Record, seat: SeatSpending) -> list[AnyAccount]:
        return await self._admission.accounts.for_request(seat, record.team_id, record.end_user)

    async def _share(self, record: Record, seat_id: int) -> None:
        """The next request must find the holds as they are now, and not as they were last read."""
        with suppress(StoreError):
            seat = await self._store.read(
                lambda connection: SeatSpending.of(connection, seat_with_id(connection, seat_id))
            )
            await self._admission.share_batches(await self._accounts_of(record, seat))
