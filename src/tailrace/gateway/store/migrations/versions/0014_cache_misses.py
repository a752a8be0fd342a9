"""Why a request missed the prompt cache, and the secret under which a cluster hashes prompts."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("requests", sa.Column("cache_miss", sa.JSON(none_as_null=True)))
    missed = sa.text("cache_miss IS NOT NULL")
    op.create_index(
        "ix_requests_cache_misses", "requests", ["created_at"], sqlite_where=missed, postgresql_where=missed
    )
    op.add_column("installation", sa.Column("fingerprint_key", sa.Text))
    installation = sa.table("installation", sa.column("fingerprint_key"))
    op.execute(installation.update().values(fingerprint_key=secrets.token_hex(32)))
