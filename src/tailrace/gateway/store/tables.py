"""The tables as the newest migration leaves them."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tailrace.protocol.message.usage import Tokens

REVISION = "0022"

COSTS = ("cost_usd", "estimated_cost_usd", "recovery_cost_usd")
"""These columns hold exact decimals as text. They are null in a record from before requests were priced."""
COUNTS = (
    *("requests", "recovered", "failed", "refused", "lost", "estimated", "unpriced", "timed", "first_token_ms"),
    *Tokens.__struct_fields__,
)
"""With `COSTS`, these are the measures of every table of totals."""
NO_TEAM, NO_TAGS = 0, "{}"
"""What the totals have where a record has null."""
AT_UPSTREAM = "upstream"
"""The `running_on` of a message batch's record. No node is running it, so it outlives them all."""
_FILTERS = ("seat_id", "outcome", "key_id", "model", "requested_model", "session_id", "team_id", "upstream")


class UTCDateTime(sa.TypeDecorator[datetime]):
    """SQLite keeps no time zone, so times are stored in UTC without one."""

    impl = sa.DateTime
    cache_ok = True

    @property
    def python_type(self) -> type[datetime]:
        return datetime

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _only_where(sqlite: str, postgresql: str | None = None) -> dict[str, Any]:
    return {"sqlite_where": sa.text(sqlite), "postgresql_where": sa.text(postgresql or sqlite)}


metadata = sa.MetaData()

installation = sa.Table(
    "installation", metadata, sa.Column("id", sa.Text, nullable=False), sa.Column("fingerprint_key", sa.Text)
)
"""Its one row names the Valkey keys and the console's cookie, to keep gateways with different databases apart."""

nodes = sa.Table(
    "nodes", metadata, sa.Column("id", sa.Text, primary_key=True), sa.Column("expires_at", UTCDateTime, nullable=False)
)


def _budget_columns() -> list[sa.Column[str]]:
    return [
        sa.Column("budget_usd", sa.Text),
        sa.Column("period", sa.Text, nullable=False, server_default="month"),
        sa.Column("budget_rule", sa.Text, nullable=False, server_default="strict"),
    ]


overall_budget = sa.Table(
    "overall_budget", metadata, sa.Column("id", sa.Integer, primary_key=True, autoincrement=False), *_budget_columns()
)
"""It has one row, once an overall budget has been set."""

