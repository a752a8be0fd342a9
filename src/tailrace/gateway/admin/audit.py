"""The audit trail of who changed what. An entry is written in the transaction that makes the change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.roles import Operator, Permission
from tailrace.gateway.accounts.secret import new_secret
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.store.paging import Listing, Page
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import audit, new_id


class AuditEntry(msgspec.Struct, frozen=True):
    id: str
    created_at: datetime
    actor: str
    action: str
    subject: str
    changes: dict[str, dict[str, Any]]
    """Each changed field, with its old value under `from` and its new one under `to`."""


@dataclass(frozen=True)
class AdminTransaction:
    """An open transaction in which an operator, whom the audit trail names as `actor`, makes changes."""

    actor: str
    connection: sa.Connection
    rules: SeatRules = field(default_factory=SeatRules)
    warnings: list[str] = field(default_factory=list)
    """What the changes do that the operator may not have meant. Every front end shows these."""
    make_secret: Callable[[str], str] = new_secret
    """Makes the secret of a new key or token from its prefix."""
    operator: Operator | None = None
    """Who is calling the console or the admin API. A command has none, and may do everything."""
    scope: Scope = EVERYTHING
    """What the changes may touch. Anything else must seem not to exist."""

    def require(self, permission: Permission) -> None:
        """Check a permission that one field needs, beyond the route's own."""
        if self.operator:
            self.operator.scope_of(permission)

    def audit(self, action: str, subject: str, before: Mapping[str, object], after: Mapping[str, object]) -> None:
        """Add an entry with the fields that differ between `before` and `after`, if any do."""
        changes = {
            name: {"from": before.get(name), "to": value} for name, value in after.items() if before.get(name) != value
        }
        if changes:
            row = {"id": new_id("audit"), "actor": self.actor, "action": action, "subject": subject}
            self.connection.execute(
                audit.insert().values(**row, created_at=datetime.now(UTC), changes=msgspec.to_builtins(changes))
            )


def list_audit(connection: sa.Connection, page: Page) -> Listing[AuditEntry]:
    """List the entries, newest first."""
    build = partial(msgspec.convert, type=AuditEntry, from_attributes=True)
    return Listing(connection, sa.select(audit), [audit.c.created_at, audit.c.id], page, build, descending=True)
