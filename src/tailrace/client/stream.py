"""One answer, read as it arrives."""

from collections.abc import Iterator
from typing import Self

from tailrace.client.base_stream import BaseStream
from tailrace.client.line import Line
from tailrace.protocol.events import Event
from tailrace.protocol.message import Message
from tailrace.protocol.preview import InputPreview


class MessageStream(BaseStream):
    """Each way of reading goes on from where the last one stopped, and raises unless the message ends whole."""

    def __init__(self, line: Line) -> None:
        super().__init__(line.exchange)
        self._line = line

    def __enter__(self) -> Self:
        self._line.open()
        if self._exchange.failure:
            self.until_done()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        try:
            while not (self._unread or self._exchange.over):
                self._queue(self._line.read())
            if self._unread:
                self._builder.add(event := self._unread.popleft())
                return event
        except BaseException:
            self._break_off()
            raise
        self._raise_unless_whole()
        raise StopIteration

    @property
    def text_stream(self) -> Iterator[str]:
        return filter(None, map(self._text_of, self))

    @property
    def input_previews(self) -> Iterator[InputPreview]:
        """One after each delta of a tool's input."""
        return filter(None, map(self._preview_after, self))

    def until_done(self) -> None:
        read, add = self._line.read, self._builder.add
        try:
            self._fold_unread()
            while pieces := read():
                for event, _ in pieces:
                    add(event)
        except BaseException:
            self._break_off()
            raise
        self._raise_unless_whole()

    def get_final_message(self) -> Message:
        self.until_done()
        return self.current_message_snapshot

    def get_final_text(self) -> str:
        return self.get_final_message().text

    def close(self) -> None:
        self._line.close()

    def _break_off(self) -> None:
        # An interrupt may have lost an event on its way, so reading on could give a message with a hole in it.
        self._unread.clear()
        self.close()
