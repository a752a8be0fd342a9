"""Where a client's calls go, and how its arguments become a request."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import httpx2

from tailrace import __version__
from tailrace.client.call import Call
from tailrace.client.connections import DOCUMENT_TIMEOUT, STREAM_TIMEOUT
from tailrace.client.exchange import Exchange
from tailrace.client.options import MODE_HEADER, ModeName, Options, read_mode
from tailrace.protocol.api_error import APIError
from tailrace.protocol.blocks import ToolCall
from tailrace.protocol.message import Message
from tailrace.protocol.replay import as_param
from tailrace.protocol.request import RequestBody
from tailrace.settings.values import BaseURL

Timeout = float | httpx2.Timeout | None

_COUNT_PATH = "/v1/messages/count_tokens"
_UNSET_TIMEOUT = httpx2.Timeout(5)
_HEADERS = {
    # The later version refuses temperature, top_p and top_k.
    "anthropic-version": "2023-06-01",
    "content-type": "application/json",
    "user-agent": f"tailrace/{__version__}",
}


def read_base_url(value: object, source: str) -> BaseURL:
    """`source` names where a value that is not None came from."""
    if value is None:
        source = "ANTHROPIC_BASE_URL"
        value = os.environ.get(source, "https://api.anthropic.com")
    try:
        return BaseURL.read(value)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def read_secret(value: str | None, source: str) -> str:
    secret = (value or "").strip()
    # The HTTP library would refuse it too, but its error quotes the key.
    if not (secret.isascii() and secret.isprintable()):
        raise ValueError(f"{source} holds a character that no key has; copy the key again")
    return secret


def credentials(api_key: str | None, auth_token: str | None) -> dict[str, str]:
    """As headers. The variables count only where neither argument is given."""
    given = {"api_key": api_key, "auth_token": auth_token}
    if api_key is None and auth_token is None:
        given = {name: os.environ.get(name) for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")}
    key, token = (read_secret(value, source) for source, value in given.items())
    return ({"x-api-key": key} if key else {}) | ({"authorization": f"Bearer {token}"} if token else {})


class Endpoint:
    def __init__(
        self,
        http: httpx2.Client | httpx2.AsyncClient,
        base_url: BaseURL,
        headers: httpx2.Headers,
        timeout: Timeout,
        options: Options,
    ) -> None:
        self._http, self._base_url, self._options = http, base_url, options
        self._headers = httpx2.Headers(_HEADERS)
        self._headers.update(headers)
        self._timeout = http.timeout if timeout is None and http.timeout != _UNSET_TIMEOUT else timeout

    def stream(self, fields: dict[str, Any]) -> Exchange:
        if not fields.get("stream", True):
            raise ValueError("stream() always streams; for one whole message, call create()")
        fields["stream"] = True
        return self._exchange("/v1/messages", **fields)

    def create(self, fields: dict[str, Any]) -> Exchange:
        if fields.get("stream"):
            raise ValueError("create() returns one whole message; for events, call stream()")
        return self._exchange("/v1/messages", **fields)

    def count_tokens(self, fields: dict[str, Any]) -> Exchange:
        return self._exchange(_COUNT_PATH, **fields)

    def _exchange(
        self,
        path: str,
        /,
        *,
        recovery: ModeName | None = None,
        timeout: Timeout = None,
        betas: Iterable[str] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        extra_query: Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> Exchange:
        if "stream" in (extra_body or {}):
            raise ValueError("extra_body cannot set stream; call stream() or create()")
        content = _encode(fields | dict(extra_body or {}))
        headers = self._headers.copy()
        headers.update(extra_headers)
        if betas := [betas] if isinstance(betas, str) else list(betas or ()):
            headers["anthropic-beta"] = ",".join([*headers.get_list("anthropic-beta"), *betas])
        default = STREAM_TIMEOUT if fields.get("stream") else DOCUMENT_TIMEOUT
        timeout = next(chosen for chosen in (timeout, self._timeout, default) if chosen is not None)
        request = self._http.build_request(
            "POST", self._base_url + path, params=extra_query, headers=headers, content=content, timeout=timeout
        )
        asked = headers.get(MODE_HEADER) if recovery is None else recovery
        mode = self._options.mode if asked is None else read_mode(asked)
        if path == _COUNT_PATH:
            # Nothing in such a body bears on whether it may be sent again.
            return Exchange(Call(request, RequestBody(b"{}", "any"), mode, generates=False), self._options)
        try:
            return Exchange(Call(request, RequestBody(content), mode), self._options)
        except APIError as error:
            raise ValueError(error.message) from None


def _encode(fields: dict[str, Any]) -> bytes:
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=_as_json)
    # Half a surrogate pair has no UTF-8, and Python's escape for it is also JSON's.
    return text.encode(errors="backslashreplace")


def _as_json(value: Any) -> Any:
    if isinstance(value, type):
        raise TypeError(f"a request cannot hold the class {value.__name__}; give its JSON schema")
    if isinstance(value, Message):
        return value.to_param()
    if isinstance(value, ToolCall):
        return as_param(value)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return list(value)
    hint = "; to have functions called, use tool_runner()" if callable(value) else ""
    raise TypeError(f"a request cannot hold a value of type {type(value).__name__}{hint}")
