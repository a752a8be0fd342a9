"""How events change the parts of a message that lie outside its content."""

from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from tailrace.protocol.message.blocks import FallbackBlock
from tailrace.protocol.message.events import ContentBlockStart, Event, MessageDelta, MessageStart, Rewind
from tailrace.protocol.message.message import Message
from tailrace.protocol.wire.structs import Wire

_W = TypeVar("_W", bound=Wire)


def fold_envelope(message: Message | None, event: Event) -> Message | None:
    """The message after `event`: its model, stop fields and usage. Content stays as `message_start` gave it."""
    if message is None:
        return event.message if isinstance(event, MessageStart) else None
    if type(event) is MessageDelta:
        beside_delta = {
            # Counts are running totals, and compaction can lower them: replace, never add.
            "usage": _overlaid(message.usage, event.usage) if message.usage and event.usage else event.usage,
            "context_management": event.context_management,
            "input_transformations": event.input_transformations,
        }
        return replace(_overlaid(message, event.delta), **_reported(beside_delta))
    if type(event) is ContentBlockStart and type(block := event.content_block) is FallbackBlock:
        return replace(message, model=block.to.model)
    if type(event) is Rewind:
        # The message goes on, so whatever said that it had stopped is taken back too.
        return event.message or replace(message, stop_reason=None, stop_sequence=None, stop_details=None)
    return message


def _overlaid(known: _W, later: Wire) -> _W:
    return replace(known, **_reported(asdict(later)) | {"extra": known.extra | _reported(later.extra)})


def _reported(fields: dict[str, Any]) -> dict[str, Any]:
    # A null or absent field erases nothing.
    return {name: value for name, value in fields.items() if value is not None}
