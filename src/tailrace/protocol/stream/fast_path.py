"""Two short cuts for text, thinking and tool-input deltas, which are nearly all of a stream.

`DeltaBatch` is for many deltas in one chunk, and `DeltaFastPath` for one delta in each chunk. Each halves the time for
an event or better, and leaves anything unusual to the full reader.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

import msgspec

from tailrace.protocol.message.deltas import Delta, InputJSONDelta, TextDelta, ThinkingDelta
from tailrace.protocol.message.events import ContentBlockDelta, Event, RawEvent

_FRAME = rb'event: content_block_delta\ndata: (\{"type".*+)\n\n'
DELTA_FRAME = re.compile(_FRAME)
# The bound limits the memory of one batch, however large its chunk is.
DELTA_FRAMES = re.compile(_FRAME + rb"(?:%s){1,255}+" % _FRAME.replace(b"(", b"(?:"))

_whole_frame = DELTA_FRAME.fullmatch
_decode = msgspec.json.Decoder(ContentBlockDelta).decode
# These have no field in which a null must be told from an absence.
_FRAGMENT_OF: dict[type, "attrgetter[str]"] = {
    TextDelta: attrgetter("delta.text"),
    InputJSONDelta: attrgetter("delta.partial_json"),
    ThinkingDelta: attrgetter("delta.thinking"),
}


class DeltaBatch(bytes):
    """The frames of adjacent deltas of one block. They travel as one raw event, whose delta holds all their text."""

    events: list[ContentBlockDelta]


class DeltaFastPath:
    """Takes each chunk that is exactly one more delta like `first`. Such deltas change nothing but a block's text, so
    the recovery machine can skip them and be given their `total` afterwards.
    """

    def __init__(self, first: ContentBlockDelta, max_size: int) -> None:
        self._first, self._index, self._kind, self._max_size = first, first.index, type(first.delta), max_size
        self._fragment_of = _FRAGMENT_OF[self._kind]
        self._fragments: list[str] = []
        self._reported = 0

    def take(self, chunk: bytes) -> list[RawEvent] | None:
        if (frame := _whole_frame(chunk)) and 13 not in chunk and len(chunk) <= self._max_size:
            try:
                event = _decode(frame[1])
            except (ValueError, RecursionError):
                return None
            if event.index == self._index and type(event.delta) is self._kind:
                self._fragments.append(self._fragment_of(event))
                return [(event, chunk)]
        return None

    def total(self) -> ContentBlockDelta | None:
        """Everything that it has taken, as one delta."""
        return _as_one(self._first, self._fragments) if self._fragments else None

    def take_unreported(self) -> ContentBlockDelta:
        """What it has taken since the last call, as one delta."""
        fragments = self._fragments[self._reported :]
        self._reported += len(fragments)
        return _as_one(self._first, fragments)


def is_plain(event: ContentBlockDelta) -> bool:
    return type(event.delta) in _FRAGMENT_OF


def plain_delta(data: bytes) -> ContentBlockDelta | None:
    """Parse and check a delta in one pass. Returns None if the full parser has to read it."""
    try:
        event = _decode(data)
    except (ValueError, RecursionError):
        return None
    return event if is_plain(event) else None


def as_batch(frames: bytes) -> tuple[ContentBlockDelta, DeltaBatch] | None:
    """The frames as one batch, or None unless they are all plain deltas of one kind and one block."""
    try:
        events = list(map(_decode, DELTA_FRAME.findall(frames)))
    except (ValueError, RecursionError):
        return None
    (_, kind, _), *others = {(event.index, type(event.delta), event.replayed) for event in events}
    if others or kind not in _FRAGMENT_OF:
        return None
    batch = DeltaBatch(frames)
    batch.events = events
    return _as_one(events[0], map(_FRAGMENT_OF[kind], events)), batch


def events_in(raw_event: RawEvent) -> Sequence[Event]:
    """The events as the upstream sent them, with a batch split up again."""
    event, raw = raw_event
    return raw.events if type(raw) is DeltaBatch else (event,)


def _as_one(first: ContentBlockDelta, fragments: Iterable[str]) -> ContentBlockDelta:
    kind: Callable[..., Delta] = type(first.delta)
    return ContentBlockDelta(first.index, kind("".join(fragments)), first.replayed)
