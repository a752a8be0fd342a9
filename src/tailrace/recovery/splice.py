"""Making a later attempt's events into the rest of the message that the caller has begun to get."""

from collections.abc import Iterator

from msgspec.structs import replace

from tailrace.protocol.blocks import CompactionBlock, FallbackBlock, TextBlock
from tailrace.protocol.deltas import CitationsDelta, TextDelta
from tailrace.protocol.errors import ProtocolError
from tailrace.protocol.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageStart,
    Piece,
    encode_event,
)
from tailrace.protocol.message import Message
from tailrace.protocol.usage import Usage
from tailrace.recovery.delivered import Delivered, is_thinking
from tailrace.recovery.join import ExactJoin, OverlapJoin

_INPUT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation")


class CannotSplice(ProtocolError):
    """The attempt is no fit continuation, though it may be a good answer by itself."""


class Splice:
    def __init__(self, start: Message, delivered: Delivered, join: ExactJoin | OverlapJoin) -> None:
        self._start = start
        self._earlier_tokens = delivered.tokens
        self._next_index = delivered.block_count
        self._follows_content = delivered.block_count > 0
        self._indexes: dict[int, int | None] = {}
        self._join = join if self._follows_content else None
        self._joining: int | None = None
        """The attempt's block whose text goes on from the caller's."""
        self._open = delivered.open_index
        self._open_is_blank = delivered.open_block_is_blank
        self._space = ""
        self._wrote = self._cited = False

    def add(self, piece: Piece) -> Iterator[Piece]:
        event = piece[0]
        for made in self._splice(event):
            yield piece if made is event else (made, encode_event(made))

    def _splice(self, event: Event) -> Iterator[Event]:
        match event:
            case MessageStart(message=message):
                if message.model != self._start.model:
                    raise CannotSplice("another model answered")
                if message.content or message.stop_reason:
                    raise CannotSplice("the answer came whole in its message_start")
            case MessageDelta():
                if event.delta.stop_reason:
                    yield from self._end_join()
                yield replace(event, usage=self._usage(event.usage or Usage()))
            case ContentBlockStart() | ContentBlockDelta() | ContentBlockStop() if self._follows_content:
                yield from self._block_event(event)
            case _:
                yield event

    def _block_event(self, event: ContentBlockStart | ContentBlockDelta | ContentBlockStop) -> Iterator[Event]:
        if type(event) is ContentBlockStart:
            yield from self._start_block(event)
        elif type(event) is ContentBlockStop and event.incomplete:
            raise CannotSplice("a block was withdrawn")
        elif event.index not in self._indexes:
            yield from self._joined_event(event)
        elif (index := self._indexes[event.index]) is not None:
            yield replace(event, index=index)

    def _start_block(self, event: ContentBlockStart) -> Iterator[Event]:
        block = event.content_block
        if isinstance(block, FallbackBlock | CompactionBlock):
            raise CannotSplice(f"the answer took a {block.type}")
        if is_thinking(block):
            # It is signed over a conversation that the caller does not have, and would spoil every later turn.
            self._indexes[event.index] = None
        elif self._join and self._joining is None and type(block) is TextBlock and not block.citations:
            self._joining = event.index
            yield from self._text(self._join.add(block.text))
        else:
            yield from self._end_join()
            self._indexes[event.index] = index = self._take_index()
            yield replace(event, index=index)

    def _joined_event(self, event: Event) -> Iterator[Event]:
        match event:
            case ContentBlockStop():
                yield from self._end_join()
            case ContentBlockDelta(delta=TextDelta(text=text)) if self._join:
                yield from self._text(self._join.add(text))
            case ContentBlockDelta(delta=CitationsDelta()) if self._join and (self._cited or not self._wrote):
                # A citation covers its whole block, and comes ahead of the text.
                if not self._cited:
                    yield from self._close()
                    yield self._start_text(TextBlock(citations=[]))
                    self._cited = True
                assert self._open is not None
                yield replace(event, index=self._open)
            case _:
                raise CannotSplice("the text to be joined has late citations or other additions")

    def _text(self, text: str) -> Iterator[Event]:
        # The API takes back no blank block, so a new one opens only with something to show.
        self._space += text
        if self._open is None:
            if not text.strip():
                return
            yield self._start_text(TextBlock())
        if self._space:
            self._open_is_blank &= not text.strip()
            text, self._space, self._wrote = self._space, "", True
            assert self._open is not None
            yield ContentBlockDelta(self._open, TextDelta(text))

    def _end_join(self) -> Iterator[Event]:
        if self._join:
            yield from self._text(self._join.flush())
            self._join = None
            yield from self._close()

    def _start_text(self, block: TextBlock) -> Event:
        self._open, self._open_is_blank = self._take_index(), True
        return ContentBlockStart(self._open, block)

    def _close(self) -> Iterator[Event]:
        if self._open is not None:
            if self._open_is_blank:
                raise CannotSplice("no text came for the open block")
            yield ContentBlockStop(self._open)

    def _take_index(self) -> int:
        self._next_index += 1
        return self._next_index - 1

    def _usage(self, usage: Usage) -> Usage:
        # Clients read the input as the size of their context, so it stays what message_start said.
        # Some relays have only zeros there, and count at the end.
        first = self._start.usage or Usage()
        inputs = {name: getattr(first, name) for name in _INPUT_FIELDS}
        if not any(inputs.values()):
            inputs = {}
        output = usage.output_tokens
        return replace(usage, **inputs, iterations=None, output_tokens=self._earlier_tokens + (output or 0))
