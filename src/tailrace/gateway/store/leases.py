"""Leases show which nodes are alive, so that the others can take over a dead node's streams and settle its records.

With SQLite a lease is a lock on a file. With PostgreSQL or Valkey it is an entry that its node renews several times
in each `lease_timeout`, and that other nodes delete once it has expired. A node gets a new id each time it starts.
"""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, suppress
from datetime import timedelta
from time import monotonic
from typing import Protocol, Self

import sqlalchemy as sa
from filelock import FileLock, Timeout

from tailrace.gateway.store.database import Store
from tailrace.gateway.store.dialects import insert_into
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.store.sqlite.engine import SQLite
from tailrace.gateway.store.tables import nodes

_LONGEST_BETWEEN_RENEWALS = 1.0
_SECONDS_BETWEEN_CANCELS = 0.1

_log = logging.getLogger("tailrace.store")


class Leases(Protocol):
    up: bool

    async def dead_among(self, names: Collection[str]) -> set[str]: ...

    async def end(self, node: str) -> None:
        """End the lease of a node that is known to have stopped."""


def leases_in(store: Store, node: str, timeout: float) -> AbstractAsyncContextManager[Leases]:
    """Hold this node's lease in the database for as long as the block runs."""
    return (
        FileLeases(store.database, node) if isinstance(store.database, SQLite) else _TableLeases(store, node, timeout)
    )


class FileLeases:
    """Each node holds the lock of a file. The system frees it when the process ends, however it ends."""

    up = True

    def __init__(self, sqlite: SQLite, node: str = "") -> None:
        self._sqlite, self._own = sqlite, FileLock(sqlite.data_dir / f"{node}.lock")

    async def __aenter__(self) -> Self:
        # Without this lock, another node could take the new file for a dead node's before it is locked.
        with self._sqlite.opening():
            self.running()  # This deletes the files of dead nodes.
            self._own.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._own.release()

    async def dead_among(self, names: Collection[str]) -> set[str]:
        return await asyncio.to_thread(lambda: set(filter(self.is_dead, names))) if names else set()

    async def end(self, node: str) -> None:
        """The system has done so."""

    def running(self) -> list[str]:
        return [file.stem for file in self._sqlite.data_dir.glob("node-*.lock") if not self.is_dead(file.stem)]

    def is_dead(self, node: str) -> bool:
        if (file := self._sqlite.data_dir / f"{node}.lock").exists():
            try:
                FileLock(file, blocking=False).acquire().lock.release()
            except Timeout:
                return False
            file.unlink(missing_ok=True)
        return True


class Heartbeat(ABC):
    """A lease that expires by the store's clock. A node is dead once it has left, or another has evicted it."""

    def __init__(self, node: str, timeout: float) -> None:
        self.node, self.timeout, self.up = node, timeout, True
        self._renewed_at = self._steady_since = -math.inf

    async def __aenter__(self) -> Self:
        await self._renew_and_evict()
        self._renewing = asyncio.create_task(self._renew_periodically())
        return self

    async def __aexit__(self, *_: object) -> None:
        # Before Python 3.12, a `wait_for` in a store's client loses a cancellation that comes just as its work ends.
        while self._renewing.cancel():
            await asyncio.wait([self._renewing], timeout=_SECONDS_BETWEEN_CANCELS)
        with suppress(StoreError):
            await self.end(self.node)

    @abstractmethod
    async def _renew(self, *, evict: bool) -> None:
        """Evict only while most of this node's own lease is left, since this call may have waited out an outage."""

    @abstractmethod
    async def end(self, node: str) -> None: ...

    async def _renew_and_evict(self) -> None:
        if (now := monotonic()) - self._renewed_at > self.timeout / 2:
            self._steady_since = now
        # After an outage of the store every lease has expired, so the other nodes get a whole timeout to renew.
        await self._renew(evict=now - self._steady_since >= self.timeout)
        self._renewed_at = now

    async def _renew_periodically(self) -> None:
        while True:
            await asyncio.sleep(min(self.timeout / 5, _LONGEST_BETWEEN_RENEWALS))
            try:
                await self._renew_and_evict()
            except StoreError as error:
                if self.up:
                    _log.error("cannot renew this node's lease: %s", error)
                self.up, self._renewed_at = False, -math.inf
            else:
                self.up = True


class _TableLeases(Heartbeat):
    def __init__(self, store: Store, node: str, timeout: float) -> None:
        super().__init__(node, timeout)
        self._store = store

    async def dead_among(self, names: Collection[str]) -> set[str]:
        if not names:
            return set()
        return await self._store.read(lambda connection: {*names} - {*connection.scalars(sa.select(nodes.c.id))})

    async def _renew(self, *, evict: bool) -> None:
        now = sa.func.timezone("UTC", sa.func.now(), type_=sa.DateTime)
        lease = {"expires_at": now + timedelta(seconds=self.timeout)}
        renewal = insert_into(nodes, "postgresql").values(id=self.node, **lease)
        own = nodes.alias("own")
        in_time = sa.exists().where(own.c.id == self.node, own.c.expires_at > now + timedelta(seconds=self.timeout / 2))
        lapsed = sa.select(nodes.c.id).where(nodes.c.expires_at < now, in_time).with_for_update(skip_locked=True)

        def renew(connection: sa.Connection) -> None:
            if evict:
                connection.execute(nodes.delete().where(nodes.c.id.in_(lapsed)))
            connection.execute(renewal.on_conflict_do_update(index_elements=["id"], set_=lease))

        await self._store.write(renew, "lease")

    async def end(self, node: str) -> None:
        await self._store.write(
            lambda connection: connection.execute(nodes.delete().where(nodes.c.id == node)), "lease"
        )
