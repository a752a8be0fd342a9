"""A record's team, end user, tags and upstream, and totals by each of them. A key can fix the end user and tags."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from tailrace.gateway.store.dialects import SumOfDollars

revision = "0016"
down_revision = "0015"

_COUNTS = [
    *("requests", "recovered", "failed", "refused", "lost", "estimated", "unpriced", "timed", "first_token_ms"),
    *("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
]
_COSTS = ["cost_usd", "estimated_cost_usd", "recovery_cost_usd"]
_OF_OLD_ROWS = {
    "team_id": "0",
    "upstream": "''",
    "tags": "'{}'",
    "end_user": "''",
    "month": "substr(CAST(day AS TEXT), 1, 7)",
}


def upgrade() -> None:
    op.add_column("keys", sa.Column("end_user", sa.Text))
    op.add_column("keys", sa.Column("tags", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("requests", sa.Column("team_id", sa.Integer))
    for name in ("end_user", "tags", "upstream"):
        op.add_column("requests", sa.Column(name, sa.Text))
    op.add_column("requests", sa.Column("upstream_shares", sa.JSON))
    op.create_index("ix_requests_of_team", "requests", ["team_id", "created_at"], **_where_set("team_id"))
    op.create_index("ix_requests_of_end_user", "requests", ["end_user", "created_at"], **_where_set("end_user"))
    op.create_index("ix_requests_with_tags", "requests", ["created_at", "id", "tags"], **_where_set("tags"))
    op.drop_index("ix_requests_to_filter", "requests")
    filters = ["seat_id", "outcome", "key_id", "model", "requested_model", "session_id", "team_id", "upstream"]
    op.create_index("ix_requests_to_filter", "requests", ["created_at", "id", *filters, "cost_usd"])
    groups = ["seat_id", "day", "key_id", "model", "team_id", "upstream"]
    by_end_user = ["month", "end_user", "seat_id", "team_id", "key_id", "model", "upstream", "tags", "day"]
    _copy_totals("totals", "tag_totals", [*groups, "tags"])
    _copy_totals("totals", "end_user_totals", by_end_user, sqlite_with_rowid=False)
    _regroup("totals", groups)
    _regroup("session_totals", ["seat_id", "day", "session_id", "team_id"])
    for table in ("totals", "session_totals", "tag_totals"):
        op.create_index(f"ix_{table}_day", table, ["day"])
    op.create_index("ix_totals_of_team", "totals", ["team_id", "day"])
    _add_team_totals()


def _where_set(column: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), sa.text(f"{column} IS NOT NULL"))


def _regroup(table: str, groups: list[str]) -> None:
    """SQLite cannot change a table's primary key."""
    _copy_totals(table, f"new_{table}", groups)
    op.drop_table(table)
    op.rename_table(f"new_{table}", table)
    if op.get_bind().dialect.name == "postgresql":
        for constraint in (f"{table}_pkey", f"{table}_seat_id_fkey"):
            op.execute(f"ALTER TABLE {table} RENAME CONSTRAINT new_{constraint} TO {constraint}")


def _add_team_totals() -> None:
    table = _create_totals("team_totals", ["day", "team_id"])
    old = sa.table("totals", *map(sa.column, table.c.keys())).c
    sums = [*(sa.func.sum(old[name]) for name in _COUNTS), *(SumOfDollars(old[name]) for name in _COSTS)]
    rows = sa.select(old.day, old.team_id, *sums).group_by(old.day, old.team_id)
    op.execute(table.insert().from_select(table.c.keys(), rows))


def _copy_totals(source: str, name: str, groups: list[str], **options: Any) -> None:
    _create_totals(name, groups, **options)
    values = ", ".join(_OF_OLD_ROWS.get(column, column) for column in (*groups, *_COUNTS, *_COSTS))
    op.execute(f"INSERT INTO {name} SELECT {values} FROM {source}")


def _create_totals(name: str, groups: list[str], **options: Any) -> sa.Table:
    types: dict[str, Any] = {"seat_id": sa.Integer, "team_id": sa.Integer, "day": sa.Date}
    return op.create_table(
        name,
        *(sa.Column(group, types.get(group, sa.Text), primary_key=True) for group in groups),
        *(sa.Column(count, sa.BigInteger) for count in _COUNTS),
        *(sa.Column(cost, sa.Text) for cost in _COSTS),
        *(sa.ForeignKeyConstraint([group], ["seats.id"]) for group in groups if group == "seat_id"),
        **options,
    )
