"""The gateway's log, as text or as one JSON object a line."""

import io
import logging
import sys
import threading
import traceback
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from tailrace.gateway.ledger.record import Record, error_type_of
from tailrace.gateway.settings.schema import Settings

_RECORD_FIELDS = (
    *("seat", "key_id", "session_id", "requested_model", "model", "stream", "outcome", "status", "stop_reason"),
    *("usage", "estimated", "cost_usd", "created_at", "first_token_ms", "duration_ms"),
)
_ATTEMPT_FIELDS = (
    *("upstream", "request_id", "method", "voids_thinking", "rewinds_to"),
    *("ending", "status", "continuation_refused"),
)

_log = logging.getLogger("tailrace.server")


def set_up_logging(settings: Settings, worker: int | None = None) -> None:
    if settings.log_format == "text":
        logging.basicConfig(format=f"%(asctime)s %(levelname)s {f'worker {worker}: ' if worker else ''}%(message)s")
        return
    handler = logging.StreamHandler()
    handler.setFormatter(_JSONFormatter(worker))
    logging.basicConfig(handlers=[handler])
    _log.setLevel(logging.INFO)
    # A record that cannot be written would be reported on stderr, which now leads back here.
    logging.raiseExceptions = False
    logging.captureWarnings(True)
    sys.stderr = _PrintedLines()
    sys.excepthook = lambda _kind, error, _frames: _log_uncaught(error)
    threading.excepthook = lambda raised: _log_uncaught(raised.exc_value)
    sys.unraisablehook = lambda raised: _log_uncaught(raised.exc_value)


def log_for_operator(message: str) -> None:
    """Print the message as it is if the log is text, or as a log record if the log is JSON."""
    if _log.level == logging.INFO:
        _log.info("%s", message.strip())
    else:
        # A gateway outlives the terminal that it was started in.
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)


def log_settled(record: Record) -> None:
    fields = {name: getattr(record, name) for name in _RECORD_FIELDS}
    fields["error_type"] = error_type_of(record.error)
    if record.batch:
        fields["batch"] = record.batch
    if record.cache_miss:
        fields["cache_miss"] = record.cache_miss
    fields["attempts"] = [{name: getattr(attempt, name) for name in _ATTEMPT_FIELDS} for attempt in record.attempts]
    _log.info("request settled", extra={"request_id": record.id, "tailrace_fields": fields})


class _JSONFormatter(logging.Formatter):
    def __init__(self, worker: int | None) -> None:
        super().__init__()
        self._worker = worker

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if record.name == "asyncio":
            # asyncio's further lines show objects, which may hold a prompt.
            message = message.partition("\n")[0]
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message.encode(errors="backslashreplace").decode(),
        }
        if self._worker:
            line["worker"] = self._worker
        if (request_id := str(getattr(record, "request_id", ""))).startswith("trq_"):
            line["request_id"] = request_id
        if record.exc_info and (error := record.exc_info[1]):
            line["exception"] = _without_messages(error)
        return msgspec.json.encode(line | getattr(record, "tailrace_fields", {})).decode()


def _without_messages(error: BaseException | None) -> str:
    """Format the traceback, causes first. It leaves out the exceptions' messages, which may quote a prompt."""
    parts: dict[int, str] = {}
    while error and id(error) not in parts:
        frames = "".join(traceback.format_tb(error.__traceback__))
        parts[id(error)] = f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}"
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "\n\n".join(reversed(parts.values()))


def _log_uncaught(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        _log.critical("uncaught exception", exc_info=error)


class _PrintedLines(io.TextIOBase):
    """Replaces stderr, so that what is printed there, such as why the gateway cannot start, is JSON too."""

    _unfinished = ""

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in filter(None, lines):
            logging.getLogger("stderr").error("%s", line)
        return len(text)
