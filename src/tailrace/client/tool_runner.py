"""The blocking driver of the tool loop."""

import inspect
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import cache
from typing import Any, Self

from tailrace.client import tool_results
from tailrace.client.stream import MessageStream
from tailrace.client.tool_loop import ToolLike, ToolLoop
from tailrace.protocol.blocks import ToolUseBlock
from tailrace.protocol.message import Message


class ToolRunner(ToolLoop):
    """Yields one stream for each request. A turn's calls run, in order, when the next stream is asked for."""

    def __init__(
        self, stream: Callable[..., MessageStream], tools: Iterable[ToolLike], limit: int, fields: dict[str, Any]
    ) -> None:
        super().__init__(tools, limit, fields)
        self._new_stream = stream
        self._turns = self._run()

    def __iter__(self) -> Iterator[MessageStream]:
        return self._turns

    @property
    def text_stream(self) -> Iterator[str]:
        for stream in self:
            yield from stream.text_stream

    def until_done(self) -> Message:
        """Run the rest of the loop, and return its last message."""
        for _ in self:
            pass
        return self._final_message()

    def close(self) -> None:
        """A tool or another thread may call it too. No further call or request then begins."""
        self._closed = True
        if not self._turns.gi_running:  # type: ignore[attr-defined]
            self._turns.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> Generator[MessageStream]:
        with ExitStack() as stack:
            waiter = cache(lambda: _waiter(stack))
            while self._final is None and not self._closed:
                self._begin_turn(stream := self._new_stream(**self._next_request()))
                with stream:
                    yield stream
                    message = stream.get_final_message()
                with self._answering(message) as (calls, results):
                    for call in calls:
                        results.append(self._answer(call, waiter))

    def _answer(self, call: ToolUseBlock, waiter: Callable[[], Callable[[Awaitable[Any]], Any]]) -> tool_results.Result:
        if not callable(work := self._prepare(call)):
            return work
        try:
            value = work()
            return tool_results.returned(call, waiter()(value) if inspect.isawaitable(value) else value)
        except Exception as error:
            return tool_results.raised(call, error)


def _waiter(stack: ExitStack) -> Callable[[Awaitable[Any]], Any]:
    """One event loop for all the calls, in a thread of its own, since this one may have a loop already."""
    from anyio.from_thread import start_blocking_portal

    portal = stack.enter_context(start_blocking_portal())
    return lambda awaitable: portal.call(lambda: awaitable)
