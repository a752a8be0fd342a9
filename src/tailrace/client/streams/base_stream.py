"""What the sync and the async stream share: the message so far, and what is known of the call."""

from collections import deque
from collections.abc import Callable

import httpx2

from tailrace.billing.metering.attempt import Attempt
from tailrace.billing.prices.cost import Cost
from tailrace.billing.prices.price_list import Prices
from tailrace.client.calls.exchange import Exchange
from tailrace.client.records.bill import Bill
from tailrace.protocol.errors import StreamError
from tailrace.protocol.message.blocks import TextBlock
from tailrace.protocol.message.deltas import InputJSONDelta, TextDelta
from tailrace.protocol.message.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageStart,
    Ping,
    RawEvent,
)
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Tokens
from tailrace.protocol.stream.builder import MessageBuilder
from tailrace.protocol.stream.fast_path import DeltaBatch, events_in
from tailrace.protocol.stream.preview import InputPreview
from tailrace.protocol.wire.surrogates import WholeCharacters


def refuse_text_stream_with(rewind: bool) -> None:
    if rewind:
        raise RuntimeError(
            "text_stream cannot take text back, so it does not work with rewind; iterate over the stream's events and "
            "handle tailrace.types.Rewind, or pass rewind=False"
        )


class BaseStream:
    def __init__(self, exchange: Exchange, bill: Bill) -> None:
        self.exchange, self.bill = exchange, bill
        self._builder = MessageBuilder()
        self._unread: deque[Event] = deque()
        self._characters = WholeCharacters()
        self._open_text: list[str] | None = None
        """The fragments of the text that is being read, while the next can go to the reader with no event made."""
        self._error: StreamError | None = None
        self._last_read: Event = Ping()
        exchange.reports_ids = True

    @property
    def current_message_snapshot(self) -> Message:
        """The message up to the last event that was read. It is empty before the first."""
        return self._builder.snapshot() or Message()

    def preview(self, index: int) -> InputPreview:
        """The input so far of the tool call that is open at `index`."""
        return self._builder.preview(index)

    @property
    def attempts(self) -> list[Attempt]:
        """The client's own requests. Those that a gateway made are in its record."""
        return [attempt.meter.reading() for attempt in self.exchange.metered_attempts()]

    @property
    def usage(self) -> Tokens:
        """The billed tokens of all attempts. Behind a gateway they come from its record, if that can be fetched."""
        return Tokens.total(attempt.usage() for attempt in self.bill.attempts())

    def cost(self, prices: Prices | None = None) -> Cost:
        """Return the cost of all attempts so far. Behind a gateway it comes from the record, or is an estimate."""
        return self.bill.cost(prices)

    @property
    def time_to_first_token(self) -> float | None:
        """Seconds from the first request to the first delta that was not held back."""
        return self.exchange.output.time_to_first_token

    @property
    def approximate(self) -> bool | None:
        """Whether a cut text was continued by a user turn. Behind a gateway it is None until the record is fetched."""
        return self.bill.approximate

    @property
    def response(self) -> httpx2.Response:
        """The latest response, for its status and headers."""
        for attempt in reversed(self.exchange.attempts):
            if attempt.response is not None:
                return attempt.response
        raise RuntimeError("no response has come")

    @property
    def request_id(self) -> str | None:
        answered = [attempt for attempt in self.exchange.attempts if attempt.response is not None]
        return answered[-1].meter.request_id if answered else None

    @property
    def stream_id(self) -> str | None:
        """The id to give to `attach` or `cancel`. It is None unless a gateway has made the stream resumable."""
        return self.exchange.resumable.stream_id if self.exchange.resumable else None

    @property
    def last_event_id(self) -> int | None:
        """The id of the last event that was read, to give to `attach` as `after`. Only a resumable stream has ids."""
        return self._last_read.id

    @property
    def _is_behind(self) -> bool:
        """Whether events that the reader already has are still to come."""
        exchange = self.exchange
        return (self.last_event_id or 0) < exchange.position and not (self._unread or exchange.over)

    def _after_position(self, raw_events: list[RawEvent]) -> list[RawEvent]:
        """Add the events that the reader already has to the message, and return the rest."""
        position = self.exchange.position
        for at, (event, _) in enumerate(raw_events):
            if (self.last_event_id or 0) >= position:
                return raw_events[at:]
            self._add(event)
            # The position may lie between the two halves of a character.
            self._text_of(event)
        return []

    def _fold(self, raw_events: list[RawEvent]) -> Callable[[str], None] | None:
        """Add the events to the message. If they end in a plain delta, return what adds the text of another."""
        self._open_text = None
        for event, _ in raw_events:
            self._add(event)
        fragments = self._builder.fragments_after(raw_events[-1][0]) if raw_events else None
        return None if fragments is None else fragments.append

    def _add(self, event: Event) -> None:
        if type(event) is not Ping:
            self._builder.add(event)
            self._last_read = event

    def _queue(self, raw_events: list[RawEvent]) -> None:
        self._open_text = None
        for event, raw in self._after_position(raw_events) if self.exchange.position else raw_events:
            if type(raw) is DeltaBatch:
                self._unread += events_in((event, raw))
            elif type(event) is not Ping:
                self._unread.append(event)

    def _fold_unread(self) -> None:
        while self._unread:
            self._add(self._unread.popleft())

    def _text_of(self, event: Event) -> str:
        if type(event) is ContentBlockDelta:
            return self._characters.add(event.delta.text) if type(event.delta) is TextDelta else ""
        match event:
            case ContentBlockStart(content_block=TextBlock(text=text)) | MessageStart(message=Message(text=text)):
                return self._characters.add(text)
            case ContentBlockStop():
                return self._characters.flush()
        return ""

    def _note_text_read(self) -> None:
        """Call it when an event has given the reader some text."""
        is_clear = not (self._unread or self._characters.is_waiting)
        self._open_text = self._builder.fragments_after(self._last_read) if is_clear else None

    def _preview_after(self, event: Event) -> InputPreview | None:
        if type(event) is ContentBlockDelta and type(event.delta) is InputJSONDelta:
            return self._builder.preview(event.index)
        return None

    def _raise_unless_whole(self) -> None:
        """Call it when there is nothing more to read."""
        if not self._builder.stopped:
            self._error = self._error or self._final_error()
            raise self._error

    def _final_error(self) -> StreamError:
        if error := self.exchange.error():
            for event, _ in self.exchange.output.withheld:
                self._builder.add(event)
        else:
            error = self.exchange.closed_early()
            error.request_id = self.request_id
        error.partial = self._builder.snapshot()
        return error
