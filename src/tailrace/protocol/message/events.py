"""The events of a Messages stream."""

from typing import Any, cast, get_args

import msgspec

from tailrace.protocol.message.blocks import Block
from tailrace.protocol.message.deltas import Delta
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Usage
from tailrace.protocol.wire.sse import encode_frame
from tailrace.protocol.wire.strict_json import dumps
from tailrace.protocol.wire.structs import UNKNOWN, Tagged, Wire, read_member


class _Event(Tagged, dict=True):
    # It is not a field, so it is in neither the event's JSON nor its equality.
    id = cast("int | None", None)
    """The event's position in a resumable stream, if a client read it from one."""


class MessageStart(_Event, tag="message_start"):
    message: Message


class ContentBlockStart(_Event, tag="content_block_start"):
    index: int
    content_block: Block


class ContentBlockDelta(_Event, tag="content_block_delta"):
    index: int
    delta: Delta
    replayed: bool | None = None
    """True when an earlier response of the same turn has already shown this delta."""


class ContentBlockStop(_Event, tag="content_block_stop"):
    index: int
    incomplete: bool | None = None
    """True when the block is withdrawn. The next block then takes its index."""


class MessageChanges(Wire):
    stop_reason: str | None = None
    stop_sequence: str | None = None
    stop_details: dict[str, Any] | None = None
    container: dict[str, Any] | None = None


class MessageDelta(_Event, tag="message_delta"):
    delta: MessageChanges = msgspec.field(default_factory=MessageChanges)
    usage: Usage | None = None
    context_management: dict[str, Any] | None = None
    input_transformations: list[Any] | None = None


class MessageStop(_Event, tag="message_stop"):
    pass


class Ping(_Event, tag="ping"):
    pass


class ErrorDetail(Wire):
    type: str
    message: str
    details: Any = None


class ErrorEvent(_Event, tag="error"):
    """An `error` event. The body of an HTTP error has the same form."""

    error: ErrorDetail
    request_id: str | None = None


class Rewind(_Event, tag="rewind"):
    """Drop the blocks from `index` on, open or closed. Tailrace sends it only to a reader that has asked for it."""

    index: int
    message: Message | None = None
    """Set if `index` is 0. It replaces the message of `message_start`."""


class UnknownEvent(_Event, tag=UNKNOWN):
    """An event of a type that this version does not know. All its fields are in `extra`."""


Event = (
    MessageStart
    | ContentBlockStart
    | ContentBlockDelta
    | ContentBlockStop
    | MessageDelta
    | MessageStop
    | Ping
    | ErrorEvent
    | Rewind
    | UnknownEvent
)

RawEvent = tuple[Event, bytes]
"""An event, and the bytes that a relay sends for it."""

EVENT_TYPES = frozenset(kind.__struct_config__.tag for kind in get_args(Event)) - {UNKNOWN}


def event_from_dict(fields: dict[str, Any]) -> Event:
    """Raises ValueError if a known event lacks a field that it needs, or has one of the wrong type."""
    event: Event = read_member(fields, Event)
    return event


def encode_event(event: Event) -> bytes:
    return encode_frame(event.type, dumps(event.to_dict()))


PING = encode_event(Ping())


def bytes_of(raw_events: list[RawEvent]) -> bytes:
    return raw_events[0][1] if len(raw_events) == 1 else b"".join([raw for _, raw in raw_events])


def size_of(raw_events: list[RawEvent]) -> int:
    return sum([len(raw) for _, raw in raw_events])
