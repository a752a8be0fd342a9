"""The ways in which a call ends without an answer."""

import logging

from tailrace.ledger.record import Ending, Outcome
from tailrace.protocol.api_error import APIError
from tailrace.text import one_line

_OUTCOMES = {Ending.ABANDONED: Outcome.ABANDONED, Ending.INTERRUPTED: Outcome.INTERRUPTED}
_MAX_LOGGED = 400

_log = logging.getLogger("tailrace.gateway")


class Fault(Exception):
    """Holds the ending for the record and the error for the caller."""

    def __init__(self, ending: Ending, error: APIError, event: bytes | None = None) -> None:
        super().__init__(error)
        self.ending = ending
        self.error = error
        self.event = event or error.as_event()
        """What ends a stream whose headers are out."""

    @property
    def outcome(self) -> Outcome:
        return _OUTCOMES.get(self.ending, Outcome.FAILED)

    def log(self, subject: str) -> None:
        if self.ending is not Ending.ABANDONED:
            # An upstream's complaint about a request may quote the prompt.
            what = str(self.error) if self.error.status >= 500 else f"the upstream refused it ({self.error.type})"
            _log.warning("%s", one_line(f"{subject}: {what}", _MAX_LOGGED))


def forget_frames(error: BaseException | None) -> None:
    """A kept error and its frames hold each other, and the request's body with them, until a full collection."""
    while error:
        error.__traceback__, error = None, error.__cause__ or error.__context__


def caller_left(how: str = "The caller closed the connection.") -> Fault:
    # 499 is what nginx logs for this. Nobody is left to receive it.
    return Fault(Ending.ABANDONED, APIError.new(499, how, "abandoned"))


def shutting_down() -> Fault:
    return Fault(Ending.INTERRUPTED, APIError.new(503, "The gateway is shutting down."))


def database_is_down() -> Fault:
    return Fault(Ending.INTERRUPTED, APIError.new(503, "The gateway cannot use its database, so it gives no answers."))


def our_own_mistake() -> Fault:
    return Fault(Ending.INTERRUPTED, APIError.new(500, "The gateway failed unexpectedly. Its log has the details."))
