"""From one frame to one event, allowing for the dialects of relays and compatible servers."""

from tailrace.protocol.errors import ProtocolError
from tailrace.protocol.message.api_error import APIError, reports_error
from tailrace.protocol.message.events import (
    EVENT_TYPES,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageStop,
    Ping,
    RawEvent,
    UnknownEvent,
    encode_event,
    event_from_dict,
)
from tailrace.protocol.repairs import Repair
from tailrace.protocol.stream.fast_path import plain_delta
from tailrace.protocol.wire.sse import Frame, encode_frame
from tailrace.protocol.wire.strict_json import loads, object_in
from tailrace.protocol.wire.structs import read_exactly

_UNNAMED = "message"
# The API sends these with no nulls, so one pass nearly always reads them.
_SIMPLE_EVENTS: dict[str, type[Event]] = {
    "content_block_start": ContentBlockStart,
    "content_block_stop": ContentBlockStop,
    "message_stop": MessageStop,
    "ping": Ping,
}


def parse_frame(frame: Frame, repairs: set[Repair]) -> RawEvent | None:
    """The event in a frame and the bytes to relay for it, or None for a frame that says nothing.

    The bytes are the frame's own, unless something was added to `repairs`.
    """
    # Typing a delta in one pass makes a whole stream twice as fast to read.
    if (
        frame.event == "content_block_delta"
        and frame.data.startswith(b'{"type"')
        and (event := plain_delta(frame.data))
    ):
        return event, frame.raw
    if (kind := _SIMPLE_EVENTS.get(frame.event)) and frame.raw.isascii() and (simple := read_exactly(frame.data, kind)):
        return simple, frame.raw
    try:
        return _parse_any(frame, repairs)
    except ValueError as cause:
        name = f"a {frame.event} event" if frame.event in EVENT_TYPES else "an event"
        raise ProtocolError(f"{name} is malformed: {cause}") from cause


def _parse_any(frame: Frame, repairs: set[Repair]) -> RawEvent | None:
    name, data, raw = frame.event, frame.data, frame.raw
    if not raw.isascii() and (valid := raw.decode(errors="replace").encode()) != raw:
        repairs.add(Repair.INVALID_UTF8)
        data, raw = frame.text.encode(), valid
    fields = object_in(data)
    if name == "error" or (fields and reports_error(fields) and (name == _UNNAMED or "type" in fields)):
        error = APIError.from_body(data)
        if error.body != data:
            repairs.add(Repair.ERROR_SHAPE)
            name, data, raw = "error", error.body, error.as_event()
        fields = loads(data)
    if fields is None:
        repairs.add(_repair_for_dropping(name, data))
        return None
    if not isinstance(fields.get("type"), str) and name != _UNNAMED:
        event = event_from_dict(fields | {"type": name})
        if isinstance(event, UnknownEvent):
            return event, raw
        repairs.add(Repair.EVENT_TYPE)
        return event, encode_event(event)
    event = event_from_dict(fields)
    # Clients go by the name, so two names that they do not know need not agree.
    if event.type != name and (name == _UNNAMED or name in EVENT_TYPES or event.type in EVENT_TYPES):
        repairs.add(Repair.EVENT_NAME)
        raw = encode_frame(event.type, data)
    return event, raw


def _repair_for_dropping(name: str, data: bytes) -> Repair:
    """Why a frame with no JSON object can be dropped. Raises ValueError if it may have held part of the answer."""
    if not data.strip():
        return Repair.EVENT_WITHOUT_DATA
    if data.strip() == b"[DONE]":
        return Repair.TRAILER
    if name == "ping" or (name != _UNNAMED and name not in EVENT_TYPES):
        return Repair.FOREIGN_EVENT
    loads(data)
    raise ValueError("its data is not a JSON object")
