"""What the sync and the async client share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, Self, TypeVar, Unpack

import httpx2

from tailrace.client.endpoint import Endpoint, Timeout, credentials, read_base_url
from tailrace.client.exchange import Exchange
from tailrace.client.options import Options, RecoveryOptions
from tailrace.protocol.errors import ProtocolError
from tailrace.protocol.wire import Wire

_HTTP = TypeVar("_HTTP", httpx2.Client, httpx2.AsyncClient)
_W = TypeVar("_W", bound=Wire)


class BaseClient(ABC, Generic[_HTTP]):
    def __init__(
        self,
        *,
        api_key: str | None = None,
        auth_token: str | None = None,
        base_url: str | httpx2.URL | None = None,
        timeout: Timeout = None,
        default_headers: Mapping[str, str] | None = None,
        http_client: _HTTP | None = None,
        **options: Unpack[RecoveryOptions],
    ) -> None:
        checked = Options(**options)
        self.base_url = read_base_url(base_url, "base_url")
        headers = httpx2.Headers(credentials(api_key, auth_token))
        headers.update(default_headers)
        if http_client is None and not ("x-api-key" in headers or "authorization" in headers):
            raise ValueError("there is no API key; pass api_key, or set ANTHROPIC_API_KEY")
        self._owns_http = http_client is None
        self._http: _HTTP = self._http_client(http_client)
        self._endpoint = Endpoint(self._http, self.base_url, headers, timeout, checked)

    @property
    def messages(self) -> Self:
        """The client itself, so that `client.messages.stream(...)` works as in the official SDK."""
        return self

    @abstractmethod
    def _http_client(self, given: _HTTP | None) -> _HTTP: ...


def answer_of(exchange: Exchange, kind: type[_W]) -> _W:
    """For a call that was not streamed, and is over."""
    if failure := exchange.error():
        raise failure
    try:
        return kind.from_dict(exchange.fields)
    except ValueError as error:
        raise ProtocolError(f"the answer is malformed: {error}") from error
