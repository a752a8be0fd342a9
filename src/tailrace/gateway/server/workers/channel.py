"""Calls between the supervisor and one worker, in both directions.

They are pickled. That is safe because only these two processes hold the pair of sockets.
"""

import asyncio
import itertools
import pickle
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tailrace.problems import Problem

_LENGTH_BYTES = 4

Handlers = Mapping[str, Callable[..., Awaitable[object]]]


class ChannelClosed(Problem):
    def __init__(self) -> None:
        super().__init__("the other process has stopped")


class _Call(NamedTuple):
    id: int
    name: str
    arguments: tuple[object, ...]


class _Answer(NamedTuple):
    id: int
    value: object
    failure: str | None = None


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handlers: Handlers) -> None:
        self._writer, self._handlers, self._ids = writer, handlers, itertools.count()
        self._waiting: dict[int, asyncio.Future[_Answer | None]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.heard = True
        """Each message sets this, even an answer that has come too late."""
        self.closed = asyncio.create_task(self._receive(reader))
        """It is done once either end has closed the channel, or has died."""

    async def call(self, name: str, *arguments: object) -> Any:
        """Return what the other end's handler returns. Raise a Problem if it fails, or if the channel closes."""
        if self.closed.done():
            raise ChannelClosed
        self._waiting[call_id := next(self._ids)] = answered = asyncio.Future[_Answer | None]()
        try:
            self._send(_Call(call_id, name, arguments))
            answer = await answered
        finally:
            del self._waiting[call_id]
        if answer is None:
            raise ChannelClosed
        if answer.failure:
            raise Problem(answer.failure)
        return answer.value

    def close(self) -> None:
        self._writer.close()

    def _send(self, message: _Call | _Answer) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def _receive(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
                message, self.heard = pickle.loads(await reader.readexactly(length)), True
                if isinstance(message, _Call):
                    self._answering.add(task := asyncio.create_task(self._answer(message)))
                    task.add_done_callback(self._answering.discard)
                else:
                    self._complete(message.id, message)
        self.close()
        for call_id in self._waiting:
            self._complete(call_id, None)

    def _complete(self, call_id: int, answer: _Answer | None) -> None:
        if (answered := self._waiting.get(call_id)) and not answered.done():
            answered.set_result(answer)

    async def _answer(self, call: _Call) -> None:
        try:
            self._send(_Answer(call.id, await self._handlers[call.name](*call.arguments)))
        except Exception as error:
            # Another error's message could quote a secret.
            failure = str(error) if isinstance(error, Problem) else f"an unexpected {type(error).__name__}"
            self._send(_Answer(call.id, None, failure))
