"""One attempt at one upstream, with no I/O. The gateway and the library both make their attempts with it."""

from collections.abc import Mapping, Sequence
from typing import Any

from tailrace.billing.metering.meter import Meter
from tailrace.credentials.access import Access
from tailrace.credentials.cache import Headers, credential_in
from tailrace.platforms.bedrock_stream import BedrockStream
from tailrace.platforms.call import Call
from tailrace.platforms.errors import error_in
from tailrace.platforms.redaction import OperatorFault, error_for_caller, secrets_in_headers
from tailrace.platforms.upstream import PreparedRequest
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.body import RequestBody
from tailrace.recovery.fault import DO_NOT_RETRY, WORTH_RETRYING, Ending, Fault


class UpstreamAttempt:
    """A driver waits for `credential`, sends what `prepare` gives, calls `note_response`, and then reads the body.

    Making one starts to fetch a credential if the cache has none.
    """

    def __init__(self, access: Access, call: Call, meter: Meter | None) -> None:
        self.upstream, self.credential = access.upstream, access.credential_cache.current()
        self.translator: BedrockStream | None = None
        """Set if the response is a stream that has to be translated to SSE."""
        self._cache, self._call, self._meter = access.credential_cache, call, meter
        self._proxy = access.network.proxy
        self._headers: Mapping[str, str] = {}
        self.note_unsent()

    @property
    def secrets(self) -> Sequence[str]:
        of_proxy = self._proxy.secrets if self._proxy else ()
        return [*self._sent_with.secrets, *of_proxy, *secrets_in_headers(self.upstream.headers)]

    def prepare(self, body: RequestBody | None) -> tuple[PreparedRequest, Headers]:
        """Return the request in the platform's format, and the headers that authorise it. Raises a CredentialsError."""
        self._sent_with, prepared = credential_in(self.credential), self.upstream.prepare(self._call, body)
        if self._meter:
            self._meter.sent, self._meter.dropped = True, prepared.dropped
        return prepared, self._sent_with.authorise(prepared)

    def note_unsent(self) -> None:
        """Record that the request has not gone out, so that nothing is billed for it."""
        if self._meter:
            self._meter.sent = False

    def note_response(self, status: int, headers: Mapping[str, str]) -> None:
        self._sent_with.accepted |= status == 200
        self._headers, self.translator = headers, self.upstream.stream_translator(headers)

    def translated(self, document: dict[str, Any]) -> dict[str, Any] | None:
        """Return a JSON answer in the Claude API's form, or None if it has that form already. Raises a StreamError."""
        return self.upstream.translated_document(self._call, document)

    def fault_in(self, body: bytes, status: int | None, fallback_message: str) -> Fault:
        """Return an HTTP error in the upstream's own words, for a library user, who owns the account."""
        error = error_in(self.upstream.platform, body, status, self._headers)
        return self._fault(error or APIError.from_body(body, status, fallback_message), None, status)

    def redacted_fault_in(self, body: bytes, status: int | None) -> Fault:
        """Return an error without the operator's details, for a gateway's caller. An `error` event has no status."""
        error, withheld = error_for_caller(self.upstream, body, status, self._headers, self.secrets)
        return self._fault(error, withheld, status)

    def _fault(self, error: APIError, withheld: APIError | None, status: int | None) -> Fault:
        fault = Fault(Ending.ERROR_EVENT if status is None else Ending.HTTP_ERROR, error, self._headers)
        fault.withheld = withheld
        if (withheld or error).status == 401 and self._cache.rejected(self._sent_with):
            fault.headers |= WORTH_RETRYING
        elif isinstance(error, OperatorFault):
            fault.headers |= DO_NOT_RETRY
        return fault
