"""The audit trail of who changed what. An entry is written in the transaction that makes the change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import msgspec
import sqlalchemy as sa

from tailrace.gateway.accounts.roles import Operator, Permission
from tailrace.gateway.accounts.secret import new_secret
from tailrace.gateway.admin.seat_rules import SeatRules
from tailrace.gateway.store.ids import new_id
from tailrace.gateway.store.scope import EVERYTHING, Scope
from tailrace.gateway.store.tables import audit
from tailrace.problems import Forbidden

Action = Literal[
    "seat.create",
    "seat.change",
    "seat.delete",
    "team.create",
    "team.change",
    "team.delete",
    "budget.change",
    "key.create",
    "key.change",
    "key.rotate",
    "key.revoke",
    "token.create",
    "token.revoke",
    "person.create",
    "person.sign_in",
    "person.refuse",
    "person.change",
    "person.sign_out",
    "person.remove",
    "login.create",
    "login.refuse",
    "capture.export",
    "capture.delete",
    "ledger.prune",
    "end_user.erase",
    "database.restore",
    "settings.reload",
    "settings.reload_failed",
]
ACTIONS: tuple[str, ...] = get_args(Action)
_ADD_ENTRY = audit.insert()


class AuditEntry(msgspec.Struct, frozen=True):
    id: str
    created_at: datetime
    actor: str
    action: str
    subject: str
    changes: dict[str, dict[str, Any]]
    """Each changed field, with its old value under `from` and its new one under `to`."""


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, dict[str, Any]]:
    return {name: {"from": before.get(name), "to": value} for name, value in after.items() if before.get(name) != value}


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

    @property
    def is_by_lead(self) -> bool:
        return self.scope.team_ids is not None

    def require(self, permission: Permission, in_order_to: str | None = None) -> None:
        """Check a permission that one field needs, beyond the route's own."""
        if self.operator and not self.operator.may(permission):
            raise Forbidden(f"the role {self.operator.role} may not {in_order_to or permission}")

    def audit(
        self,
        action: Action,
        subject: str,
        before: Mapping[str, object],
        after: Mapping[str, object],
        team_id: int | None = None,
    ) -> None:
        """Add an entry with the fields that differ between `before` and `after`, if any do.

        Only the leads of the team with `team_id` are shown it, besides those who see everything.
        """
        if changes := differences(before, after):
            row = {"id": new_id("audit"), "actor": self.actor, "action": action, "subject": subject}
            # A restore writes to a database of any revision, which may lack the column.
            team = {} if team_id is None else {"team_id": team_id}
            what = {"created_at": datetime.now(UTC), "changes": msgspec.to_builtins(changes)}
            self.connection.execute(_ADD_ENTRY, row | team | what)
