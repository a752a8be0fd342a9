"""The HTTP call of `tailrace ask`, and the one line for each way in which it can fail."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from tailrace import __version__
from tailrace.problems import BadInput, Problem
from tailrace.protocol.api_error import APIError
from tailrace.protocol.errors import StreamError
from tailrace.protocol.strict_json import dumps

_SECONDS_TO_CONNECT = 10
_ERRNO = re.compile(r"\[Errno -?\d+\] (.*)")


@contextmanager
def streaming(
    url: str, api_key: str, request: dict[str, Any], idle_timeout: float
) -> Iterator[tuple[Iterator[bytes], float]]:
    """Gives the body's chunks, and the monotonic time at which the request was sent.

    A failure of the call, or a StreamError in the block, becomes a Problem.
    """
    headers = {
        "x-api-key": api_key,
        "anthropic-version": "2023-06-01",
        "content-type": "application/json",
        "user-agent": f"tailrace/{__version__}",
    }
    try:
        with _client(idle_timeout) as client:
            sent_at = time.monotonic()
            with client.stream("POST", f"{url}/v1/messages", headers=headers, content=dumps(request)) as response:
                if not response.is_success:
                    error = APIError.from_body(response.read(), response.status_code)
                    raise Problem(f"{url} answered {error.status}: {error}{_named(response)}")
                try:
                    yield response.iter_bytes(), sent_at
                except StreamError as error:
                    cause = f": {_reason(error.__cause__)}" if isinstance(error.__cause__, httpx2.HTTPError) else ""
                    raise Problem(f"the answer is not whole: {error}{cause}{_named(response)}") from error
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise Problem(f"no answer from {url}: {_reason(error)}") from error


def _client(idle_timeout: float) -> httpx2.Client:
    try:
        return httpx2.Client(timeout=httpx2.Timeout(idle_timeout, connect=_SECONDS_TO_CONNECT))
    except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
        raise BadInput(f"a proxy or certificate variable, such as HTTPS_PROXY, cannot be used: {error}") from error


def _reason(error: Exception) -> str:
    if isinstance(error, httpx2.ReadTimeout):
        return "nothing came within --idle-timeout"
    return _ERRNO.sub(lambda match: match[1].lower(), str(error)) or type(error).__name__


def _named(response: httpx2.Response) -> str:
    request_id = response.headers.get("tailrace-request-id") or response.headers.get("request-id")
    return f" (request {request_id})" if request_id else ""
