"""Verifying that a reply to a user turn closes the code block in which the answer was cut."""

from collections.abc import Iterator

from tailrace.protocol.message.events import ContentBlockStart, ContentBlockStop, Event, MessageDelta
from tailrace.recovery.continuation.repeat import text_in
from tailrace.recovery.fault import CannotSplice


class FenceCheck:
    """A reply that ends the turn without closing the code block has left the rest out."""

    def __init__(self) -> None:
        self._is_open, self._has_text = True, False
        self._held_stop: list[Event] = []
        """Only the stop reason shows whether the block may close, and it comes after the block's stop."""

    def add(self, event: Event) -> Iterator[Event]:
        if self._is_open and self._has_text and type(event) is ContentBlockStop:
            self._held_stop.append(event)
            return
        if self._is_open and type(event) is MessageDelta and event.delta.stop_reason == "end_turn":
            raise CannotSplice("it ended inside a code block")
        if type(event) is MessageDelta or (self._has_text and type(event) is ContentBlockStart):
            yield from self._held_stop
            self._is_open, self._held_stop = False, []
        text = text_in(event)
        self._has_text |= bool(text)
        self._is_open &= "`" not in text and "~" not in text
        yield event
