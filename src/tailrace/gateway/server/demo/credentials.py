"""The key and the admin token that a demo prints. They work for as long as that demo runs."""

import sqlalchemy as sa

from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.keys import create_key, revoke_key
from tailrace.gateway.admin.tokens import NewAdminToken, create_admin_token, revoke_admin_token
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.leases import FileLeases
from tailrace.gateway.store.sqlite.engine import SQLite
from tailrace.gateway.store.tables import admin_tokens, audit, keys

_DEMO = "demo"


def issue_credentials(store: Store, node: str) -> tuple[str, NewAdminToken]:
    with store.writing() as connection:
        transaction = AdminTransaction(_actor(node), connection)
        return create_key(transaction, {"seat": _DEMO}).key, create_admin_token(transaction, {"name": _DEMO})


def revoke_past_credentials(store: Store) -> None:
    """Revoke the credentials of every demo that is not running. The audit trail shows which ones a demo made."""
    assert isinstance(store.database, SQLite)
    revokers = {"key.create": revoke_key, "token.create": revoke_admin_token}
    with store.database.opening(), store.writing() as connection:
        running = [_actor(node) for node in FileLeases(store.database).running()]
        working = sa.union(*(sa.select(one.c.id).where(one.c.revoked_at.is_(None)) for one in (keys, admin_tokens)))
        creations = sa.select(audit).where(audit.c.action.in_(revokers), audit.c.subject.in_(working))
        by_past_demos = creations.where(audit.c.actor.startswith(_DEMO), audit.c.actor.not_in(running))
        for made in connection.execute(by_past_demos).all():
            # The samples' keys belong to other seats. They are never printed, so they can stay.
            if made.action == "token.create" or made.changes["seat"]["to"] == _DEMO:
                revokers[made.action](AdminTransaction(_DEMO, connection), made.subject)


def _actor(node: str) -> str:
    return f"{_DEMO} ({node})"
