"""The async client."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import httpx2

from tailrace.client.base_client import BaseClient
from tailrace.client.calls.async_driver import AsyncDriver, run
from tailrace.client.calls.exchange import Exchange
from tailrace.client.connections import LIMITS, new_async_client
from tailrace.client.endpoint import ActingFor, BrowserToken, StreamEnding
from tailrace.client.records.record import GatewayRecord
from tailrace.client.streams.async_stream import AsyncMessageStream
from tailrace.client.tools.async_runner import AsyncToolRunner
from tailrace.client.tools.loop import DEFAULT_MAX_ITERATIONS, ToolLike
from tailrace.client.upstream_transports import AsyncUpstreamTransport
from tailrace.config.proxies import proxy_for
from tailrace.protocol.message.message import Message, MessageTokensCount
from tailrace.protocol.wire.structs import Wire

if TYPE_CHECKING:
    from tailrace.credentials.access import Access

_W = TypeVar("_W", bound=Wire)


class AsyncClient(BaseClient[httpx2.AsyncClient, AsyncMessageStream]):
    """The async form of `Client`, with the same options and methods. Tasks may share a client."""

    def stream(self, *, model: str, max_tokens: int, messages: Iterable[Any], **fields: Any) -> AsyncMessageStream:
        """Stream an answer. Use the result in an `async with` block, which sends the request and closes it."""
        exchange = self._endpoint.stream(dict(model=model, max_tokens=max_tokens, messages=messages, **fields))
        return self._stream_of(exchange)

    async def create(self, *, model: str, max_tokens: int, messages: Iterable[Any], **fields: Any) -> Message:
        """Return one whole message, from a call that is not streamed."""
        exchange = self._endpoint.create(dict(model=model, max_tokens=max_tokens, messages=messages, **fields))
        return await self._answer(exchange, Message)

    async def count_tokens(self, *, model: str, messages: Iterable[Any], **fields: Any) -> MessageTokensCount:
        """Count the input tokens of a request without running it."""
        exchange = self._endpoint.count_tokens(dict(model=model, messages=messages, **fields))
        return await self._answer(exchange, MessageTokensCount)

    def attach(
        self, stream_id: str, *, after: int | str | None = None, end_user: ActingFor = ..., rewind: bool | None = None
    ) -> AsyncMessageStream:
        """Read a gateway's resumable stream from its start, or after the event whose id is `after`.

        Either way, the final message is the whole one. With `end_user`, the stream must be that user's. A stream that
        was started with `rewind` needs it here too.
        """
        return self._stream_of(self._endpoint.attach(stream_id, after, end_user, rewind))

    async def cancel(self, stream_id: str, *, end_user: ActingFor = ...) -> StreamEnding:
        """Stop a gateway's resumable stream for all its readers. With `end_user`, it must be that user's."""
        return await self._answer(self._endpoint.cancel(stream_id, end_user), StreamEnding)

    async def get_record(self, request_id: str) -> GatewayRecord:
        """Fetch a gateway's record of one of this seat's requests."""
        return await self._answer(self._endpoint.get_record(request_id), GatewayRecord)

    async def get_usage(self, **query: Any) -> dict[str, Any]:
        """Fetch a gateway's report on this seat's usage. The keywords are its query, such as `by` and `end_user`."""
        return (await self._answer(self._endpoint.get_usage(query), Wire)).to_dict()

    async def create_token(self, *, scope: str | Iterable[str], **terms: Any) -> BrowserToken:
        """Ask a gateway for a short-lived token that a browser can use in place of the key."""
        return await self._answer(self._endpoint.create_token(dict(scope=scope, **terms)), BrowserToken)

    def tool_runner(
        self,
        *,
        model: str,
        max_tokens: int,
        messages: Iterable[Any],
        tools: Iterable[ToolLike],
        max_iterations: int = DEFAULT_MAX_ITERATIONS,
        **fields: Any,
    ) -> AsyncToolRunner:
        """Return a loop that streams answers and runs their tool calls, until the model has finished."""
        rewind = self._endpoint.rewinds(fields.get("rewind"), fields.get("extra_headers"))
        fields.update(model=model, max_tokens=max_tokens, messages=messages, rewind=rewind)
        return AsyncToolRunner(self._http, self.stream, tools, max_iterations, fields)

    async def close(self) -> None:
        """Close the streams and connections. An `http_client` that you passed in stays open, with its streams."""
        if self._owns_http:
            for stream in self._live_streams():
                await stream.close()
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _stream_of(self, exchange: Exchange) -> AsyncMessageStream:
        return self._remembered(AsyncMessageStream(AsyncDriver(self._http, exchange)))

    async def _answer(self, exchange: Exchange, kind: type[_W]) -> _W:
        return (await run(self._http, exchange)).answer(kind)

    def _http_client(self, given: httpx2.AsyncClient | None, upstreams: "Mapping[str, Access]") -> httpx2.AsyncClient:
        if not isinstance(given, httpx2.AsyncClient | None):
            raise TypeError("http_client must be an httpx2.AsyncClient")
        if upstreams:
            return given or new_async_client(transport=AsyncUpstreamTransport(upstreams))
        return given or new_async_client(
            transport=httpx2.AsyncHTTPTransport(limits=LIMITS, proxy=proxy_for(self.base_url))
        )
