"""Which event may follow which, and when a message is whole."""

from tailrace.protocol.errors import IncompleteStream, ProtocolError
from tailrace.protocol.message.blocks import Block, CompactionBlock, TextBlock, ThinkingBlock, ToolCall, UnknownBlock
from tailrace.protocol.message.deltas import (
    CitationsDelta,
    CompactionDelta,
    InputJSONDelta,
    SignatureDelta,
    TextDelta,
    ThinkingDelta,
    UnknownDelta,
)
from tailrace.protocol.message.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    ErrorEvent,
    Event,
    MessageDelta,
    MessageStart,
    MessageStop,
    Ping,
    Rewind,
    UnknownEvent,
)
from tailrace.protocol.message.message import Message

_BLOCKS_FOR_DELTA: dict[type, tuple[type, ...]] = {
    TextDelta: (TextBlock, UnknownBlock),
    CitationsDelta: (TextBlock, UnknownBlock),
    ThinkingDelta: (ThinkingBlock, UnknownBlock),
    SignatureDelta: (ThinkingBlock, CompactionBlock, UnknownBlock),
    InputJSONDelta: (ToolCall, UnknownBlock),
    CompactionDelta: (CompactionBlock, UnknownBlock),
    UnknownDelta: (object,),
}

# The model chose to stop, so it finished every block. Other reasons, such as max_tokens, can leave one open.
_NATURAL_STOPS = frozenset({"end_turn", "stop_sequence", "tool_use", "pause_turn"})


class Sequence:
    """Follows one stream's events, and checks that each may come where it does."""

    def __init__(self) -> None:
        self.message_id: str | None = None
        """None until `message_start`."""
        self.open_blocks: dict[int, Block] = {}
        self.stop_reason: str | None = None
        self.ended = False
        self.next_index = 0
        self._stop_is_latest = False

    @property
    def whole(self) -> bool:
        """Whether nothing but `message_stop` is still to come."""
        return self._stop_is_latest and not self.open_blocks

    def takes(self, event: ContentBlockDelta) -> bool:
        block = self.open_blocks.get(event.index)
        return block is not None and isinstance(block, _BLOCKS_FOR_DELTA[type(event.delta)]) and not self.ended

    def add(self, event: Event) -> None:
        """Advance by one event, or raise a StreamError if it cannot come here."""
        if type(event) is ContentBlockDelta:
            if not self.takes(event):
                block = self._open_block(event)
                raise ProtocolError(f"{event.delta.type} cannot go into block {event.index}, which is {block.type}")
        elif type(event) is MessageStart:
            self._start_message(event)
        elif type(event) is ErrorEvent:
            self.ended = True
        elif self.message_id is None and type(event) not in (Ping, UnknownEvent):
            raise ProtocolError(f"{event.type} came before message_start")
        elif type(event) is ContentBlockStart:
            self._start_block(event)
        elif type(event) is ContentBlockStop:
            self._stop_block(event)
        elif type(event) is MessageDelta:
            self._set_stop_reason(event.delta.stop_reason)
        elif type(event) is MessageStop:
            self._stop_message()
        elif type(event) is Rewind:
            self._rewind(event)

    def describe_position(self) -> str:
        if self.message_id is None:
            return "before message_start"
        for index, block in self.open_blocks.items():
            return f"inside block {index} ({block.type})"
        return "before its stop reason"

    def _start_message(self, event: MessageStart) -> None:
        if self.message_id is not None:
            raise ProtocolError("a second message_start, with another id, came inside the message")
        self._begin(event.message)

    def _begin(self, message: Message) -> None:
        self.message_id, self.next_index = message.id, len(message.content)
        self._set_stop_reason(message.stop_reason)

    def _rewind(self, event: Rewind) -> None:
        if not 0 <= event.index <= self.next_index:
            raise ProtocolError(f"a rewind to block {event.index} came where block {self.next_index} was due")
        if (event.message is None) == (event.index == 0):
            raise ProtocolError("a rewind must have a message if it goes to block 0, and otherwise none")
        self.open_blocks = {index: block for index, block in self.open_blocks.items() if index < event.index}
        self.next_index, self.stop_reason, self._stop_is_latest = event.index, None, False
        if event.message:
            self._begin(event.message)

    def _start_block(self, event: ContentBlockStart) -> None:
        if event.index != self.next_index:
            raise ProtocolError(f"block {event.index} started where block {self.next_index} was due")
        self.open_blocks[event.index] = event.content_block
        self.next_index += 1
        self._stop_is_latest = False

    def _stop_block(self, event: ContentBlockStop) -> None:
        self._open_block(event)
        if event.incomplete:
            if event.index != self.next_index - 1:
                raise ProtocolError(f"block {event.index} was withdrawn as incomplete after a later block started")
            self.next_index -= 1
        del self.open_blocks[event.index]

    def _open_block(self, event: ContentBlockDelta | ContentBlockStop) -> Block:
        if event.index not in self.open_blocks:
            raise ProtocolError(f"{event.type} came for block {event.index}, which is not open")
        return self.open_blocks[event.index]

    def _set_stop_reason(self, reason: str | None) -> None:
        if reason:
            self.stop_reason = reason
            self._stop_is_latest = True

    def _stop_message(self) -> None:
        if self.stop_reason is None or (self.open_blocks and self.stop_reason in _NATURAL_STOPS):
            raise IncompleteStream(f"message_stop came too early, {self.describe_position()}")
        self.ended = True
