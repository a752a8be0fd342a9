"""Rewriting a later attempt's events as the rest of the message that the caller already has part of."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from msgspec.structs import replace

from tailrace.protocol.message.blocks import (
    CompactionBlock,
    FallbackBlock,
    TextBlock,
    ToolCall,
    ToolResult,
    is_thinking,
)
from tailrace.protocol.message.deltas import CitationsDelta, TextDelta
from tailrace.protocol.message.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageStart,
    RawEvent,
    Rewind,
    encode_event,
)
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Usage, count_at
from tailrace.protocol.stream.fast_path import events_in
from tailrace.recovery.continuation.fence import FenceCheck
from tailrace.recovery.continuation.join import ExactJoin, OverlapJoin
from tailrace.recovery.continuation.joined_block import JoinedTextBlock
from tailrace.recovery.continuation.repeat import RepeatCheck
from tailrace.recovery.fault import CannotSplice, OutOfTokens
from tailrace.recovery.planner import Plan

_INPUT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "cache_creation")
_COUNTER_OF = {"web_search_tool_result": "web_search_requests", "web_fetch_tool_result": "web_fetch_requests"}
_OUT_OF_ROOM = ("max_tokens", "model_context_window_exceeded")


@dataclass(frozen=True)
class TextJoin:
    """How an attempt's first text is joined to the caller's."""

    join: ExactJoin | OverlapJoin
    checks: Sequence[RepeatCheck | FenceCheck] = ()
    is_unfinished: bool = False
    """Whether the caller's text has to go on before any other block may follow it."""


class Splice:
    def __init__(
        self,
        start: Message,
        plan: Plan,
        earlier_tokens: int,
        text: TextJoin | None,
        why_more_is_due: str,
        *,
        keeps_thinking: bool,
    ) -> None:
        """`why_more_is_due` is the fault of a reply that adds nothing, or empty if such a reply may end the answer.

        Thinking can be kept only if it is signed over exactly the conversation that the caller has.
        """
        self._start, self._plan, self._earlier_tokens = start, plan, earlier_tokens
        self._text, self._why_more_is_due, self._keeps_thinking = text, why_more_is_due, keeps_thinking
        self._has_added = False
        self._waiting_calls = _calls_without_result(plan)
        self._new_index = count(plan.next_index).__next__
        self._indexes: dict[int, int | None] = {}
        """Maps the attempt's block indexes to the caller's, or to None for a dropped block. Omits the joined one."""
        self._joined_block = JoinedTextBlock(plan.kept[-1], text.join, self._new_index) if text else None
        self._is_joining = False
        """Whether one of the attempt's blocks is open and feeding the joined block."""

    def add(self, raw_event: RawEvent) -> Iterator[RawEvent]:
        event = raw_event[0]
        # A refusal is relayed, whatever came before it. Asking again in other words would be a way around it.
        is_refusal = type(event) is MessageDelta and event.delta.stop_reason == "refusal"
        # Deltas that are rewritten go one by one, so that the result does not depend on how the network grouped them.
        events: Iterable[Event] = events_in(raw_event) if self._plan.next_index else (event,)
        for check in self._text.checks if self._text and not is_refusal else ():
            events = chain.from_iterable(map(check.add, events))
        for verified in events:
            for made in self._splice(verified):
                yield raw_event if made is event else (made, encode_event(made))

    def _splice(self, event: Event) -> Iterator[Event]:
        match event:
            case MessageStart(message=message):
                if message.model != self._start.model:
                    raise CannotSplice("another model answered")
                if message.content or message.stop_reason:
                    raise CannotSplice("the answer came whole in its message_start")
                yield from self._plan.opening
            case MessageDelta():
                if event.delta.stop_reason:
                    yield from self._stop(event.delta.stop_reason)
                usage = spliced_usage(self._start, self._plan, event.usage or Usage(), self._earlier_tokens)
                yield replace(event, usage=usage)
            case ContentBlockStart() if self._plan.next_index:
                yield from self._start_block(event)
            case ContentBlockDelta() | ContentBlockStop() if self._plan.next_index:
                yield from self._within_block(event)
            case Rewind():
                raise CannotSplice("the answer was rewound")
            case _:
                yield event

    def _start_block(self, event: ContentBlockStart) -> Iterator[Event]:
        block, joined_block = event.content_block, self._joined_block
        # Either block stands for all that came before it, so the model must have seen just what the caller has.
        if (type(block) is FallbackBlock and self._plan.kept) or (type(block) is CompactionBlock and self._text):
            raise CannotSplice(f"the answer took a {block.type}")
        if is_thinking(block) and not self._keeps_thinking:
            self._indexes[event.index] = None
        elif joined_block and not (joined_block.has_new_text or self._is_joining) and type(block) is TextBlock:
            self._is_joining = True
            for citation in block.citations or ():
                yield from joined_block.add(CitationsDelta(citation))
            yield from joined_block.add(TextDelta(block.text))
        elif self._text and self._text.is_unfinished and self._adds_nothing:
            raise CannotSplice(f"it went on to a {block.type} and left the text unfinished")
        else:
            yield from self._end_joined_block()
            if isinstance(block, ToolResult):
                self._waiting_calls.discard(block.tool_use_id)
            self._indexes[event.index] = index = self._new_index()
            self._has_added = True
            yield replace(event, index=index)

    def _within_block(self, event: ContentBlockDelta | ContentBlockStop) -> Iterator[Event]:
        if type(event) is ContentBlockStop and event.incomplete:
            raise CannotSplice("a block was withdrawn")
        if event.index in self._indexes:
            if (index := self._indexes[event.index]) is not None:
                yield replace(event, index=index)
        elif self._joined_block is None:
            raise CannotSplice("its blocks overlap")
        elif type(event) is ContentBlockDelta:
            yield from self._joined_block.add(event.delta)
        else:
            self._is_joining = False
            # With no new text yet, what comes next decides whether the text may end here.
            if self._joined_block.has_new_text:
                yield from self._end_joined_block()

    def _stop(self, reason: str) -> Iterator[Event]:
        if self._adds_nothing and reason in _OUT_OF_ROOM:
            raise OutOfTokens("it ran out of tokens before it added anything")
        if self._waiting_calls and reason not in ("pause_turn", "tool_use", "refusal"):
            raise CannotSplice("it ended without the result of a tool call")
        # The join may still be holding new text, which this lets go.
        last = list(self._end_joined_block())
        pauses_again = reason == "pause_turn" and self._text is None
        if self._adds_nothing and self._why_more_is_due and not (reason == "refusal" or pauses_again):
            raise CannotSplice(self._why_more_is_due)
        yield from last

    @property
    def _adds_nothing(self) -> bool:
        has_new_text = self._joined_block is not None and self._joined_block.has_new_text
        return bool(self._plan.kept) and not (self._has_added or has_new_text)

    def _end_joined_block(self) -> Iterator[Event]:
        joined_block, self._joined_block = self._joined_block, None
        if joined_block:
            yield from joined_block.end()
            self._has_added |= joined_block.has_new_text


