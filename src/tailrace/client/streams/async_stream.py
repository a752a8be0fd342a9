"""One answer, read as it arrives, without blocking."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Self, TypeVar

import httpx2

from tailrace.client.calls.async_driver import AsyncDriver, run
from tailrace.client.records.bill import Bill
from tailrace.client.records.record import GatewayRecord
from tailrace.client.records.record_lookup import RecordLookup
from tailrace.client.streams.base_stream import BaseStream, refuse_text_stream_with
from tailrace.protocol.message.events import Event, bytes_of
from tailrace.protocol.message.message import Message
from tailrace.protocol.stream.preview import InputPreview

_T = TypeVar("_T")


class AsyncCalls(AsyncIterator[_T]):
    """An iterator that calls a function for each item. A generator would look finished after a cancelled wait."""

    def __init__(self, next_item: Callable[[], Awaitable[_T]]) -> None:
        self._next_item = next_item

    def __anext__(self) -> Awaitable[_T]:
        return self._next_item()

    async def aclose(self) -> None:
        """This exists for `contextlib.aclosing`. The stream itself closes the connection."""


class AsyncMessageStream(BaseStream):
    """The async form of `MessageStream`. Cancelling a read closes the stream."""

    def __init__(self, driver: AsyncDriver) -> None:
        super().__init__(driver.exchange, Bill(driver.exchange, None))
        self._driver = driver

    async def __aenter__(self) -> Self:
        await self._open()
        while self._is_behind:
            self._queue(await self._driver.read())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            if self.exchange.over:
                self._raise_unless_whole()
                raise StopAsyncIteration
            self._queue(await self._driver.read())
        self._builder.add(event := self._unread.popleft())
        self._last_read = event
        return event

    @property
    def text_stream(self) -> AsyncIterator[str]:
        """The answer's text as it arrives, in whole characters. Raises RuntimeError if `rewind` is on."""
        refuse_text_stream_with(self.exchange.call.rewind)
        return AsyncCalls(self._next_text)

    @property
    def input_previews(self) -> AsyncIterator[InputPreview]:
        """A preview of a tool call's input after each of its deltas."""
        return AsyncCalls(partial(self._next_picked, self._preview_after))

    async def frames(self) -> AsyncGenerator[bytes]:
        """Open the stream, and yield its events as they were sent, with their ids and the pings, for a relay.

        The first chunk may be empty. It comes as soon as the stream is open and has reached the reader's position.
        """
        await self._open()
        raw_events = []
        while self._is_behind:
            self._fold(raw_events := self._after_position(await self._driver.read()))
        yield bytes_of(raw_events)
        while raw_events := await self._driver.read():
            self._fold(raw_events)
            yield bytes_of(raw_events)
        self._raise_unless_whole()

    async def until_done(self) -> None:
        self._fold_unread()
        add_fragment = None
        while raw_events := await self._driver.read(add_fragment):
            add_fragment = self._fold(raw_events)
        self._raise_unless_whole()

    async def get_final_message(self) -> Message:
        """Read to the end, and return the whole message."""
        await self.until_done()
        return self.current_message_snapshot

    async def get_final_text(self) -> str:
        return (await self.get_final_message()).text

    async def get_record(self) -> GatewayRecord | None:
        """Fetch the gateway's record of this call, or None without a gateway. `cost()` and `usage` then use it."""
        records = await fetch_records(self._driver.http, self.bill.lookups())
        return records[-1] if records else None

    async def close(self) -> None:
        """Close the connection. Every later read of an unfinished message raises IncompleteStream."""
        await self._driver.close()

    async def _open(self) -> None:
        await self._driver.open()
        if self.exchange.failure:
            await self.until_done()

    async def _next_text(self) -> str:
        if fragments := self._open_text:
            if isinstance(read := await self._driver.read(str), str):
                fragments.append(read)
                return read
            self._queue(read)
        text = await self._next_picked(self._text_of)
        self._note_text_read()
        return text

    async def _next_picked(self, pick: Callable[[Event], _T | None]) -> _T:
        while not (picked := pick(await self.__anext__())):
            pass
        return picked


async def fetch_records(http: httpx2.AsyncClient, lookups: Iterable[RecordLookup]) -> list[GatewayRecord]:
    return [one.settled_record or one.keep(await run(http, one.exchange())) for one in lookups]
