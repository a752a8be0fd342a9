"""What the sync and the async client share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack
from weakref import WeakSet

import httpx2

from tailrace.client.address import key_headers, read_base_url
from tailrace.client.endpoint import Endpoint, Timeout
from tailrace.client.options import ClientOptions, Options, UpstreamOptions, attribute, read_flag
from tailrace.config.values import BaseURL

if TYPE_CHECKING:
    from tailrace.client.calls.upstreams import ClientUpstreams
    from tailrace.credentials.access import Access

_HTTP = TypeVar("_HTTP", httpx2.Client, httpx2.AsyncClient)
_Stream = TypeVar("_Stream")
_ABOUT_UPSTREAMS = UpstreamOptions.__optional_keys__ | {"upstreams"}


class BaseClient(ABC, Generic[_HTTP, _Stream]):
    def __init__(
        self,
        *,
        api_key: str | None = None,
        auth_token: str | None = None,
        base_url: str | httpx2.URL | None = None,
        timeout: Timeout = None,
        default_headers: Mapping[str, str] | None = None,
        http_client: _HTTP | None = None,
        **options: Unpack[ClientOptions],
    ) -> None:
        given: dict[str, Any] = dict(options)
        where = {name: given.pop(name) for name in options if name in _ABOUT_UPSTREAMS}
        rewind = read_flag("rewind", given.pop("rewind", None))
        end_user, tags = given.pop("end_user", None), given.pop("tags", None)
        checked = Options(**given)
        upstreams = _upstreams(where, api_key, auth_token, base_url)
        if upstreams:
            self.base_url = BaseURL(next(iter(upstreams.access.values())).upstream.base_url)
            headers = httpx2.Headers(default_headers)
        else:
            self.base_url = read_base_url(base_url, "base_url")
            headers = httpx2.Headers(key_headers(api_key, auth_token))
            headers.update(default_headers)
            if http_client is None and not ("x-api-key" in headers or "authorization" in headers):
                raise ValueError("there is no API key; pass api_key, or set ANTHROPIC_API_KEY")
        if upstreams and http_client is not None and upstreams.name_their_own_way:
            raise ValueError("proxy and ca_file cannot go with http_client; give that client its own proxy and verify")
        attribute(headers, end_user, tags)
        self._owns_http = http_client is None
        self._http: _HTTP = self._http_client(http_client, upstreams.access if upstreams else {})
        self._endpoint = Endpoint(self._http, self.base_url, headers, timeout, checked, upstreams, rewind=bool(rewind))
        self._streams: WeakSet[_Stream] = WeakSet()
        self._streams_lock = threading.Lock()

    @property
    def messages(self) -> Self:
        """The client itself, so that `client.messages.stream(...)` works as in the official SDK."""
        return self

    def _remembered(self, stream: _Stream) -> _Stream:
        """Keep a stream for `close`. If only the pool were closed, the stream's reader would wait or try again."""
        with self._streams_lock:
            self._streams.add(stream)
        return stream

    def _live_streams(self) -> list[_Stream]:
        with self._streams_lock:
            return list(self._streams)

    @abstractmethod
    def _http_client(self, given: _HTTP | None, upstreams: "Mapping[str, Access]") -> _HTTP: ...


def _upstreams(
    where: dict[str, Any], api_key: str | None, auth_token: str | None, base_url: object
) -> "ClientUpstreams | None":
    """Return None for a plain client of the Claude API or of a gateway."""
    where = {name: value for name, value in where.items() if value is not None}
    if where and not {"platform", "upstreams"} & where.keys():
        raise TypeError(f"{min(where)} is a setting of an upstream, and needs platform beside it")
    if where.keys() <= {"platform"} and str(where.get("platform", "anthropic")).strip().lower() == "anthropic":
        return None
    # Imported here, so that a plain client starts sooner.
    from tailrace.client.calls.upstreams import ClientUpstreams

    if auth_token is not None:
        raise ValueError("auth_token is for a plain client; give a platform's token as api_key, or as credentials")
    own = {name: value for name, value in (("api_key", api_key), ("base_url", base_url)) if value is not None}
    if "upstreams" not in where:
        return ClientUpstreams({"": where | own})
    upstreams = where.pop("upstreams")
    if where or own:
        raise ValueError(f"{min(where | own)} belongs inside an entry of upstreams")
    if not (isinstance(upstreams, Sequence) and upstreams and all(isinstance(one, Mapping) for one in upstreams)):
        raise ValueError("upstreams must be a list of dicts, with one at least")
    return ClientUpstreams({f"upstreams[{number}].": entry for number, entry in enumerate(upstreams)})
