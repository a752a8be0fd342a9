"""Responses for a Starlette or FastAPI backend that stands between its pages and Claude.

Nothing else in Tailrace imports this module, so only its users need Starlette.
"""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing

import anyio
from anyio.abc import TaskGroup
from starlette.background import BackgroundTask
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tailrace.client.streams.async_stream import AsyncMessageStream
from tailrace.client.streams.forwarding import Forwarding, public_error
from tailrace.gateway.api.static import client_script
from tailrace.protocol.errors import StreamError
from tailrace.protocol.message.events import PING

__all__ = ["SSEResponse", "error_response", "script_response"]

_NO_STORE = {"Cache-Control": "no-store"}


def error_response(request: Request, error: Exception) -> Response:
    """Answer a StreamError as the application's users may see it. It can be an exception handler."""
    if not isinstance(error, StreamError):
        raise error
    shown, headers = public_error(error)
    return Response(shown.body, shown.status, headers | _NO_STORE, "application/json")


def script_response(request: Request) -> Response:
    """Serve the JavaScript client. It can be a route's endpoint."""
    return Response(client_script(), headers={"Cache-Control": "max-age=300"}, media_type="text/javascript")


class SSEResponse(Response):
    """Opens a stream of an `AsyncClient`, sends its events from the request's position on, and closes it.

    `on_start` is awaited with a resumable stream's id before anything is sent.
    """

    def __init__(
        self,
        stream: AsyncMessageStream,
        *,
        headers: Mapping[str, str] | None = None,
        background: BackgroundTask | None = None,
        on_start: Callable[[str], Awaitable[object]] | None = None,
        ping_interval: float = 15,
    ) -> None:
        if not isinstance(stream, AsyncMessageStream):
            raise TypeError("SSEResponse takes what stream() or attach() of a tailrace.AsyncClient returns")
        if stream.exchange.attempts or stream.exchange.over:
            raise ValueError("SSEResponse opens and closes the stream itself, so give it one outside any `async with`")
        if not 0 < ping_interval < math.inf:
            raise ValueError(f"ping_interval is {ping_interval!r}; expected seconds, more than 0")
        self._stream, self._on_start, self._ping_interval = stream, on_start, ping_interval
        self.status_code, self.background = 200, background
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_cancel_on_disconnect, receive, tasks.cancel_scope)
                await self._respond(Request(scope), _Writer(send, self.raw_headers, tasks))
                tasks.cancel_scope.cancel()
        finally:
            await self._stream.close()
        if self.background:
            await self.background()

    async def _respond(self, request: Request, writer: "_Writer") -> None:
        stream = self._stream
        try:
            forwarding = Forwarding(stream, request.headers, request.query_params)
            async with aclosing(stream.frames()) as frames:
                first = await anext(frames)
                forwarding.check_opened()
                await self._report_start()
                if forwarding.reader_has_the_end:
                    await writer.send_whole(Response(status_code=204, headers=_NO_STORE))
                    return
                writer.prepare(forwarding.headers, forwarding.opening(request.method), self._ping_interval)
                # A resumable stream's id goes out at once. Any other stream waits, so that an early error has a status.
                if stream.stream_id:
                    await writer.write(first)
                while request.method != "HEAD" and (chunk := await anext(frames, None)) is not None:
                    await writer.write(chunk)
            await writer.end(b"")
        except StreamError as error:
            if writer.has_begun:
                await writer.end(forwarding.error_event(error))
            else:
                await writer.send_whole(error_response(request, error))

    async def _report_start(self) -> None:
        if self._on_start and self._stream.stream_id:
            # The answer is being paid for, so its id must be kept even if the browser has left.
            with anyio.CancelScope(shield=True):
                await self._on_start(self._stream.stream_id)


class _Writer:
    """Sends the headers with the first bytes, and a ping whenever the stream has been silent for too long."""

    def __init__(self, send: Send, own_headers: list[tuple[bytes, bytes]], tasks: TaskGroup) -> None:
        self._send, self._own_headers, self._tasks = send, own_headers, tasks
        self._lock, self._written_at = anyio.Lock(fast_acquire=True), anyio.current_time()
        self.has_begun = self._has_ended = False

    def prepare(self, headers: Mapping[str, str], opening: bytes, ping_interval: float) -> None:
        self._status, self._headers, self._opening = 200, headers, opening
        self._tasks.start_soon(self._keep_pinging, ping_interval)

    async def send_whole(self, response: Response) -> None:
        self._status, self._headers, self._opening = response.status_code, response.headers, b""
        await self.end(bytes(response.body))

    async def end(self, chunk: bytes) -> None:
        await self.write(chunk, more=False)

    async def write(self, chunk: bytes, *, more: bool = True) -> None:
        async with self._lock:
            if self._has_ended:
                return
            self._has_ended = not more
            try:
                if not self.has_begun:
                    self.has_begun, chunk = True, self._opening + chunk
                    await self._send({"type": "http.response.start", "status": self._status, "headers": self._merged()})
                await self._send({"type": "http.response.body", "body": chunk, "more_body": more})
            except OSError:
                # Some servers report in this way that the browser has left.
                self._has_ended = True
                self._tasks.cancel_scope.cancel()
            self._written_at = anyio.current_time()

    def _merged(self) -> list[tuple[bytes, bytes]]:
        own = {name for name, _ in self._own_headers}
        return [header for header in Headers(self._headers).raw if header[0] not in own] + self._own_headers

    async def _keep_pinging(self, interval: float) -> None:
        while not self._has_ended:
            written_at = self._written_at
            await anyio.sleep_until(written_at + interval)
            if self._written_at == written_at:
                await self.write(PING)


async def _cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
