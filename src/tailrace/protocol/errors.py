"""The ways in which a stream is not a message."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tailrace.protocol.message import Message


class StreamError(Exception):
    """The stream did not give a whole message."""

    partial: "Message | None" = None
    """What had arrived, or None if not even `message_start` had."""


class IncompleteStream(StreamError):
    """The stream ended before its message did."""


class ProtocolError(StreamError):
    """The stream holds something that a Messages stream cannot."""
