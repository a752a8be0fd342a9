"""The people who use single sign-on, their console sessions and keys, and their terminals' logins."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "people",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("issuer", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("seat_id", sa.Integer, sa.ForeignKey("seats.id"), nullable=False, unique=True),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("led_team_ids", sa.JSON, nullable=False),
        sa.Column("groups", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("signed_in_at", sa.DateTime, nullable=False),
        sa.Column("accepted_until", sa.DateTime, nullable=False),
        sa.Column("refresh_token", sa.Text),
        sa.Column("check_at", sa.DateTime),
        sa.Column("problem", sa.Text),
        sa.Column("wrong_codes", sa.Integer, nullable=False, server_default="0"),
        sa.Column("wrong_codes_until", sa.DateTime),
        sa.UniqueConstraint("issuer", "subject"),
    )
    op.create_table(
        "pending_logins",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("hint", sa.Text, nullable=False),
        sa.Column("code", sa.Text, nullable=False, unique=True),
        sa.Column("machine", sa.Text, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        sa.Column("peer", sa.Text, nullable=False),
        sa.Column("forwarded_for", sa.Text, nullable=False),
    )
    op.create_table(
        "login_keys",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("key_id", sa.Text, sa.ForeignKey("keys.id"), nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
    )
    for table, column in (("people", "check_at"), ("login_keys", "key_id"), ("login_keys", "expires_at")):
        op.create_index(f"ix_{table}_{column}", table, [column])
    op.add_column("keys", sa.Column("personal", sa.Boolean, nullable=False, server_default=sa.false()))
    with op.batch_alter_table("console_sessions") as sessions:
        sessions.alter_column("token_id", existing_type=sa.Text, nullable=True)
        sessions.add_column(sa.Column("person_id", sa.Text))
