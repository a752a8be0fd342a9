"""The blocking client."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import httpx2

from tailrace.client.base_client import BaseClient
from tailrace.client.calls.exchange import Exchange
from tailrace.client.calls.sync_driver import SyncDriver, run
from tailrace.client.connections import LIMITS, new_client
from tailrace.client.endpoint import ActingFor, BrowserToken, StreamEnding
from tailrace.client.records.record import GatewayRecord
from tailrace.client.streams.sync_stream import MessageStream
from tailrace.client.tools.loop import DEFAULT_MAX_ITERATIONS, ToolLike
from tailrace.client.tools.sync_runner import ToolRunner
from tailrace.client.upstream_transports import UpstreamTransport
from tailrace.config.proxies import proxy_for
from tailrace.protocol.message.message import Message, MessageTokensCount
from tailrace.protocol.wire.structs import Wire

if TYPE_CHECKING:
    from tailrace.credentials.access import Access

_W = TypeVar("_W", bound=Wire)


class Client(BaseClient[httpx2.Client, MessageStream]):
    """A client of the Messages API that recovers a broken answer where that is safe, and never returns a cut one.

    A call takes any field of the API as a keyword. It also takes `betas`, `recovery`, `resumable`, `rewind`,
    `end_user`, `tags`, `timeout`, `extra_headers`, `extra_query` and `extra_body`. Threads may share a client.
    """

    def stream(self, *, model: str, max_tokens: int, messages: Iterable[Any], **fields: Any) -> MessageStream:
        """Stream an answer. Use the result in a `with` block, which sends the request and closes it."""
        exchange = self._endpoint.stream(dict(model=model, max_tokens=max_tokens, messages=messages, **fields))
        return self._stream_of(exchange)

    def create(self, *, model: str, max_tokens: int, messages: Iterable[Any], **fields: Any) -> Message:
        """Return one whole message, from a call that is not streamed."""
        exchange = self._endpoint.create(dict(model=model, max_tokens=max_tokens, messages=messages, **fields))
        return self._answer(exchange, Message)

    def count_tokens(self, *, model: str, messages: Iterable[Any], **fields: Any) -> MessageTokensCount:
        """Count the input tokens of a request without running it."""
        exchange = self._endpoint.count_tokens(dict(model=model, messages=messages, **fields))
        return self._answer(exchange, MessageTokensCount)

    def attach(
        self, stream_id: str, *, after: int | str | None = None, end_user: ActingFor = ..., rewind: bool | None = None
    ) -> MessageStream:
        """Read a gateway's resumable stream from its start, or after the event whose id is `after`.

        Either way, the final message is the whole one. With `end_user`, the stream must be that user's. A stream that
        was started with `rewind` needs it here too.
        """
        return self._stream_of(self._endpoint.attach(stream_id, after, end_user, rewind))

    def cancel(self, stream_id: str, *, end_user: ActingFor = ...) -> StreamEnding:
        """Stop a gateway's resumable stream for all its readers. With `end_user`, it must be that user's."""
        return self._answer(self._endpoint.cancel(stream_id, end_user), StreamEnding)

    def get_record(self, request_id: str) -> GatewayRecord:
        """Fetch a gateway's record of one of this seat's requests."""
        return self._answer(self._endpoint.get_record(request_id), GatewayRecord)

    def get_usage(self, **query: Any) -> dict[str, Any]:
        """Fetch a gateway's report on this seat's usage. The keywords are its query, such as `by` and `end_user`."""
        return (self._answer(self._endpoint.get_usage(query), Wire)).to_dict()

    def create_token(self, *, scope: str | Iterable[str], **terms: Any) -> BrowserToken:
        """Ask a gateway for a short-lived token that a browser can use in place of the key."""
        return self._answer(self._endpoint.create_token(dict(scope=scope, **terms)), BrowserToken)

    def tool_runner(
        self,
        *,
        model: str,
        max_tokens: int,
        messages: Iterable[Any],
        tools: Iterable[ToolLike],
        max_iterations: int = DEFAULT_MAX_ITERATIONS,
        **fields: Any,
    ) -> ToolRunner:
        """Return a loop that streams answers and runs their tool calls, until the model has finished."""
        rewind = self._endpoint.rewinds(fields.get("rewind"), fields.get("extra_headers"))
        fields.update(model=model, max_tokens=max_tokens, messages=messages, rewind=rewind)
        return ToolRunner(self._http, self.stream, tools, max_iterations, fields)

    def close(self) -> None:
        """Close the streams and connections. An `http_client` that you passed in stays open, with its streams."""
        if self._owns_http:
            for stream in self._live_streams():
                stream.close()
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stream_of(self, exchange: Exchange) -> MessageStream:
        return self._remembered(MessageStream(SyncDriver(self._http, exchange)))

    def _answer(self, exchange: Exchange, kind: type[_W]) -> _W:
        return run(self._http, exchange).answer(kind)

    def _http_client(self, given: httpx2.Client | None, upstreams: "Mapping[str, Access]") -> httpx2.Client:
        if not isinstance(given, httpx2.Client | None):
            raise TypeError("http_client must be an httpx2.Client")
        if upstreams:
            return given or new_client(transport=UpstreamTransport(upstreams))
        return given or new_client(transport=httpx2.HTTPTransport(limits=LIMITS, proxy=proxy_for(self.base_url)))
