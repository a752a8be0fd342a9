"""An admin token's role, team and expiry, the team that an audit entry is about, and what leads made."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("admin_tokens", sa.Column("role", sa.Text, nullable=False, server_default="admin"))
    op.add_column("admin_tokens", sa.Column("expires_at", sa.DateTime))
    # Alembic would add the foreign key in a second statement, which SQLite does not have.
    op.execute("ALTER TABLE admin_tokens ADD COLUMN team_id INTEGER REFERENCES teams (id)")
    op.add_column("keys", sa.Column("made_by_lead", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("seats", sa.Column("named_by_lead", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("audit", sa.Column("team_id", sa.Integer))
