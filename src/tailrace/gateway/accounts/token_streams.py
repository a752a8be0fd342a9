"""Counts the streams that a start token with `max_streams` has started. The token's row keeps them for all nodes.

The row maps each request's id to the stream that it asks for. Two nodes may get the same idempotency key at once, and
those requests then count as one stream, whichever of them goes on.
"""

import asyncio
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from tailrace.gateway.accounts.limits.refusals import Refusal, token_is_used_up
from tailrace.gateway.accounts.tokens import Token
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.tables import tokens


class TokenStart:
    """One request's place among its token's streams."""

    def __init__(self, store: Store, token: Token, request_id: str) -> None:
        self._store, self._request_id, self._limit = store, request_id, token.permissions.max_streams or 0
        self._row = tokens.c.digest == token.digest

    async def count(self, repeat_digest: str | None) -> Refusal | None:
        # The write goes on if the caller leaves, so `take_back` must be able to wait for it.
        self._counting = asyncio.create_task(self._store.write(partial(self._add, repeat_digest or self._request_id)))
        return None if await asyncio.shield(self._counting) else token_is_used_up(self._limit)

    async def take_back(self) -> None:
        """Call this after `count` if nothing went upstream. If the database is down, the request stays counted."""
        with suppress(StoreError):
            if await self._counting:
                await self._store.write(self._remove)

    def _add(self, stream: str, connection: sa.Connection) -> bool:
        started = self._started(connection) | {self._request_id: stream}
        if has_room := len({*started.values()}) <= self._limit:
            connection.execute(tokens.update().where(self._row).values(started=started))
        return has_room

    def _remove(self, connection: sa.Connection) -> None:
        (started := self._started(connection)).pop(self._request_id, None)
        connection.execute(tokens.update().where(self._row).values(started=started))

    def _started(self, connection: sa.Connection) -> dict[str, str]:
        return connection.scalar(sa.select(tokens.c.started).where(self._row).with_for_update()) or {}
