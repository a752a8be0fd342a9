"""Daily totals of what costs are made of, and of cache misses."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"

_SUM = {"sqlite": "add_dollars(group_concat({}))", "postgresql": "trim_scale(sum({}::numeric))::text"}


def upgrade() -> None:
    _create("item_totals", ["model", "item", "multipliers"])
    more = sa.Column("tokens", sa.BigInteger, nullable=False), sa.Column("example", sa.Text, nullable=False)
    _create("miss_totals", ["reason", "at"], *more)
    for item, count, cost in (("no_detail", "sum(unpriced)", "cost_usd"), ("estimated", "0", "estimated_cost_usd")):
        dollars = _SUM[op.get_bind().dialect.name].format(cost)
        op.execute(
            f"INSERT INTO item_totals SELECT day, seat_id, team_id, '', '{item}', '', coalesce({count}, 0), "
            f"coalesce({dollars}, '0') FROM totals GROUP BY day, seat_id, team_id"
        )
    op.execute("DELETE FROM item_totals WHERE count = 0 AND cost_usd = '0'")


def _create(name: str, groups: list[str], *more: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("day", sa.Date, primary_key=True),
        *(sa.Column(group, sa.Integer, primary_key=True) for group in ("seat_id", "team_id")),
        *(sa.Column(group, sa.Text, primary_key=True) for group in groups),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("cost_usd", sa.Text, nullable=False),
        *more,
        sqlite_with_rowid=False,
    )
