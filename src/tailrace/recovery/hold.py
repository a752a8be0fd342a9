"""Holding events back. An attempt can be discarded for as long as the caller has not been sent its events."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tailrace.protocol.message.blocks import (
    Block,
    CompactionBlock,
    RedactedThinkingBlock,
    TextBlock,
    ThinkingBlock,
    ToolCall,
    ToolResult,
    ToolUseBlock,
)
from tailrace.protocol.message.deltas import (
    CitationsDelta,
    Delta,
    InputJSONDelta,
    SignatureDelta,
    TextDelta,
    ThinkingDelta,
)
from tailrace.protocol.message.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageStart,
    MessageStop,
    Ping,
    RawEvent,
    Rewind,
    size_of,
)
from tailrace.recovery.policy import Mode, Policy

_MAX_SHORT_HOLD = 30


class Room(NamedTuple):
    """How many more bytes a hold takes, and until when."""

    size: int
    until: float


class Hold:
    """Events leave in the order in which they came. A short hold is for events that show nothing yet; a long one, up to
    `max_hold`, is for a block that is of no use in part, and for the whole attempt in `atomic` mode.
    """

    def __init__(self, policy: Policy, streams_eagerly: Callable[[str], bool], now: float) -> None:
        self.raw_events: list[RawEvent] = []
        self.everything = policy.mode is Mode.ATOMIC
        self.holds_whole_blocks = not policy.rewind
        self.is_off = False
        self._policy, self._streams_eagerly = policy, streams_eagerly
        self._short_hold = min(_MAX_SHORT_HOLD, policy.max_hold)
        self._headers_are_out = False
        self._size = 0
        self._blocks: dict[int, Block] = {}
        self._unclosed_index: int | None = None
        self._short_until = math.inf
        # A long hold is timed across attempts: clients give up on a stream that has had only pings for too long.
        self._long_until = now + policy.max_hold if self.everything else math.inf

    def add(self, raw_event: RawEvent, now: float) -> list[RawEvent]:
        """Returns what may be delivered now."""
        event, raw = raw_event
        self.raw_events.append(raw_event)
        self._size += len(raw)
        if type(event) is ContentBlockStart:
            self._start_block(event, now)
        waits = (self.everything or self._may_wait(event)) and self._size <= self._policy.max_hold_size
        return self.tick(now) if waits and not self.is_off else self.release()

    def room_for_deltas(self, index: int) -> Room | None:
        """None unless every delta of that block would be held, whatever it says."""
        is_held = self.everything or index == self._unclosed_index
        return Room(self._policy.max_hold_size - self._size, self._deadline) if is_held else None

    def tick(self, now: float) -> list[RawEvent]:
        return self.release() if now >= self._deadline else []

    def wake_at(self, now: float) -> float:
        """When to call `tick` next. No hold ends before then, not even one that has yet to begin."""
        return min(self._deadline, now + self._short_hold, self._long_until if self._long_until > now else math.inf)

    def note_headers_sent(self) -> list[RawEvent]:
        """Returns the events that were only waiting for the response's headers."""
        self._headers_are_out = True
        if self.everything:
            return []
        starts = (at for at, (event, _) in enumerate(self.raw_events) if type(event) is ContentBlockStart)
        first_block = next(starts, len(self.raw_events))
        released, self.raw_events = self.raw_events[:first_block], self.raw_events[first_block:]
        self._size -= size_of(released)
        return released

    def release(self) -> list[RawEvent]:
        released = self.raw_events
        if self._long_until < math.inf and any(type(event) is not Ping for event, _ in released):
            self._long_until = math.inf
        self.discard()
        self._headers_are_out |= bool(released)
        self.everything = False
        return released

    def discard(self) -> None:
        self.raw_events, self._size, self._blocks = [], 0, {}
        self._unclosed_index, self._short_until = None, math.inf

    @property
    def _deadline(self) -> float:
        return self._long_until if self.everything or self._unclosed_index is not None else self._short_until

    def _start_block(self, event: ContentBlockStart, now: float) -> None:
        block = self._blocks[event.index] = event.content_block
        self._short_until = min(self._short_until, now + self._short_hold)
        if self._waits_until_closed(block):
            self._unclosed_index = event.index
            self._long_until = min(self._long_until, now + self._policy.max_hold)

    def _waits_until_closed(self, block: Block) -> bool:
        mode = self._policy.mode
        if not self.holds_whole_blocks:
            return False
        if type(block) is ToolUseBlock:
            return mode in (Mode.AUTO, Mode.CONTINUE) and not self._streams_eagerly(block.name)
        return mode is Mode.AUTO and isinstance(block, ToolCall | ToolResult | CompactionBlock)

    def _may_wait(self, event: Event) -> bool:
        if type(event) is ContentBlockDelta:
            # A replayed delta is one that the caller has already shown.
            blank = event.index == self._unclosed_index or bool(event.replayed) or _is_blank_delta(event.delta)
            return blank and event.index in self._blocks
        if type(event) is MessageStart:
            return not (self._headers_are_out or event.message.content or event.message.stop_reason)
        if type(event) is ContentBlockStart:
            blank = event.index == self._unclosed_index or _is_blank_block(event.content_block)
            return blank and self._policy.mode is not Mode.OFF
        if type(event) is ContentBlockStop:
            return type(self._blocks.get(event.index)) in (TextBlock, ThinkingBlock, RedactedThinkingBlock)
        if type(event) in (MessageStop, Rewind) or (type(event) is MessageDelta and event.delta.stop_reason):
            return False
        return bool(self._blocks) or not self._headers_are_out


def _is_blank_block(block: Block) -> bool:
    match block:
        case TextBlock(text="") | ThinkingBlock(thinking="") | RedactedThinkingBlock() | CompactionBlock(content=None):
            return True
    return isinstance(block, ToolCall) and not block.input


def _is_blank_delta(delta: Delta) -> bool:
    match delta:
        case TextDelta(text="") | ThinkingDelta(thinking="") | InputJSONDelta(partial_json=""):
            return True
    return isinstance(delta, SignatureDelta | CitationsDelta)
