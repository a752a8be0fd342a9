"""Ids for rows. They hold the time at which they were made."""

import secrets
import time
from datetime import UTC, datetime


def time_in_id(made_id: str) -> datetime:
    """Return when `new_id` made it. Raises ValueError if it holds no such time."""
    return datetime.fromtimestamp(int(made_id.rpartition("_")[2][:14], 16) // 10**6, UTC)


def new_id(kind: str) -> str:
    # Ids that rise with time are added at the end of the table's index.
    return f"{kind}_{time.time_ns() // 1000:014x}{secrets.token_hex(8)}"
