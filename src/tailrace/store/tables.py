"""The tables as the newest migration leaves them."""

from datetime import UTC, datetime

import sqlalchemy as sa

REVISION = "0003"


class UTCDateTime(sa.TypeDecorator[datetime]):
    """SQLite keeps no time zone, so times are stored in UTC without one."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


metadata = sa.MetaData()

seats = sa.Table(
    "seats",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("folded_name", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", UTCDateTime, nullable=False),
)

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("seat_id", sa.ForeignKey("seats.id"), nullable=False, index=True),
    sa.Column("digest", sa.Text, nullable=False, unique=True),
    sa.Column("hint", sa.Text, nullable=False),
    sa.Column("created_at", UTCDateTime, nullable=False),
    sa.Column("revoked_at", UTCDateTime),
    sa.Column("recovery", sa.Text),
    sa.Column("forbidden_recovery", sa.JSON, nullable=False, server_default="[]"),
    sa.Column("resumable", sa.Text, nullable=False, server_default="on-request"),
)

requests = sa.Table(
    "requests",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("created_at", UTCDateTime, nullable=False, index=True),
    sa.Column("seat_id", sa.ForeignKey("seats.id"), nullable=False),
    sa.Column("key_id", sa.ForeignKey("keys.id"), nullable=False),
    sa.Column("running_on", sa.Text),
    sa.Column("session_id", sa.Text),
    sa.Column("requested_model", sa.Text),
    sa.Column("model", sa.Text),
    sa.Column("stream", sa.Boolean),
    sa.Column("recovery", sa.Text),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("status", sa.Integer),
    sa.Column("stop_reason", sa.Text),
    sa.Column("error", sa.JSON(none_as_null=True)),
    sa.Column("repairs", sa.JSON, nullable=False),
    sa.Column("approximate", sa.Boolean, nullable=False),
    sa.Column("input_tokens", sa.BigInteger),
    sa.Column("output_tokens", sa.BigInteger),
    sa.Column("cache_creation_input_tokens", sa.BigInteger),
    sa.Column("cache_read_input_tokens", sa.BigInteger),
    sa.Column("estimated", sa.Boolean, nullable=False),
    sa.Column("first_token_ms", sa.BigInteger),
    sa.Column("duration_ms", sa.BigInteger),
    sa.Column("attempts", sa.JSON, nullable=False),
    sa.Column("resumable", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("ix_requests_running_on", "running_on", sqlite_where=sa.text("running_on IS NOT NULL")),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("key_id", sa.ForeignKey("keys.id"), nullable=False),
    sa.Column("terms", sa.JSON, nullable=False),
    sa.Column("expires_at", UTCDateTime, nullable=False, index=True),
)

streams = sa.Table(
    "streams",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("seat_id", sa.ForeignKey("seats.id"), nullable=False),
    sa.Column("token_digest", sa.Text),
    sa.Column("user_digest", sa.Text),
    sa.Column("idempotency_digest", sa.Text, unique=True),
    sa.Column("body_digest", sa.Text),
    sa.Column("running_on", sa.Text),
    sa.Column("outcome", sa.Text),
    sa.Column("ended_at", UTCDateTime),
    sa.Column("last_id", sa.BigInteger, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("deleted_at", UTCDateTime),
    sa.Index("ix_streams_kept", "ended_at", sqlite_where=sa.text("deleted_at IS NULL")),
)

batches = sa.Table(
    "batches",
    metadata,
    sa.Column("stream", sa.ForeignKey("streams.number"), primary_key=True),
    sa.Column("last_id", sa.BigInteger, primary_key=True),
    sa.Column("events", sa.LargeBinary, nullable=False),
)
