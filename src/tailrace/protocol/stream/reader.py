"""From the bytes of a response to events that are known to make one message."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tailrace.protocol.errors import IncompleteStream, ProtocolError, StreamError
from tailrace.protocol.message.api_error import APIError, reports_error
from tailrace.protocol.message.events import (
    EVENT_TYPES,
    ContentBlockDelta,
    ErrorEvent,
    MessageDelta,
    MessageStart,
    MessageStop,
    RawEvent,
    encode_event,
)
from tailrace.protocol.message.usage import Usage
from tailrace.protocol.repairs import Repair
from tailrace.protocol.stream.fast_path import DELTA_FRAMES, DeltaFastPath, as_batch, is_plain
from tailrace.protocol.stream.parse import parse_frame
from tailrace.protocol.stream.sequence import Sequence
from tailrace.protocol.wire.sse import BOM, DEFAULT_MAX_EVENT_SIZE, EventTooLarge, Frame, SSEDecoder
from tailrace.protocol.wire.strict_json import object_in

_CONTENT_TYPES = EVENT_TYPES - {"ping", "message_stop", "error"}
# A comment, a field, or as much of a field's name as a cut has left.
_BEGINS_AS_SSE = re.compile(rb"(?:event|data|id|retry)?(?:[:\r\n]|\Z)|[adeinrtvy]{1,4}\Z|\xef\xbb?\Z")


class EventReader:
    """Yields each event with the bytes that a relay should send for it: its own, unless it needed a repair.

    Call `feed` for each chunk and `close` at the end. Either raises a StreamError when there can be no whole message.
    """

    def __init__(self, max_event_size: int = DEFAULT_MAX_EVENT_SIZE) -> None:
        self._decoder = SSEDecoder(max_event_size)
        self.sequence = Sequence()
        self.repairs = self._decoder.repairs
        self._error: StreamError | None = None
        self._output_tokens = 0
        self.is_in_another_format = False
        """Set if the body is not a Messages stream at all. Unlike damage, that would recur on the next attempt."""

    @property
    def filler(self) -> bytes:
        """The comments and blank lines since the last event."""
        return self._decoder.filler

    @property
    def failed(self) -> bool:
        return self._error is not None

    def feed(self, chunk: bytes) -> Iterator[RawEvent]:
        """Yields an `error` event like any other; `close` raises it."""
        sequence = self.sequence
        if self._error and not sequence.ended:
            raise self._error
        try:
            frames, too_large = self._decoder.feed(chunk), None
        except EventTooLarge as error:
            frames, too_large = error.frames, error
        try:
            for frame in frames:
                if sequence.ended:
                    self._drop_trailer(frame)
                    continue
                try:
                    parsed = parse_frame(frame, self.repairs)
                except ProtocolError:
                    fields = object_in(frame.data) if sequence.message_id is None else None
                    self.is_in_another_format = bool(fields and "type" not in fields and frame.event not in EVENT_TYPES)
                    raise
                if parsed and type(parsed[0]) is not ContentBlockDelta:
                    if type(event := parsed[0]) is MessageStart:
                        parsed = self._repair_start(event, parsed[1])
                    elif type(event) is MessageDelta:
                        parsed = self._repair_delta(event, parsed[1])
                    elif type(event) is ErrorEvent:
                        self._error = APIError.from_body(frame.text.encode())
                if parsed:
                    sequence.add(parsed[0])
                    yield parsed
            if too_large:
                if not sequence.ended:
                    raise too_large
                self.repairs.add(Repair.TRAILER)
        except StreamError as error:
            # Reading on would give a message with a hole in it.
            self._error = error
            raise

    def feed_batched(self, chunk: bytes) -> Iterable[RawEvent]:
        """Like `feed`, but adjacent deltas of one block may come as one event, whose bytes are a `DeltaBatch`."""
        return self.feed(chunk) if 13 in chunk else self._feed_around_batches(chunk)

    def fast_path_after(self, last: RawEvent) -> DeltaFastPath | None:
        """A short cut for the chunks that follow a plain delta. The first one that it refuses must be fed here."""
        event, raw = last
        if type(event) is ContentBlockDelta and is_plain(event) and self._skips_decoder(event, b""):
            return DeltaFastPath(event, raw, self._decoder.max_event_size)
        return None

    def close(self) -> list[RawEvent]:
        """Mark the end of the bytes. Returns `message_stop` if that is all that was missing."""
        if self.sequence.ended and self._decoder.unfinished.strip():
            self.repairs.add(Repair.TRAILER)
        if self._error:
            raise self._error
        if self.sequence.ended:
            return []
        if not self.sequence.whole:
            error = self._why_not_whole()
            self.is_in_another_format = isinstance(error, ProtocolError)
            raise error
        return self.add_stop()

    def add_stop(self) -> list[RawEvent]:
        """The `message_stop` that a whole message lacks."""
        self.repairs.add(Repair.MISSING_MESSAGE_STOP)
        stop = MessageStop()
        self.sequence.add(stop)
        return [(stop, encode_event(stop))]

    def _feed_around_batches(self, chunk: bytes) -> Iterator[RawEvent]:
        position = 0
        for frames in DELTA_FRAMES.finditer(chunk):
            if position < frames.start():
                yield from self.feed(chunk[position : frames.start()])
            position = frames.start()
            if (raw_event := as_batch(frames)) and self._skips_decoder(*raw_event):
                position = frames.end()
                yield raw_event
        yield from self.feed(chunk[position:])

    def _skips_decoder(self, delta: ContentBlockDelta, raw: bytes) -> bool:
        """Whether `feed` would take these frames as they are. Deltas change nothing in the sequence."""
        decoder = self._decoder
        in_place = decoder.between_frames and not self._error and len(raw) <= decoder.max_event_size
        return in_place and self.sequence.takes(delta)

    def _repair_start(self, event: MessageStart, raw: bytes) -> RawEvent | None:
        if (message := event.message).id == self.sequence.message_id:
            self.repairs.add(Repair.REPEATED_MESSAGE_START)
            return None
        if message.usage is None:
            # Stock clients crash without usage, so the bytes get placeholders. The event keeps the counts unknown.
            self.repairs.add(Repair.MISSING_USAGE)
            return event, encode_event(replace(event, message=replace(message, usage=Usage(0, 0))))
        if message.usage.output_tokens is not None:
            self._output_tokens = message.usage.output_tokens
        return event, raw

    def _repair_delta(self, event: MessageDelta, raw: bytes) -> RawEvent:
        if (usage := event.usage or Usage()).output_tokens is None:
            self.repairs.add(Repair.MISSING_USAGE)
            return event, encode_event(replace(event, usage=replace(usage, output_tokens=self._output_tokens)))
        self._output_tokens = usage.output_tokens
        return event, raw

    def _drop_trailer(self, frame: Frame) -> None:
        self.repairs.add(Repair.TRAILER)
        kind = str((object_in(frame.data) or {}).get("type", frame.event))
        if kind in _CONTENT_TYPES and not self._error:
            self._error = ProtocolError(f"{kind} came after message_stop")

    def _why_not_whole(self) -> StreamError:
        if self.sequence.message_id is None:
            body = (self._decoder.filler + self._decoder.unfinished).removeprefix(BOM).strip()
            fields = object_in(body)
            if fields is not None and reports_error(fields):
                self.repairs.add(Repair.ERROR_BODY)
                return APIError.from_body(body)
            if fields is not None and fields.get("type") == "message":
                return ProtocolError(
                    'the body is a JSON message, not an event stream: "stream": true was missing or ignored'
                )
            if fields is not None or body.startswith(b"<"):
                return ProtocolError(f"the body is {'HTML' if fields is None else 'JSON'}, not an event stream")
            if not _BEGINS_AS_SSE.match(body):
                return ProtocolError("the body is not an event stream")
        return IncompleteStream(f"the stream ended {self.sequence.describe_position()}")
