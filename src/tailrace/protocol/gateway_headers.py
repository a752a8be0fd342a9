"""The headers and paths that a Tailrace gateway and its clients add to the API's."""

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

STREAMS_PATH = "/tailrace/v1/streams"
TOKENS_PATH = "/tailrace/v1/tokens"
STREAM_ID = "[A-Za-z0-9_-]+"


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
