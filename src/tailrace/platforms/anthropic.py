"""The Claude API, and servers that speak it: what crosses in each direction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tailrace.protocol.api_error import APIError

_NOT_THE_CALLERS_TO_SET = {"anthropic-workspace-id", "anthropic-user-profile-id"}
HEADERS_FOR_CALLER = ("request-id", "retry-after", "retry-after-ms", "x-should-retry")
_OPERATORS_IDS = ("anthropic-organization-id", "anthropic-workspace-id")
_SHORTEST_SECRET = 12


class OperatorFault(APIError):
    """The upstream is set up wrongly. The caller can neither mend that nor outwait it."""


@dataclass(frozen=True)
class Upstream:
    name: str
    base_url: str
    api_key: str = field(repr=False)

    def request_headers(self, forwarded: list[tuple[str, str]]) -> list[tuple[str, str]]:
        ours = {"content-type": "application/json", "accept-encoding": "identity", "x-api-key": self.api_key}
        return [*ours.items(), *forwarded]

    def error_for_caller(self, body: bytes, status: int | None, headers: Mapping[str, str]) -> APIError:
        """The error in a response's body, or with no status in an `error` event, as the caller may see it."""
        for secret in (self.api_key, *(headers.get(name, "") for name in _OPERATORS_IDS)):
            if len(secret) >= _SHORTEST_SECRET:
                body = body.replace(secret.encode(errors="replace"), b"[hidden]")
        error = APIError.from_body(body, status)
        if error.status in (401, 403):
            return self._misconfigured(f"refused the gateway's own credentials ({error.type})", "its key")
        # Claude Code takes a 404 to mean that the model is unknown, and silently tries an older one.
        if error.status < 400 or (error.status in (404, 405, 407) and error.body != body):
            return self._misconfigured(f"answered HTTP {error.status}, and not as the Claude API does", "its URL")
        return error

    def _misconfigured(self, what: str, remedy: str) -> APIError:
        return OperatorFault.new(502, f'The upstream "{self.name}" {what}. The operator must check {remedy}.')


def forwarded_headers(from_caller: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    forwarded = [
        (name, value)
        for name, value in from_caller
        if name.lower().startswith("anthropic-") and name.lower() not in _NOT_THE_CALLERS_TO_SET
    ]
    for name, value in forwarded:
        if not _is_plain(value):
            raise APIError.new(400, f"The {name} header holds a character that is not printable ASCII.")
    return forwarded


def headers_for_caller(from_upstream: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name in HEADERS_FOR_CALLER if (value := from_upstream.get(name)) and _is_plain(value)}


def _is_plain(value: str) -> bool:
    return value.isascii() and value.replace("\t", " ").isprintable()
