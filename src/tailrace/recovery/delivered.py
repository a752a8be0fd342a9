"""What the caller has been given so far, kept so that a later attempt can build on it."""

import re

from tailrace.protocol.message.blocks import Block, TextBlock, ThinkingBlock, is_thinking
from tailrace.protocol.message.deltas import (
    Delta,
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
    Event,
    MessageDelta,
    MessageStart,
    Rewind,
)
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import estimate_tokens
from tailrace.protocol.request.void_thinking import is_void_signature
from tailrace.protocol.stream.block_builder import BlockBuilder
from tailrace.recovery.policy import Mode, Policy

# Several times what the largest max_tokens gives.
_MAX_GENERATED = 2 * 1024 * 1024
# Tool results and citations, which a request could not carry many more of.
_MAX_OTHER = 16 * 1024 * 1024
_BYTES_PER_OBJECT = 500
_HIGH_SURROGATE = re.compile(rb"\xed[\xa0-\xaf][\x80-\xbf]")


class DeliveredBlock:
    def __init__(self, index: int, start: Block, *, is_open: bool) -> None:
        self.index, self.start, self.is_open = index, start, is_open
        self.is_void = False
        self.was_followed = False
        """Whether a later block had begun, even one that the caller never got or has since dropped."""
        # One buffer takes far less memory than an object for each delta.
        self.generated = bytearray()
        self.other_deltas: list[Delta] = []

    @property
    def is_inexact_text(self) -> bool:
        """Whether `build` cannot give the caller's text, which ends in half a character or has unknown deltas."""
        is_split = self.is_open and _HIGH_SURROGATE.fullmatch(self.generated[-3:]) is not None
        return type(self.start) is TextBlock and (is_split or UnknownDelta in map(type, self.other_deltas))

    def build(self) -> Block:
        builder = BlockBuilder(self.start)
        if text := self.generated.decode(errors="surrogatepass"):
            kind = type(self.start)
            builder.add(
                (TextDelta if kind is TextBlock else ThinkingDelta if kind is ThinkingBlock else InputJSONDelta)(text)
            )
        for delta in self.other_deltas:
            builder.add(delta)
        return builder.cut() if self.is_open else builder.closed()


class Delivered:
    def __init__(self, policy: Policy) -> None:
        """It stops keeping blocks as soon as the mode could not build on them."""
        self._mode = policy.mode
        self._builds_on_any_block = policy.mode is Mode.AUTO or policy.rewind
        self.upstream: str | None = None
        """The upstream that made the caller's blocks. Only its account can go on from them."""
        self._reset(None)

    @property
    def kept(self) -> list[DeliveredBlock]:
        """The blocks that will reach the model again: all but void thinking."""
        return [block for block in self.blocks if not block.is_void]

    def tokens_in(self, blocks: list[DeliveredBlock]) -> int:
        size = sum(len(block.generated) + len(getattr(block.start, "text", "")) for block in blocks)
        return estimate_tokens(size, self.start.model if self.start else "")

    def add(self, event: Event, size: int = 0) -> None:
        """`size` is that of the event's bytes. It does not matter for a delta of text, thinking or tool input."""
        if type(event) is ContentBlockDelta:
            if self.can_be_continued:
                self._add_delta(event.delta, size)
        elif type(event) is MessageStart:
            self._reset(event.message)
        elif type(event) is ContentBlockStart and self.can_be_continued:
            self._start_block(event, size)
        elif type(event) is ContentBlockStop:
            if event.incomplete:
                self._give_up()
            elif self.can_be_continued:
                self.blocks[-1].is_open = False
        elif type(event) is MessageDelta and event.delta.stop_reason:
            self._give_up()
        elif type(event) is Rewind:
            if event.index == 0 and event.message:
                self._reset(event.message)
            else:
                del self.blocks[event.index :]

    def note_later_block(self) -> None:
        if self.blocks:
            self.blocks[-1].was_followed = True

    def _start_block(self, event: ContentBlockStart, size: int) -> None:
        block, overlaps = event.content_block, bool(self.blocks and self.blocks[-1].is_open)
        if overlaps or not (self._builds_on_any_block or type(block) is TextBlock or is_thinking(block)):
            self._give_up()
            return
        self.note_later_block()
        self.blocks.append(DeliveredBlock(event.index, block, is_open=True))
        self._count_other(size)

    def _reset(self, start: Message | None) -> None:
        self.start = start
        self.blocks = [DeliveredBlock(*each, is_open=False) for each in enumerate(start.content if start else ())]
        self.can_be_continued = self._mode is not Mode.OFF and not (start and start.stop_reason)
        """False once the stream has grown too large to keep, or has taken a turn that no continuation could follow."""
        self._generated_size = self._other_size = 0

    def _add_delta(self, delta: Delta, size: int) -> None:
        if type(delta) is TextDelta:
            text = delta.text
        elif type(delta) is ThinkingDelta:
            text = delta.thinking
        elif type(delta) is InputJSONDelta:
            text = delta.partial_json
        else:
            self.blocks[-1].other_deltas.append(delta)
            if type(delta) is SignatureDelta and is_void_signature(delta.signature):
                for block in thinking_at_end(self.blocks):
                    block.is_void = True
            self._count_other(size)
            return
        self.blocks[-1].generated += (data := text.encode(errors="surrogatepass"))
        self._generated_size += len(data)
        if self._generated_size > _MAX_GENERATED:
            self._give_up()

    def _count_other(self, size: int) -> None:
        self._other_size += size + _BYTES_PER_OBJECT
        if self._other_size > _MAX_OTHER:
            self._give_up()

    def _give_up(self) -> None:
        self.can_be_continued, self.blocks = False, []


def thinking_at_end(blocks: list[DeliveredBlock]) -> list[DeliveredBlock]:
    """The last run of thinking blocks that are not yet void. The API wants adjacent ones kept or left out together."""
    start = len(blocks)
    while start and is_thinking(blocks[start - 1].start) and not blocks[start - 1].is_void:
        start -= 1
    return blocks[start:]
