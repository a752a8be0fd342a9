"""One answer, read as it arrives."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Self, TypeVar

import httpx2

from tailrace.client.calls.sync_driver import SyncDriver, run
from tailrace.client.records.bill import Bill
from tailrace.client.records.record import GatewayRecord
from tailrace.client.records.record_lookup import RecordLookup
from tailrace.client.streams.base_stream import BaseStream, refuse_text_stream_with
from tailrace.protocol.message.events import Event
from tailrace.protocol.message.message import Message
from tailrace.protocol.stream.preview import InputPreview

_T = TypeVar("_T")


class MessageStream(BaseStream):
    """One streamed answer. Iterate over it for the events, or use `text_stream` or `get_final_message()`.

    Each way of reading goes on from where the last one stopped, and raises a StreamError unless the message ends whole.
    """

    def __init__(self, driver: SyncDriver) -> None:
        super().__init__(driver.exchange, Bill(driver.exchange, partial(run, driver.http)))
        self._driver = driver

    def __enter__(self) -> Self:
        self._driver.open()
        if self.exchange.failure:
            self.until_done()
        while self._is_behind:
            self._queue(self._driver.read())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        return self._next_picked(_itself)

    @property
    def text_stream(self) -> Iterator[str]:
        """The answer's text as it arrives, in whole characters. Raises RuntimeError if `rewind` is on."""
        refuse_text_stream_with(self.exchange.call.rewind)
        return iter(self._next_text, None)

    @property
    def input_previews(self) -> Iterator[InputPreview]:
        """A preview of a tool call's input after each of its deltas."""
        return iter(partial(self._next_picked, self._preview_after), None)

    def until_done(self) -> None:
        add_fragment = None
        try:
            self._fold_unread()
            while raw_events := self._driver.read(add_fragment):
                add_fragment = self._fold(raw_events)
        except BaseException as interruption:
            self._abort(interruption)
            raise
        self._raise_unless_whole()

    def get_final_message(self) -> Message:
        """Read to the end, and return the whole message."""
        self.until_done()
        return self.current_message_snapshot

    def get_final_text(self) -> str:
        return self.get_final_message().text

    def get_record(self) -> GatewayRecord | None:
        """Fetch the gateway's record of this call as it stands now. Returns None if no gateway has answered."""
        records = fetch_records(self._driver.http, self.bill.lookups())
        return records[-1] if records else None

    def close(self) -> None:
        """Close the connection. Every later read of an unfinished message raises IncompleteStream."""
        self._driver.close()

    def _next_text(self) -> str:
        if fragments := self._open_text:
            try:
                if isinstance(read := self._driver.read(str), str):
                    fragments.append(read)
                    return read
                self._queue(read)
            except BaseException as interruption:
                self._abort(interruption)
                raise
        text = self._next_picked(self._text_of)
        self._note_text_read()
        return text

    def _next_picked(self, pick: Callable[[Event], _T | None]) -> _T:
        unread = self._unread
        try:
            while unread or not self.exchange.over:
                if not unread:
                    self._queue(self._driver.read())
                    continue
                self._builder.add(event := unread.popleft())
                self._last_read = event
                if picked := pick(event):
                    return picked
        except BaseException as interruption:
            self._abort(interruption)
            raise
        self._raise_unless_whole()
        raise StopIteration

    def _abort(self, interruption: BaseException) -> None:
        # An interrupt may have lost an event on its way, so reading on could give a message with a hole in it.
        self._unread.clear()
        self._driver.close(interruption)


def fetch_records(http: httpx2.Client, lookups: Iterable[RecordLookup]) -> list[GatewayRecord]:
    return [one.settled_record or one.keep(run(http, one.exchange())) for one in lookups]


def _itself(event: Event) -> Event:
    return event
