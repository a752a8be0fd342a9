"""Building the message from events whose order has already been checked."""

from msgspec.structs import replace

from tailrace.protocol.message.blocks import Block, IncompleteBlock
from tailrace.protocol.message.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageStart,
    MessageStop,
    Rewind,
)
from tailrace.protocol.message.fold import fold_envelope
from tailrace.protocol.message.message import Message
from tailrace.protocol.stream.block_builder import BlockBuilder
from tailrace.protocol.stream.fast_path import is_plain
from tailrace.protocol.stream.preview import InputPreview


class MessageBuilder:
    def __init__(self) -> None:
        self.stopped = False
        self._envelope: Message | None = None
        self._blocks: list[Block] = []
        self._builders: dict[int, BlockBuilder] = {}
        self._incomplete: list[IncompleteBlock] | None = None

    def add(self, event: Event) -> None:
        if type(event) is ContentBlockDelta:
            self._builders[event.index].add(event.delta)
            return
        self._envelope = fold_envelope(self._envelope, event)
        match event:
            case MessageStart(message=message) | Rewind(message=Message() as message):
                self._blocks, self._builders = message.content.copy(), {}
                self._incomplete = message.incomplete_content
            case Rewind():
                del self._blocks[event.index :]
                self._builders = {index: builder for index, builder in self._builders.items() if index < event.index}
            case ContentBlockStart():
                self._blocks.append(event.content_block)
                self._builders[event.index] = BlockBuilder(event.content_block)
                if self._incomplete:
                    self._incomplete = []
            case ContentBlockStop(incomplete=True):
                self._blocks.pop()
                self._incomplete = self._builders.pop(event.index).withdrawn()
            case ContentBlockStop():
                self._blocks[event.index] = self._builders.pop(event.index).closed()
            case MessageStop():
                self.stopped = True

    def fragments_after(self, last: Event) -> list[str] | None:
        """If the event that was added last is a plain delta, the list to which the text of more like it can go."""
        if type(last) is ContentBlockDelta and is_plain(last):
            return self._builders[last.index].fragments_like(last.delta)
        return None

    def snapshot(self) -> Message | None:
        if self._envelope is None:
            return None
        content = self._blocks.copy()
        for index, builder in self._builders.items():
            content[index] = builder.cut()
        return replace(self._envelope, content=content, incomplete_content=self._incomplete)

    def preview(self, index: int) -> InputPreview:
        if index not in self._builders:
            raise ValueError(f"block {index} is not open; the input of a call that has closed is in the message")
        return self._builders[index].preview()
