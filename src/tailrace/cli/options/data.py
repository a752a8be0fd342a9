"""The flags that choose the settings and the database. Every command that needs either has them."""

import getpass
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from cyclopts import Parameter

from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.ledger.nodes import interrupt_dead_nodes
from tailrace.gateway.settings.load import load_settings
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.opening import existing, new_or_existing
from tailrace.text import one_line


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    config: Path | None = None
    """The settings file; tailrace.toml by default, if there is one."""
    data_dir: Path | None = None
    """The folder that holds the database."""
    demo: bool = False
    """Use the demo's own keys and records."""

    def settings(self, **flags: Any) -> Settings:
        settings = load_settings(self.config, data_dir=self.data_dir, **flags)
        return settings.for_demo() if self.demo else settings

    def store(self) -> Store:
        """The database must exist already, so that a mistyped folder does not pass for an empty ledger."""
        return existing(Store.of(self.settings()))

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self.store() as store:
            interrupt_dead_nodes(store)
            with store.reading() as connection:
                yield connection

    def changing(self) -> AbstractContextManager[AdminTransaction]:
        return self._transaction_in(self.store())

    def creating(self) -> AbstractContextManager[AdminTransaction]:
        """Like `changing`, but make the database if there is none, since this may be a user's first command."""
        return self._transaction_in(new_or_existing(Store.of(self.settings())))

    def making_seat_if_new(self) -> AbstractContextManager[AdminTransaction]:
        return self.changing() if self.settings().refuse_unknown_seats else self.creating()

    def transaction_on(self, connection: sa.Connection) -> AdminTransaction:
        return AdminTransaction(command_actor(), connection, SeatRules.of_command(self.settings()))

    @contextmanager
    def _transaction_in(self, store: Store) -> Iterator[AdminTransaction]:
        with store, store.writing() as connection:
            yield self.transaction_on(connection)


def command_actor() -> str:
    """Return the name under which the audit trail records a command's changes."""
    # A container's user often has no name.
    with suppress(KeyError, OSError):
        return f"command line ({one_line(getpass.getuser(), 100)})"
    return "command line"


def given(**flags: object) -> dict[str, object]:
    """Return the flags that were not left out."""
    return {name: value for name, value in flags.items() if value is not None}
