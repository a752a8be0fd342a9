"""How the arguments of a client's method become a request, and the exchange that will send it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import httpx2

from tailrace._version import __version__
from tailrace.client.calls.call import ClientCall
from tailrace.client.calls.exchange import Exchange
from tailrace.client.calls.timeouts import expect_pings
from tailrace.client.connections import DOCUMENT_TIMEOUT, STREAM_TIMEOUT
from tailrace.client.errors import NotAStreamId, typed
from tailrace.client.options import ModeName, Options, attribute, read_flag, read_mode
from tailrace.client.records.record_lookup import REQUESTS_PATH, record_exchange
from tailrace.client.request_json import encode_request
from tailrace.config.values import BaseURL
from tailrace.platforms.call import BETA, COUNT_TOKENS, MESSAGES, VERSION
from tailrace.platforms.request_formats import FIRST_VERSION
from tailrace.protocol.gateway_headers import (
    END_USER,
    RECOVERY,
    REQUEST_ID,
    RESUMABLE,
    REWIND,
    STREAM_ID,
    STREAMS_PATH,
    TOKENS_PATH,
    USAGE_PATH,
    read_position,
)
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.attribution import attribution_in, read_end_user
from tailrace.protocol.request.body import RequestBody
from tailrace.protocol.request.void_thinking import request_without_void_thinking
from tailrace.protocol.wire.structs import Wire
from tailrace.text import one_line
from tailrace.user_input import as_boolean

if TYPE_CHECKING:
    from tailrace.client.calls.upstreams import ClientUpstreams

Timeout = float | httpx2.Timeout | None
ActingFor = str | int | EllipsisType
"""An end user, or `...` for the client's own. None is refused, lest a user who is not signed in reach every stream."""

# This is httpx2's default, so a client that has it is taken to have set none.
_UNSET_TIMEOUT = httpx2.Timeout(5)
_HEADERS = {
    # The later version refuses temperature, top_p and top_k.
    VERSION: FIRST_VERSION,
    "content-type": "application/json",
    "user-agent": f"tailrace/{__version__}",
}


class BrowserToken(Wire):
    """A gateway's short-lived token for a browser. Its `repr` leaves the token itself out."""

    token: str
    scope: list[str]
    expires_at: str
    expires_in: float

    def __repr__(self) -> str:
        return f"BrowserToken(scope={self.scope}, expires_at={self.expires_at!r})"


class StreamEnding(Wire):
    """How a resumable stream ended, as `cancel` reports it."""

    id: str
    outcome: str


