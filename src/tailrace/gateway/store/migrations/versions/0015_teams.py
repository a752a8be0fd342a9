"""Teams, the overall budget, each budget's rule, and the limits on a seat's end users."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def _rule() -> sa.Column[str]:
    return sa.Column("budget_rule", sa.Text, nullable=False, server_default="strict")


def _budget() -> list[sa.Column[str]]:
    period = sa.Column("period", sa.Text, nullable=False, server_default="month")
    return [sa.Column("budget_usd", sa.Text), period, _rule()]


def upgrade() -> None:
    op.create_table(
        "teams",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folded_name", sa.Text, nullable=False, unique=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        *_budget(),
        sa.Column("models", sa.JSON(none_as_null=True)),
        sa.Column("seat_limits", sa.JSON, nullable=False, server_default="{}"),
        sa.Column("deleted_at", sa.DateTime),
    )
    op.create_table("overall_budget", sa.Column("id", sa.Integer, primary_key=True, autoincrement=False), *_budget())
    # Alembic would add the foreign key in a second statement, which SQLite does not have.
    op.execute("ALTER TABLE seats ADD COLUMN team_id INTEGER REFERENCES teams (id)")
    op.create_index("ix_seats_team_id", "seats", ["team_id"])
    op.add_column("seats", _rule())
    op.add_column("seats", sa.Column("end_user_budget_usd", sa.Text))
    op.add_column("seats", sa.Column("end_user_rpm", sa.Integer))
    op.execute("UPDATE seats SET budget_rule = 'loose' WHERE budget_usd IS NOT NULL")
