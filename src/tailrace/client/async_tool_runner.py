"""The async driver of the tool loop."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from typing import Any, Self

from anyio import to_thread
from anyio.lowlevel import checkpoint_if_cancelled

from tailrace.client import tool_results
from tailrace.client.async_stream import AsyncMessageStream
from tailrace.client.tool_loop import ToolLike, ToolLoop
from tailrace.protocol.blocks import ToolUseBlock
from tailrace.protocol.message import Message


class AsyncToolRunner(ToolLoop):
    """As `ToolRunner`. A function that is not async runs in a worker thread."""

    def __init__(
        self, stream: Callable[..., AsyncMessageStream], tools: Iterable[ToolLike], limit: int, fields: dict[str, Any]
    ) -> None:
        super().__init__(tools, limit, fields)
        self._new_stream = stream
        self._stream: AsyncMessageStream | None = None
        self._turns = self._run()

    def __aiter__(self) -> AsyncIterator[AsyncMessageStream]:
        return self._turns

    @property
    async def text_stream(self) -> AsyncIterator[str]:
        async for stream in self:
            async for text in stream.text_stream:
                yield text

    async def until_done(self) -> Message:
        async for _ in self:
            pass
        return self._final_message()

    async def close(self) -> None:
        self._closed = True
        if not self._turns.ag_running:  # type: ignore[attr-defined]
            await self._turns.aclose()
        elif self._stream:
            await self._stream.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self) -> AsyncGenerator[AsyncMessageStream]:
        while self._final is None and not self._closed:
            self._stream = stream = self._new_stream(**self._next_request())
            self._begin_turn(stream)
            async with stream:
                yield stream
                message = await stream.get_final_message()
            with self._answering(message) as (calls, results):
                for call in calls:
                    # A worker thread hides a cancellation until it has finished.
                    await checkpoint_if_cancelled()
                    results.append(await self._answer(call))

    async def _answer(self, call: ToolUseBlock) -> tool_results.Result:
        if not callable(work := self._prepare(call)):
            return work
        try:
            value = work() if inspect.iscoroutinefunction(work) else await to_thread.run_sync(work)
            return tool_results.returned(call, await value if inspect.isawaitable(value) else value)
        except Exception as error:
            return tool_results.raised(call, error)
