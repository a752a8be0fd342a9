"""Streams' numbers of 64 bits, and what the deletion of old streams, alerts and records needs."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"

_EXPIRED = sa.text("deleted_at IS NOT NULL")


def upgrade() -> None:
    # SQLite's integers have 64 bits already.
    if op.get_bind().dialect.name == "postgresql":
        for table, column in (("streams", "number"), ("stream_requests", "stream"), ("batches", "stream")):
            op.alter_column(table, column, type_=sa.BigInteger)
        op.execute("ALTER SEQUENCE streams_number_seq AS bigint")
    op.create_index("ix_streams_expired", "streams", ["deleted_at"], sqlite_where=_EXPIRED, postgresql_where=_EXPIRED)
    op.add_column("alerts", sa.Column("created_at", sa.DateTime))
    alerts = sa.table("alerts", sa.column("created_at", sa.DateTime))
    op.execute(alerts.update().values(created_at=datetime.now(UTC).replace(tzinfo=None)))
    op.create_table(
        "pruning_claim",
        sa.Column("before", sa.DateTime, nullable=False),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("held_until", sa.DateTime),
    )
