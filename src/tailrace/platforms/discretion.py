"""An upstream's error as a gateway's caller may see it."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tailrace.platforms.crossing import WORKSPACE
from tailrace.platforms.errors import CloudError, error_in
from tailrace.platforms.upstream import Upstream
from tailrace.protocol.api_error import APIError

_OPERATORS_IDS = ("anthropic-organization-id", WORKSPACE)
_SHORTEST_SECRET = 12
_NAMES_AN_ACCOUNT = re.compile(
    r"arn:aws|(?<![\w.])[0-9]{12}(?!\w)|assumed-role|\brole/|\bprojects?[/ ][`'\"]?[\w.:-]*[0-9-]|/subscriptions/"
    r"|\.gserviceaccount\.com|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
    re.ASCII | re.IGNORECASE,
)
_CLAUDE_CODE_ACTS_ON = re.compile(
    r"prompt is too long(?:: [0-9]{1,9} tokens > [0-9]{1,9} maximum)?|capability_rejected: [\w:-]{1,80}"
    r"|(?:(?<![\w.])[a-z_][\w.]{0,100}: )?Extra inputs are not permitted|Unexpected value\(s\)(?: `[\w`, -]{1,200}`)?"
    r"|Input tag '\w{1,80}'|bound to a different conversation|invalid beta flag",
    re.ASCII,
)
_IN_GENERAL = {
    404: "does not have that model",
    413: "found the request too large",
    429: "is at its rate limit or quota",
    504: "ran out of time",
    529: "is overloaded",
}
# Only so much of a message is looked into, so a longer one is not passed on.
_LONGEST_MESSAGE = 4000


class OperatorFault(APIError):
    """The upstream is set up wrongly. The caller can neither mend that nor outwait it."""


class Told(NamedTuple):
    error: APIError
    withheld: APIError | None
    """What the upstream said, for the operator, where the caller is told something else."""


def error_for_caller(
    upstream: Upstream, body: bytes, status: int | None, headers: Mapping[str, str], secrets: Iterable[str]
) -> Told:
    """The error in a response's body, or with no status in an `error` event."""
    for secret in (*secrets, *(headers.get(name, "") for name in _OPERATORS_IDS)):
        if len(secret) >= _SHORTEST_SECRET:
            body = body.replace(secret.encode(errors="replace"), b"[hidden]")
    from_cloud = error_in(body, status, headers) if upstream.route.cloud else None
    error = from_cloud or APIError.from_body(body, status)
    if error.status in (401, 403):
        return Told(misconfigured(upstream, f"refused the gateway's own credentials ({error.type})", "its key"), error)
    # Claude Code takes a 404 to mean that the model is unknown, and silently tries an older one.
    if error.status < 400 or (error.status in (404, 405, 407) and error.body != body and not from_cloud):
        what = f"answered HTTP {error.status}, and not as the Claude API does"
        return Told(misconfigured(upstream, what, "its URL"), error)
    if upstream.route.cloud and _is_private(upstream, error):
        return Told(_in_general(upstream, error), error)
    return Told(error, None)


def misconfigured(upstream: Upstream, what: str, remedy: str) -> APIError:
    return OperatorFault.new(502, f'The upstream "{upstream.name}" {what}. The operator must check {remedy}.')


def _is_private(upstream: Upstream, error: APIError) -> bool:
    # A cloud's 400 is about the request, and is of no use without its words.
    if (isinstance(error, CloudError) and error.status != 400) or len(error.message) > _LONGEST_MESSAGE:
        return True
    own_names = filter(None, (upstream.project, upstream.resource, upstream.workspace_id))
    named = any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", error.message) for name in own_names)
    return named or _NAMES_AN_ACCOUNT.search(error.message) is not None


def _in_general(upstream: Upstream, error: APIError) -> APIError:
    what = _IN_GENERAL.get(error.status, "failed" if error.status >= 500 else "refused the request")
    kept = "".join(
        f" {words}" for words in dict.fromkeys(_CLAUDE_CODE_ACTS_ON.findall(error.message[:_LONGEST_MESSAGE]))
    )
    message = f'The upstream "{upstream.name}" {what}. The gateway\'s log has its own words.{kept}'
    return APIError.new(error.status, message, error.type, {"error_code": error.code} if error.code else None)
