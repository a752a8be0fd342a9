"""Large requests of resumable streams, stored in pieces."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.create_table(
        "request_pieces",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("stream_id", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("piece", sa.LargeBinary, nullable=False),
    )
    op.create_index("ix_request_pieces_stream", "request_pieces", ["stream_id", "created_at"])
