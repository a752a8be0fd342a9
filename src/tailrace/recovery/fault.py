"""How a call ended without an answer, and whether another call could do better."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from enum import Enum, StrEnum, auto

from tailrace.protocol.errors import IncompleteStream, ProtocolError, StreamError, UnreadableBody
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request import threads
from tailrace.protocol.wire.sse import EventTooLarge
from tailrace.text import one_line

_TRANSIENT_TYPES = {"overloaded_error", "api_error", "timeout_error", "rate_limit_error", "conflict_error"}
_ACCOUNT_CODES = {
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
    "organization_on_hold",
    "linked_billing_required",
    "sandbox_egress_restricted",
}
# These come as a 400 with no code.
_ACCOUNT_MESSAGES = (
    "You have reached your specified",
    "Your credit balance is too low",
    "This organization has been disabled",
)


PROXY_REFUSALS = (401, 403, 407)
"""A proxy that answers so would do it again, and a wrong password that is repeated can lock its account."""
DO_NOT_RETRY = {"x-should-retry": "false"}
"""Marks a fault that the same upstream would only repeat. The official SDKs obey this header too."""
WORTH_RETRYING = {"x-should-retry": "true"}


class CannotSplice(ProtocolError):
    """The attempt cannot be joined to what the caller has, though it may be a good answer by itself."""


class OutOfTokens(CannotSplice):
    """The attempt had no room to add anything."""


class Ending(StrEnum):
    """How one call to an upstream ended."""

    COMPLETE = "complete"
    UNREACHABLE = "unreachable"
    HTTP_ERROR = "http_error"
    ERROR_EVENT = "error_event"
    CUT = "cut"
    STALL = "stall"
    MALFORMED = "malformed"
    UNJOINABLE = "unjoinable"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"
    INTERRUPTED = "interrupted"


LOST_CONNECTION = (Ending.CUT, Ending.STALL, Ending.INTERRUPTED, Ending.CANCELLED)
OUR_OWN_ENDINGS = (Ending.CANCELLED, Ending.ABANDONED, Ending.INTERRUPTED)
"""These endings are caused by the caller or the gateway, so they say nothing about the upstream."""


class RetryScope(Enum):
    """Where the same request might still succeed."""

    ANYWHERE = auto()
    ELSEWHERE = auto()
    NOWHERE = auto()


class Fault(Exception):
    """A failed attempt. It holds the ending for the record, and the error and its headers for the caller."""

    def __init__(self, ending: Ending, error: APIError, headers: Mapping[str, str] = {}) -> None:
        super().__init__(error)
        self.ending, self.error, self.headers = ending, error, dict(headers)
        self.withheld: StreamError | None = None
        """The original error, for the operator's log, if the caller is told something else."""

    @property
    def retry_scope(self) -> RetryScope:
        if self.ending in OUR_OWN_ENDINGS or self.error.code in threads.ERROR_CODES:
            return RetryScope.NOWHERE
        advice = self.headers.get("x-should-retry", "").lower()
        if advice == "true":
            return RetryScope.ANYWHERE
        if self.ending is Ending.UNJOINABLE or is_about_the_account(self.error):
            return RetryScope.ELSEWHERE
        if self.ending is Ending.ERROR_EVENT:
            transient = self.error.type in _TRANSIENT_TYPES
        else:
            transient = self.error.status in (408, 409, 429) or self.error.status >= 500
        if not transient:
            return RetryScope.NOWHERE
        return RetryScope.ELSEWHERE if advice == "false" else RetryScope.ANYWHERE

    @property
    def counts_against_upstream(self) -> bool:
        """True if the upstream is to blame, and not the request, the caller or a failure to join two attempts."""
        return self.retry_scope is not RetryScope.NOWHERE and self.ending is not Ending.UNJOINABLE

    @property
    def is_overload(self) -> bool:
        return self.error.status == 529 or self.error.type == "overloaded_error"

    @property
    def never_started(self) -> bool:
        """Whether the upstream never began on the request."""
        refused = self.ending is Ending.HTTP_ERROR and (self.error.status < 500 or self.error.status == 529)
        return refused or self.ending is Ending.UNREACHABLE

    @property
    def refuses_continuation(self) -> bool:
        """For an attempt whose body we changed: whether the upstream refused that body."""
        return self.error.status in (400, 413) and self.retry_scope is RetryScope.NOWHERE

    @property
    def retry_after(self) -> float:
        """The seconds that the upstream asked us to wait."""
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                if not math.isnan(seconds := float(self.headers[name]) * unit):
                    return seconds
        until, sent_at = (_time_in(self.headers.get(name, "")) for name in ("retry-after", "date"))
        # The upstream's own clock is the better one to count from.
        return max(until - (sent_at or time.time()), 0) if until else 0


def is_about_the_account(error: APIError) -> bool:
    """Whether this account would refuse any request, so that another upstream may still succeed."""
    cannot_pay = error.type == "billing_error" or error.code in _ACCOUNT_CODES
    # The refusal of an unknown field begins with its name, which the caller chose.
    says_so = error.message.startswith(_ACCOUNT_MESSAGES) and "Extra inputs" not in error.message
    return error.is_about_credentials or cannot_pay or says_so


def _time_in(http_date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(http_date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def fault_for(error: StreamError, server: str, headers: Mapping[str, str] = {}) -> Fault:
    """The fault for an error in a response with status 200. `server` names the upstream in the message."""
    match error:
        case APIError():
            wait = {"retry-after": f"{error.retry_after:g}"} if error.retry_after else {}
            return Fault(Ending.ERROR_EVENT, error, {**headers, **wait})
        case IncompleteStream():
            ending, how = Ending.CUT, "did not finish its answer"
        case CannotSplice():
            ending, how = Ending.UNJOINABLE, "sent what cannot be joined to the answer so far"
        case EventTooLarge():
            ending, how, headers = Ending.MALFORMED, "sent too much at once", {**headers, **DO_NOT_RETRY}
        case UnreadableBody():
            labels = [f"{name}: {headers[name]}" for name in ("content-type", "content-encoding") if name in headers]
            how = "sent an answer that cannot be read" + (f" ({one_line(', '.join(labels), 200)})" if labels else "")
            ending, headers = Ending.MALFORMED, {**headers, **DO_NOT_RETRY}
        case _:
            ending, how = Ending.MALFORMED, "sent a malformed answer"
    return Fault(ending, APIError.new(502, f"{server} {how}: {error}."), headers)
