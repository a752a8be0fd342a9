"""Transactions, and the threads that keep them off the event loop."""

import asyncio
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Self, TypeVar, cast

import sqlalchemy as sa

from tailrace.config.values import DatabaseURL
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.errors import SECONDS_FOR_LOCK, Damaged, StoreError
from tailrace.gateway.store.migrate import is_current, upgrade
from tailrace.gateway.store.postgres import PostgreSQL
from tailrace.gateway.store.sqlite.engine import SQLite, truncate_wal
from tailrace.gateway.store.sqlite.files import means_damage
from tailrace.gateway.store.sqlite.prepared import PreparedStatement

_T = TypeVar("_T")
ReadQueue = Literal["read", "poll"]
WriteQueue = Literal["ledger", "streams", "lease"]
# Each has its own threads, so that neither a write that waits for the lock nor a long report holds up key checks.
_THREADS = {"report": 2, "read": 1, "poll": 1, "write": 1, "ledger": 1, "streams": 1, "lease": 1}


class Store:
    """The database at `url`, or else in `data_dir`. It is created or migrated when the `with` block starts."""

    def __init__(self, data_dir: Path, url: DatabaseURL | None = None) -> None:
        self.database = PostgreSQL(url) if url else SQLite(data_dir)
        self._threads = {name: ThreadPoolExecutor(count, f"tailrace-{name}") for name, count in _THREADS.items()}
        self._locked_out_at = -math.inf
        self._for_prepared: sa.PoolProxiedConnection | None = None
        self._answered_at = dict.fromkeys(_THREADS, -math.inf)
        # The last gateway may have died between deleting and erasing.
        self.needs_erasing = True

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.data_dir, settings.database_url)

    def __enter__(self) -> Self:
        with self.database.opening():
            with self.reading() as connection:
                current = is_current(connection)
            if not current:
                with self.migrating() as connection:
                    upgrade(connection, self.database.name)
        return self

    def __exit__(self, *_: object) -> None:
        for threads in self._threads.values():
            threads.shutdown()
        if self._for_prepared:
            self._for_prepared.close()
        self.database.engine.dispose()

    @property
    def damage(self) -> str | None:
        """The damage found in a SQLite file. PostgreSQL reports none, since one bad index must not stop every node."""
        return self.database.damage if isinstance(self.database, SQLite) else None

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(self.database.read)

    def writing(self) -> AbstractContextManager[sa.Connection]:
        """These transactions run one at a time across all nodes, so what one has read still holds when it writes."""
        return self._transaction(self.database.write)

    def migrating(self) -> AbstractContextManager[sa.Connection]:
        """This is like `writing`, but without PostgreSQL's time limits."""
        return self._transaction(self.database.migrate)

    async def read(self, work: Callable[[sa.Connection], _T], queue: ReadQueue = "read") -> _T:
        """Run `work` in a transaction, off the event loop."""
        return await self._with_timeout(queue, _run_in, self.reading(), work)

    async def report(self, work: Callable[[sa.Connection], _T]) -> _T:
        """This is like `read`, but on other threads and without a time limit."""
        return await self._start("report", _run_in, self.reading(), work)

    async def write(self, work: Callable[[sa.Connection], _T], queue: WriteQueue | None = None) -> _T:
        """On PostgreSQL, a write in a `queue` runs beside others, so `work` must lock the rows that it relies on."""
        if queue and isinstance(self.database, PostgreSQL):
            return await self._with_timeout(queue, _run_in, self._transaction(self.database.write_concurrently), work)
        return await self._with_timeout(
            "write", self._write_in_turn, monotonic(), partial(_run_in, self.writing(), work)
        )

    async def write_prepared(self, statement: PreparedStatement, rows: Iterable[Mapping[str, Any]]) -> int:
        """This is `write` for one statement on SQLite. It returns the number of rows written."""
        return await self._start("write", self._write_in_turn, monotonic(), partial(self._commit, statement, rows))

    async def erase_deleted(self) -> None:
        """Empty SQLite's write-ahead log if it holds private data that was deleted, unless a reader is using it."""
        if self.needs_erasing and isinstance(self.database, SQLite):
            self.needs_erasing = False
            emptied = await self._start("write", _run_in, self._transaction(""), truncate_wal)
            self.needs_erasing |= not emptied

    def empty_log(self) -> None:
        """This is `erase_deleted` for work that runs off the event loop."""
        if isinstance(self.database, SQLite):
            self.needs_erasing |= not _run_in(self._transaction(""), truncate_wal)

    def _start(self, threads: str, job: Callable[..., _T], *arguments: object) -> asyncio.Future[_T]:
        return asyncio.get_running_loop().run_in_executor(self._threads[threads], job, *arguments)

    async def _with_timeout(self, threads: str, work: Callable[..., _T], *arguments: object) -> _T:
        """The time runs only while the database answers none of the jobs ahead, since a long queue is no outage.

        A write that times out may still be committed, so any write that is retried must be idempotent.
        """
        job, queued_at = self._start(threads, work, *arguments), monotonic()
        if (timeout := self.database.timeout) is None:
            return await job
        try:
            while not job.done():
                if (left := max(queued_at, self._answered_at[threads]) + timeout - monotonic()) <= 0:
                    raise StoreError(f"{self.database.name}: no answer for {timeout} s")
                await asyncio.wait([job], timeout=left)
        finally:
            job.cancel()
        result, self._answered_at[threads] = job.result(), monotonic()
        return result

    def _write_in_turn(self, queued_at: float, write: Callable[[], _T]) -> _T:
        # Writes that were queued behind one that timed out on the lock fail too, so that the waits do not add up.
        if queued_at < self._locked_out_at:
            raise StoreError(f"{self.database.name}: database is locked")
        began = monotonic()
        try:
            return write()
        except StoreError:
            if monotonic() - began > SECONDS_FOR_LOCK / 2:
                self._locked_out_at = monotonic()
            raise

    def _commit(self, statement: PreparedStatement, rows: Iterable[Mapping[str, Any]]) -> int:
        with self._raising_store_errors():
            self._for_prepared = self._for_prepared or self.database.engine.raw_connection()
            return statement.commit(cast(sqlite3.Connection, self._for_prepared.driver_connection), rows)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        with self._raising_store_errors(), self.database.engine.begin() as connection:
            connection.exec_driver_sql(begin)
            yield connection

    @contextmanager
    def _raising_store_errors(self) -> Iterator[None]:
        if self.damage:
            raise Damaged(self.database.name, self.damage)
        try:
            yield
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            # PostgreSQL's later lines can quote a row.
            reason = str(cause).partition("\n")[0]
            if isinstance(self.database, SQLite) and means_damage(cause):
                raise self.database.found_damaged(reason) from None
            raise StoreError(f"{self.database.name}: {reason}") from None


def _run_in(transaction: AbstractContextManager[sa.Connection], work: Callable[[sa.Connection], _T]) -> _T:
    with transaction as connection:
        return work(connection)
