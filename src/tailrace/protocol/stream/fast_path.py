"""Two short cuts for text, thinking and tool-input deltas, which are nearly all of a stream.

`DeltaBatch` is for many deltas in one chunk, and `DeltaFastPath` for one delta in each chunk. The frames of one block's
deltas differ only in a string, the fragment, so that is all that has to be decoded. Anything unusual is left to the
full reader.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

import msgspec

from tailrace.protocol.message.deltas import Delta, InputJSONDelta, TextDelta, ThinkingDelta
from tailrace.protocol.message.events import ContentBlockDelta, Event, RawEvent

_NAME = b"event: content_block_delta\ndata: "
# A frame up to its fragment. The API writes no spaces here, but relays that use Python's json do.
_HEAD = _NAME + (
    rb'\{"type": ?+"content_block_delta", ?+"index": ?+\d++, ?+'
    rb'"delta": ?+\{"type": ?+"\w++", ?+"(?:text|thinking|partial_json)": ?+'
)
# What follows the fragment. The API pads its events with spaces.
_TAIL = rb"\} *+\}\n\n"
_USUAL_TAILS = frozenset(b"}%b}\n\n" % (b" " * padding) for padding in range(32))
# The bound limits the memory of one batch, however large its chunk is.
DELTA_FRAMES = re.compile(rb'(%b)".*"%b(?:\1".*"%b){1,255}+' % (_HEAD, _TAIL, _TAIL))

_head_of = re.compile(_HEAD).match
_strings_in = re.compile(rb'%b(".*")%b' % (_HEAD, _TAIL)).findall
_whole_frame = re.compile(_NAME + rb'(\{"type".*+)\n\n').fullmatch
_decode = msgspec.json.Decoder(ContentBlockDelta).decode
# It refuses all but one whole string, and in that a line end, invalid UTF-8 or a lone surrogate.
_decode_string = msgspec.json.Decoder(str).decode
# These have no field in which a null must be told from an absence.
_FRAGMENT_OF: dict[type, "attrgetter[str]"] = {
    TextDelta: attrgetter("delta.text"),
    InputJSONDelta: attrgetter("delta.partial_json"),
    ThinkingDelta: attrgetter("delta.thinking"),
}


class DeltaBatch(bytes):
    """The frames of adjacent deltas of one block. They travel as one raw event, whose delta holds all their text."""

    fragments: list[str]


class DeltaFastPath:
    """Takes each chunk that is exactly one more delta like `first`. Such deltas change nothing but a block's text, so
    the recovery machine can skip them and be given their `total` afterwards.
    """

    def __init__(self, first: ContentBlockDelta, raw: bytes, max_size: int) -> None:
        """`raw` shows how the upstream spells these deltas. If that is unusual, `take_fragment` takes none."""
        self._first, self._index, self._kind, self._max_size = first, first.index, type(first.delta), max_size
        self._fragment_of = _FRAGMENT_OF[self._kind]
        head = _head_of(raw)
        self._head = head[0] + b'"' if head and _empty_delta(head[0]) == _as_one(first, ()) else b""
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

    def take_fragment(self, chunk: bytes) -> str | None:
        """Like `take`, in half the time, for a reader that has no use for the event. Its characters are whole."""
        if type(chunk) is not bytes or not len(rest := chunk.removeprefix(self._head)) < len(chunk) <= self._max_size:
            return None
        escaped, quote, tail = rest.rpartition(b'"')
        if tail not in _USUAL_TAILS:
            return None
        try:
            self._fragments.append(fragment := _decode_string(quote + escaped + quote))
        except ValueError:
            return None
        return fragment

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


def as_batch(frames: re.Match[bytes]) -> tuple[ContentBlockDelta, DeltaBatch] | None:
    """A match of DELTA_FRAMES as one batch, or None unless they are all plain deltas."""
    if (empty := _empty_delta(frames[1])) is None:
        return None
    batch = DeltaBatch(frames[0])
    try:
        batch.fragments = list(map(_decode_string, _strings_in(batch)))
    except ValueError:
        return None
    return _as_one(empty, batch.fragments), batch


def events_in(raw_event: RawEvent) -> Sequence[Event]:
    """The events as the upstream sent them, with a batch split up again."""
    event, raw = raw_event
    if type(raw) is not DeltaBatch or type(event) is not ContentBlockDelta:
        return (event,)
    kind: Callable[..., Delta] = type(event.delta)
    return [ContentBlockDelta(event.index, kind(fragment)) for fragment in raw.fragments]


def _empty_delta(head: bytes) -> ContentBlockDelta | None:
    return plain_delta(head.removeprefix(_NAME) + b'""}}')


def _as_one(first: ContentBlockDelta, fragments: Iterable[str]) -> ContentBlockDelta:
    kind: Callable[..., Delta] = type(first.delta)
    return ContentBlockDelta(first.index, kind("".join(fragments)), first.replayed)
