"""A database in one file of the data folder."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from tailrace.gateway.store.dialects import register_dollar_function
from tailrace.gateway.store.errors import SECONDS_FOR_LOCK, Damaged, StoreError
from tailrace.protocol.wire.strict_json import as_text

# The write-ahead log needs room too, and so do the writes of other requests.
_SPARE_BYTES = 32 * 1024 * 1024


class SQLite:
    read = "BEGIN"
    # A transaction that reads before it takes the write lock cannot wait for it.
    write = migrate = "BEGIN IMMEDIATE"
    timeout = None

    def __init__(self, data_dir: Path) -> None:
        self.data_dir, self.file = data_dir, data_dir / "tailrace.db"
        self.name = str(self.file)
        self.damage: str | None = None
        """The damage that this process has found. Once it is set, the database is neither read nor written."""
        self.damage_marker = data_dir / "damaged.txt"
        """While this file is there, the database is opened only after a full check."""
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=self.name),
            # The driver's own transactions leave out reads and schema changes, so we begin them ourselves.
            connect_args={"timeout": SECONDS_FOR_LOCK, "isolation_level": None},
            json_serializer=as_text,
        )
        sa.event.listen(self.engine, "connect", _configure)

    def found_damaged(self, finding: str) -> Damaged:
        """Remember the damage, also for later processes, and return the error to raise."""
        self.damage, error = finding, Damaged(self.name, finding)
        with suppress(OSError):
            self.damage_marker.write_text(f"{error}\n", encoding="utf-8", errors="replace")
        return error

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Let one process at a time open the database, since switching a new file to WAL ignores the busy timeout."""
        try:
            # One at a time, since `parents=True` would leave the folders above open to everyone.
            for folder in (*reversed(self.data_dir.parents), self.data_dir):
                folder.mkdir(mode=0o700, exist_ok=True)
            with FileLock(self.data_dir / "open.lock"):
                yield
        except OSError as error:
            raise self.unusable_folder(error) from error

    def check_folder(self) -> None:
        """Raise what `opening` would raise about the folder, without making it."""
        try:
            nearest = next(folder for folder in (self.data_dir, *self.data_dir.parents) if folder.exists())
            if not nearest.is_dir():
                raise NotADirectoryError
            if not os.access(nearest, os.W_OK | os.X_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        except OSError as error:
            raise self.unusable_folder(error) from error

    def check_room_for(self, size: int) -> None:
        try:
            if shutil.disk_usage(self.data_dir).free < size + _SPARE_BYTES:
                raise StoreError(f"{self.name}: the disk is too full for {size:,} more bytes")
        except OSError as error:
            raise self.unusable_folder(error) from error

    def unusable_folder(self, error: OSError) -> StoreError:
        reason = "it is a file" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
        return StoreError(f"cannot use {self.data_dir} as the data folder: {reason}")


def truncate_wal(connection: sa.Connection) -> bool:
    """Return False if a reader is still using the write-ahead log."""
    connection.exec_driver_sql("PRAGMA busy_timeout=0")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={SECONDS_FOR_LOCK * 1000}")


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    # With these, a commit outlives the process without waiting for the disk.
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA secure_delete=ON")
    register_dollar_function(connection)