class StartOver:
    """For a reader that rewinds to 0. The attempt passes as it is, with the rewind in place of its message_start."""

    def add(self, raw_event: RawEvent) -> Iterator[RawEvent]:
        if type(event := raw_event[0]) is MessageStart:
            rewind = Rewind(0, event.message if event.message.usage else replace(event.message, usage=Usage(0, 0)))
            raw_event = rewind, encode_event(rewind)
        yield raw_event


def _calls_without_result(plan: Plan) -> set[str]:
    """The API refuses every later turn of a conversation that leaves one of these unanswered."""
    blocks = [block.start for block in plan.kept]
    calls = {block.id for block in blocks if isinstance(block, ToolCall)}
    return calls - {block.tool_use_id for block in blocks if isinstance(block, ToolResult)}


def spliced_usage(start: Message, plan: Plan, usage: Usage, earlier_tokens: int) -> Usage:
    # Clients read the input as the size of their context, so it stays what message_start said.
    inputs = {name: getattr(start.usage or Usage(), name) for name in _INPUT_FIELDS}
    if not any(inputs.values()):
        # Some relays have only zeros there, and count at the end.
        inputs = {}
    usage = replace(usage, **inputs, iterations=None, output_tokens=earlier_tokens + (usage.output_tokens or 0))
    return replace(usage, server_tool_use=_with_earlier_tool_use(usage.server_tool_use, plan))


def _with_earlier_tool_use(reported: dict[str, Any] | None, plan: Plan) -> dict[str, Any] | None:
    """Add the searches and fetches whose results the caller already has. One that failed does not count."""
    earlier = dict.fromkeys(_COUNTER_OF.values(), 0)
    for block in (kept.start.to_dict() for kept in plan.kept if kept.start.type in _COUNTER_OF):
        has_failed = isinstance(content := block.get("content"), dict) and "error_code" in content
        earlier[_COUNTER_OF[block["type"]]] += not has_failed
    if not any(earlier.values()):
        return reported
    counts = reported or {}
    return counts | {name: number + (count_at(counts, name) or 0) for name, number in earlier.items()}
