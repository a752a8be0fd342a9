"""The headers and paths that a Tailrace gateway and its clients add to the API's."""

import re
from collections.abc import Mapping

from tailrace.user_input import as_boolean

REQUEST_ID = "tailrace-request-id"
RECOVERY = "tailrace-recovery"
RESUMABLE = "tailrace-resumable"
REWIND = "tailrace-rewind"
END_USER = "tailrace-end-user"
TAGS = "tailrace-tags"
IDEMPOTENCY_KEY = "idempotency-key"
LAST_EVENT_ID = "last-event-id"
REPLAY = "tailrace-replay"

STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}
# Without no-store, a browser would keep the answer on disk, and make a second tab wait for the first.
READER_HEADERS = STREAM_HEADERS | {"Cache-Control": f"{STREAM_HEADERS['Cache-Control']}, no-store"}

STREAMS_PATH = "/tailrace/v1/streams"
TOKENS_PATH = "/tailrace/v1/tokens"
USAGE_PATH = "/tailrace/v1/usage"
STREAM_ID = "[A-Za-z0-9_-]+"


def read_position(given: object, name: str) -> int:
    """Read the id of the last event that a reader has. Raises ValueError, which begins with `name`."""
    if not re.fullmatch("[0-9]{1,18}", str(given).strip()):
        raise ValueError(f"{name} must be the id of an event, which is a whole number.")
    return int(str(given))


def position_among(headers: Mapping[str, str], query: Mapping[str, str]) -> int | None:
    """None if the request names no event. The header wins, because an EventSource reconnects to the same URL."""
    given = headers.get(LAST_EVENT_ID, "").strip() or query.get("after")
    return None if given is None else read_position(given, "Last-Event-ID or ?after=")


def resumable_in(headers: Mapping[str, str]) -> bool | None:
    """None if the request leaves it to its key. Raises ValueError for any other word."""
    return switch_in(headers, RESUMABLE)


def switch_in(fields: Mapping[str, str], name: str) -> bool | None:
    """Read true or false from a header or a query. None if it is missing. Raises ValueError for any other word."""
    if not (value := fields.get(name, "").strip()):
        return None
    if (switch := as_boolean(value)) is None:
        raise ValueError(f"{name}: expected true or false")
    return switch
