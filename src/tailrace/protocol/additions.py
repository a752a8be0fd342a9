"""The headers and paths that a Tailrace gateway and its clients add to the API's."""

REQUEST_ID = "tailrace-request-id"
RECOVERY = "tailrace-recovery"
RESUMABLE = "tailrace-resumable"
IDEMPOTENCY_KEY = "idempotency-key"
LAST_EVENT_ID = "last-event-id"

STREAMS_PATH = "/tailrace/v1/streams"
TOKENS_PATH = "/tailrace/v1/tokens"
STREAM_ID = "[A-Za-z0-9_-]+"

TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False, "": None}
"""The values of RESUMABLE, in lower case."""