class Endpoint:
    def __init__(
        self,
        http: httpx2.Client | httpx2.AsyncClient,
        base_url: BaseURL,
        headers: httpx2.Headers,
        timeout: Timeout,
        options: Options,
        upstreams: "ClientUpstreams | None",
        *,
        rewind: bool,
    ) -> None:
        self._http, self._base_url, self._options, self._upstreams = http, base_url, options, upstreams
        self._headers = httpx2.Headers(_HEADERS)
        self._headers.update(headers)
        self._rewind = rewind or bool(as_boolean(self._headers.get(REWIND)))
        self._timeout = http.timeout if timeout is None and http.timeout != _UNSET_TIMEOUT else timeout

    def rewinds(self, rewind: object, extra_headers: Mapping[str, str] | None = None) -> bool:
        """Whether a stream with these arguments may be rewound. Sending the header counts as asking for that."""
        asked = (read_flag("rewind", rewind), as_boolean(httpx2.Headers(extra_headers).get(REWIND)), self._rewind)
        return next(choice for choice in asked if choice is not None)

    def stream(self, fields: dict[str, Any]) -> Exchange:
        if not fields.get("stream", True):
            raise ValueError("stream() always streams; for one whole message, call create()")
        fields["stream"] = True
        return self._exchange(MESSAGES, **fields)

    def create(self, fields: dict[str, Any]) -> Exchange:
        if fields.get("stream"):
            raise ValueError("create() returns one whole message; for events, call stream()")
        return self._exchange(MESSAGES, **fields)

    def count_tokens(self, fields: dict[str, Any]) -> Exchange:
        return self._exchange(COUNT_TOKENS, **fields)

    def attach(self, stream_id: str, after: int | str | None, end_user: ActingFor, rewind: bool | None) -> Exchange:
        request = self._gateway_request("GET", _path_of(stream_id))
        attribute(request.headers, self._acting_for(end_user), None)
        expect_pings(request, self._options)
        call = replace(ClientCall.repeatable(request, stream=True), rewind=self.rewinds(rewind))
        exchange = Exchange(call, self._options)
        if after not in (None, ""):
            exchange.start_after(read_position(after, "after"))
        return exchange

    def cancel(self, stream_id: str, end_user: ActingFor) -> Exchange:
        request = self._gateway_request("POST", f"{_path_of(stream_id)}/cancel")
        attribute(request.headers, self._acting_for(end_user), None)
        return Exchange(ClientCall.repeatable(request), self._options)

    def get_record(self, request_id: str) -> Exchange:
        if not _is_id(request_id):
            raise ValueError(f"{request_id!r} is not a request's id; it is in a gateway's {REQUEST_ID} header")
        return record_exchange(self._gateway_request("GET", f"{REQUESTS_PATH}/{request_id.strip()}"), self._options)

    def create_token(self, terms: dict[str, Any]) -> Exchange:
        if end_user := self._acting_for(terms.get("end_user", ...)):
            terms["end_user"] = end_user
        request = self._gateway_request("POST", TOKENS_PATH, encode_request(terms))
        request.headers.pop(END_USER, None)
        return Exchange(ClientCall.repeatable(request), self._options)

    def get_usage(self, query: dict[str, Any]) -> Exchange:
        query["end_user"] = self._acting_for(query.get("end_user", ...))
        request = self._gateway_request("GET", USAGE_PATH)
        request.url = request.url.copy_merge_params({name: value for name, value in query.items() if value is not None})
        return Exchange(ClientCall.repeatable(request), self._options)

    def _acting_for(self, end_user: object) -> str | None:
        if end_user is ...:
            return attribution_in(self._headers.get_list(END_USER), ()).end_user
        try:
            return read_end_user(end_user)
        except ValueError as error:
            raise ValueError(f"end_user: {error}") from None

    def _gateway_request(self, method: str, path: str, content: bytes | None = None) -> httpx2.Request:
        if self._upstreams:
            raise ValueError("that is a gateway's route, and this client calls its upstreams itself")
        return self._request(method, path, STREAM_TIMEOUT, headers=self._headers, content=content)

    def _request(self, method: str, path: str, default: Timeout, own: Timeout = None, **parts: Any) -> httpx2.Request:
        timeout = next(chosen for chosen in (own, self._timeout, default) if chosen is not None)
        return self._http.build_request(method, self._base_url + path, timeout=timeout, **parts)

    def _exchange(
        self,
        path: str,
        /,
        *,
        recovery: ModeName | None = None,
        resumable: bool | None = None,
        rewind: bool | None = None,
        end_user: str | int | None = None,
        tags: Mapping[str, str | int] | None = None,
        timeout: Timeout = None,
        betas: Iterable[str] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        extra_query: Mapping[str, Any] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> Exchange:
        if "stream" in (extra_body or {}):
            raise ValueError("extra_body cannot set stream; call stream() or create()")
        content = request_without_void_thinking(encode_request(fields | dict(extra_body or {})))
        headers = self._headers.copy()
        headers.update(extra_headers)
        attribute(headers, end_user, tags)
        if betas := [betas] if isinstance(betas, str) else list(betas or ()):
            headers[BETA] = ",".join([*headers.get_list(BETA), *betas])
        default = STREAM_TIMEOUT if fields.get("stream") else DOCUMENT_TIMEOUT
        if read_flag("resumable", resumable) is not None:
            headers[RESUMABLE] = str(resumable).lower()
        request = self._request("POST", path, default, timeout, params=extra_query, headers=headers, content=content)
        asked = headers.get(RECOVERY) if recovery is None else recovery
        mode = self._options.mode if asked is None else read_mode(asked)
        rewind = self.rewinds(rewind, extra_headers) and bool(fields.get("stream"))
        if path == COUNT_TOKENS and not self._upstreams:
            return Exchange(ClientCall.repeatable(request, mode), self._options)
        try:
            body = RequestBody(content)
        except APIError as error:
            raise ValueError(error.message) from None
        generates = path == MESSAGES
        by_default = generates and timeout is None and self._timeout is None
        call = ClientCall(request, body, mode, generates, has_default_timeout=by_default, rewind=rewind)
        try:
            return Exchange(self._upstreams.route(call, path) if self._upstreams else call, self._options)
        except APIError as error:
            raise typed(error) from None


def _is_id(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(STREAM_ID, value.strip()) is not None


def _path_of(stream_id: str) -> str:
    if not _is_id(stream_id):
        message = f"{one_line(repr(stream_id), 80)} is not a stream's id; only a gateway's resumable stream has one"
        raise NotAStreamId.new(404, message)
    return f"{STREAMS_PATH}/{stream_id.strip()}"