teams = sa.Table(
    "teams",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("folded_name", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", UTCDateTime, nullable=False),
    *_budget_columns(),
    sa.Column("models", sa.JSON(none_as_null=True)),
    sa.Column("seat_limits", sa.JSON, nullable=False, server_default="{}"),
    sa.Column("deleted_at", UTCDateTime),
)

seats = sa.Table(
    "seats",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("folded_name", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", UTCDateTime, nullable=False),
    *_budget_columns(),
    sa.Column("concurrency", sa.Integer),
    sa.Column("rpm", sa.Integer),
    sa.Column("models", sa.JSON(none_as_null=True)),
    sa.Column("suspended", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("upstreams", sa.JSON(none_as_null=True)),
    sa.Column("deleted_at", UTCDateTime),
    sa.Column("team_id", sa.ForeignKey("teams.id"), index=True),
    sa.Column("end_user_budget_usd", sa.Text),
    sa.Column("end_user_rpm", sa.Integer),
    sa.Column("named_by_lead", sa.Boolean, nullable=False, server_default=sa.false()),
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
    sa.Column("name", sa.Text),
    sa.Column("expires_at", UTCDateTime),
    sa.Column("replaced_by", sa.Text),
    sa.Column("capture", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("void_thinking", sa.Boolean),
    sa.Column("user_turn", sa.Boolean),
    sa.Column("decline_threads", sa.Boolean),
    sa.Column("made_by_lead", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("personal", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("end_user", sa.Text),
    sa.Column("tags", sa.JSON, nullable=False, server_default="{}"),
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
    sa.Index("ix_requests_running_on", "running_on", **_only_where("running_on IS NOT NULL")),
    *(sa.Column(name, sa.Text) for name in COSTS),
    sa.Column("totalled", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("epoch", sa.Integer, nullable=False, server_default="0"),
    sa.Column("batch", sa.JSON(none_as_null=True)),
    sa.Column("cache_miss", sa.JSON(none_as_null=True)),
    sa.Index("ix_requests_cache_misses", "created_at", **_only_where("cache_miss IS NOT NULL")),
    sa.Column("team_id", sa.Integer),
    sa.Column("end_user", sa.Text),
    # The totals are grouped by this JSON, so it must be the same text in either database.
    sa.Column("tags", sa.Text),
    sa.Column("upstream", sa.Text),
    sa.Column("upstream_shares", sa.JSON(none_as_null=True)),
    sa.Index("ix_requests_of_seat", "seat_id", "created_at"),
    sa.Index("ix_requests_of_team", "team_id", "created_at", **_only_where("team_id IS NOT NULL")),
    sa.Index("ix_requests_of_end_user", "end_user", "created_at", **_only_where("end_user IS NOT NULL")),
    sa.Index("ix_requests_with_tags", "created_at", "id", "tags", **_only_where("tags IS NOT NULL")),
    # The first column looks needless, but makes the planner choose this index over the others.
    sa.Index(
        "ix_requests_to_total", "totalled", "seat_id", "created_at", **_only_where("totalled = 0", "NOT totalled")
    ),
    # A filter that few records pass is then tried on the index alone, which is a tenth of the table.
    sa.Index("ix_requests_to_filter", "created_at", "id", *_FILTERS, "cost_usd"),
)

# Neither of these has a foreign key, whose checks would need a second index. Their rows are deleted with the record.
upstream_ids = sa.Table(
    "upstream_ids",
    metadata,
    sa.Column("upstream_id", sa.Text, primary_key=True),
    sa.Column("request_id", sa.Text, primary_key=True),
    sqlite_with_rowid=False,
)

reads = sa.Table(
    "reads",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("started_at", UTCDateTime, nullable=False),
    sa.Column("after_id", sa.BigInteger, nullable=False),
    sa.Column("last_id", sa.BigInteger),
    sa.Column("ended_at", UTCDateTime),
    sa.Column("ending", sa.Text),
    sqlite_with_rowid=False,
)


def _totals_table(name: str, *groups: str, **options: Any) -> sa.Table:
    types: dict[str, Any] = {"seat_id": sa.Integer, "team_id": sa.Integer, "day": sa.Date}
    return sa.Table(
        name,
        metadata,
        *(sa.Column(group, types.get(group, sa.Text), primary_key=True) for group in groups),
        *(sa.Column(count, sa.BigInteger) for count in COUNTS),
        *(sa.Column(cost, sa.Text) for cost in COSTS),
        *(sa.ForeignKeyConstraint([group], ["seats.id"]) for group in groups if group == "seat_id"),
        **options,
    )


# A budget above the seats is added up every second or two, so its rows must not grow with the number of seats.
team_totals = _totals_table("team_totals", "day", "team_id")
_GROUPS = ("seat_id", "day", "key_id", "model", "team_id", "upstream")
totals = _totals_table("totals", *_GROUPS)
# These are separate tables, since there can be nearly as many sessions, tags or end users as records.
session_totals = _totals_table("session_totals", "seat_id", "day", "session_id", "team_id")
tag_totals = _totals_table("tag_totals", *_GROUPS, "tags")
# An end user's month lies in one place, so a report adds it up as it reads, and has nothing to sort.
end_user_totals = _totals_table(
    "end_user_totals",
    *("month", "end_user", "seat_id", "team_id", "key_id", "model", "upstream", "tags", "day"),
    sqlite_with_rowid=False,
)
TOTALS = team_totals, totals, session_totals, tag_totals, end_user_totals
"""Each of these holds every totalled record. The smallest comes first."""
for _table in (totals, session_totals, tag_totals):
    sa.Index(f"ix_{_table.name}_day", _table.c.day)
sa.Index("ix_totals_of_team", totals.c.team_id, totals.c.day)


def _counts_and_costs(name: str, groups: tuple[str, ...], *more: sa.Column[Any]) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("day", sa.Date, primary_key=True),
        *(sa.Column(group, sa.Integer if group.endswith("_id") else sa.Text, primary_key=True) for group in groups),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("cost_usd", sa.Text, nullable=False),
        *more,
        sqlite_with_rowid=False,
    )


item_totals = _counts_and_costs("item_totals", ("seat_id", "team_id", "model", "item", "multipliers"))
"""What the totalled records' costs are made of. `ledger/causes/tally.py` lists the items."""
miss_totals = _counts_and_costs(
    "miss_totals",
    ("seat_id", "team_id", "reason", "at"),
    sa.Column("tokens", sa.BigInteger, nullable=False),
    sa.Column("example", sa.Text, nullable=False),
)

prunings = sa.Table("prunings", metadata, sa.Column("before", UTCDateTime, nullable=False))

pruning_claim = sa.Table(
    "pruning_claim",
    metadata,
    sa.Column("before", UTCDateTime, nullable=False),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("held_until", UTCDateTime),
)
"""Its one row says which node is pruning for `record_retention`. `held_until` is null once that node has finished."""

alerts = sa.Table(
    "alerts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("body", sa.JSON, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False),
    sa.Column("due_at", UTCDateTime, index=True),
    sa.Column("created_at", UTCDateTime),
)

admin_tokens = sa.Table(
    "admin_tokens",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text),
    sa.Column("digest", sa.Text, nullable=False, unique=True),
    sa.Column("hint", sa.Text, nullable=False),
    sa.Column("created_at", UTCDateTime, nullable=False),
    sa.Column("revoked_at", UTCDateTime),
    sa.Column("role", sa.Text, nullable=False, server_default="admin"),
    sa.Column("expires_at", UTCDateTime),
    sa.Column("team_id", sa.ForeignKey("teams.id")),
)

console_sessions = sa.Table(
    "console_sessions",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("token_id", sa.ForeignKey("admin_tokens.id")),
    sa.Column("expires_at", UTCDateTime, nullable=False),
    sa.Column("person_id", sa.Text),
)
"""A session has either an admin token or a person."""

people = sa.Table(
    "people",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("issuer", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("seat_id", sa.ForeignKey("seats.id"), nullable=False, unique=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("led_team_ids", sa.JSON, nullable=False),
    sa.Column("groups", sa.JSON, nullable=False),
    sa.Column("created_at", UTCDateTime, nullable=False),
    sa.Column("signed_in_at", UTCDateTime, nullable=False),
    sa.Column("accepted_until", UTCDateTime, nullable=False),
    sa.Column("refresh_token", sa.Text),
    sa.Column("check_at", UTCDateTime, index=True),
    sa.Column("problem", sa.Text),
    sa.Column("wrong_codes", sa.Integer, nullable=False, server_default="0"),
    sa.Column("wrong_codes_until", UTCDateTime),
    sa.UniqueConstraint("issuer", "subject"),
)

pending_logins = sa.Table(
    "pending_logins",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("hint", sa.Text, nullable=False),
    sa.Column("code", sa.Text, nullable=False, unique=True),
    sa.Column("machine", sa.Text, nullable=False),
    sa.Column("expires_at", UTCDateTime, nullable=False),
    sa.Column("peer", sa.Text, nullable=False),
    sa.Column("forwarded_for", sa.Text, nullable=False),
)

login_keys = sa.Table(
    "login_keys",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("key_id", sa.ForeignKey("keys.id"), nullable=False, index=True),
    sa.Column("expires_at", UTCDateTime, nullable=False, index=True),
)

console_forms = sa.Table(
    "console_forms",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("salt", sa.Text, nullable=False),
    sa.Column("result", sa.JSON, nullable=False),
    sa.Column("expires_at", UTCDateTime, nullable=False),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("created_at", UTCDateTime, nullable=False, index=True),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("changes", sa.JSON, nullable=False),
    sa.Column("team_id", sa.Integer),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("key_id", sa.ForeignKey("keys.id"), nullable=False),
    sa.Column("terms", sa.JSON, nullable=False),
    sa.Column("expires_at", UTCDateTime, nullable=False, index=True),
    sa.Column("started", sa.JSON),
)

# SQLite numbers rows only in a column that is declared INTEGER, which has 64 bits there.
_ROW_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")

streams = sa.Table(
    "streams",
    metadata,
    sa.Column("number", _ROW_NUMBER, primary_key=True),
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
    sa.Column("epoch", sa.Integer, nullable=False, server_default="0"),
    sa.Column("cancelled", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("read_at", UTCDateTime),
    sa.Column("rewind", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("ix_streams_kept", "ended_at", **_only_where("deleted_at IS NULL")),
    sa.Index("ix_streams_expired", "deleted_at", **_only_where("deleted_at IS NOT NULL")),
)

# This is a separate table, since a stream's own row is rewritten with each batch.
stream_requests = sa.Table(
    "stream_requests",
    metadata,
    sa.Column("stream", sa.ForeignKey("streams.number"), primary_key=True),
    sa.Column("request", sa.LargeBinary, nullable=False),
)

# A large request is here instead.
request_pieces = sa.Table(
    "request_pieces",
    metadata,
    sa.Column("number", _ROW_NUMBER, primary_key=True),
    sa.Column("stream_id", sa.Text, nullable=False),
    sa.Column("created_at", UTCDateTime, nullable=False),
    sa.Column("piece", sa.LargeBinary, nullable=False),
    sa.Index("ix_request_pieces_stream", "stream_id", "created_at"),
)

batches = sa.Table(
    "batches",
    metadata,
    sa.Column("stream", sa.ForeignKey("streams.number"), primary_key=True),
    sa.Column("last_id", sa.BigInteger, primary_key=True),
    sa.Column("events", sa.LargeBinary, nullable=False),
)

captures = sa.Table(
    "captures",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True),
    sa.Column("seat_id", sa.ForeignKey("seats.id"), nullable=False),
    sa.Column("created_at", UTCDateTime, nullable=False, index=True),
    sa.Column("expires_at", UTCDateTime, nullable=False, index=True),
    sa.Column("ending", sa.Text, nullable=False),
    sa.Column("truncated", sa.Boolean, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("file", sa.LargeBinary, nullable=False),
)

objects = sa.Table(
    "objects",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("seat_id", sa.ForeignKey("seats.id"), nullable=False),
    sa.Column("upstream", sa.Text, nullable=False),
    sa.Column("created_at", UTCDateTime, nullable=False),
    sa.Column("document", sa.LargeBinary),
    sa.Column("deleted", sa.Boolean, nullable=False),
    sa.Index("ix_objects_of_seat", "seat_id", "kind", "created_at", "id"),
)

open_batches = sa.Table(
    "open_batches",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("seat_id", sa.ForeignKey("seats.id"), nullable=False, index=True),
    sa.Column("held_usd", sa.Text, nullable=False),
    sa.Column("due_at", UTCDateTime, nullable=False, index=True),
    sa.Column("batch_id", sa.Text, index=True),
    sa.Column("terms", sa.JSON(none_as_null=True)),
)
"""The message batches that are not metered yet. The last two columns are null until the upstream has taken one."""


def installation_id(connection: sa.Connection) -> str:
    return str(connection.execute(sa.select(installation.c.id)).scalar_one())


def fingerprint_key(connection: sa.Connection) -> bytes:
    """Return the secret under which every node hashes prompts."""
    return bytes.fromhex(connection.execute(sa.select(installation.c.fingerprint_key)).scalar_one())
