"""One query that tells all the background jobs whether the database has work for them.

A query for each job would be most of what a node does at rest.
"""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa

from tailrace.gateway.accounts.seats import SECOND_SEAT
from tailrace.gateway.batches.rows import BATCHES_TO_POLL
from tailrace.gateway.captures.queries import EXPIRED_CAPTURES
from tailrace.gateway.ledger.nodes import RUNNING_ON_OTHER_NODES
from tailrace.gateway.ledger.totals import DUE_FOR_TOTALS
from tailrace.gateway.store.database import Store
from tailrace.gateway.streams.sql_backend import RUNNING_STREAMS


class Found(NamedTuple):
    """Whether the database has any of these."""

    second_seat: bool
    records_to_total: bool
    records_of_other_nodes: bool
    running_streams: bool
    expired_captures: bool
    batches_to_poll: bool


_ROWS = {
    "second_seat": SECOND_SEAT,
    "records_to_total": DUE_FOR_TOTALS,
    "records_of_other_nodes": RUNNING_ON_OTHER_NODES,
    "running_streams": RUNNING_STREAMS,
    "expired_captures": EXPIRED_CAPTURES,
    "batches_to_poll": BATCHES_TO_POLL,
}
_QUERY = sa.select(*(_ROWS[name].exists() for name in Found._fields))


class DueWork:
    def __init__(self, store: Store, node: str) -> None:
        self._store, self._node = store, node
        self._reading: asyncio.Task[Found] | None = None

    async def find(self) -> Found:
        """Jobs wake at the same moments, and those that ask together share one read."""
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._store.read(self._read))
        return await asyncio.shield(self._reading)

    def only_if(
        self, has_work: Callable[[Found], bool], run: Callable[[], Awaitable[bool]]
    ) -> Callable[[], Awaitable[bool]]:
        async def run_if_due() -> bool:
            return has_work(await self.find()) and await run()

        return run_if_due

    def _read(self, connection: sa.Connection) -> Found:
        return Found._make(connection.execute(_QUERY, {"now": datetime.now(UTC), "node": self._node}).one())
