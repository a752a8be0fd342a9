"""Dependable streaming for Claude. Events, blocks and deltas are in `tailrace.types`."""

from tailrace.protocol.api_error import APIError
from tailrace.protocol.assembly import Assembler, assemble
from tailrace.protocol.checker import check_stream
from tailrace.protocol.errors import IncompleteStream, ProtocolError, StreamError
from tailrace.protocol.events import encode_event
from tailrace.protocol.message import Message
from tailrace.protocol.sse import EventTooLarge, Frame, SSEDecoder, encode_frame

__version__ = "0.1.0"

__all__ = [
    "APIError",
    "Assembler",
    "EventTooLarge",
    "Frame",
    "IncompleteStream",
    "Message",
    "ProtocolError",
    "SSEDecoder",
    "StreamError",
    "assemble",
    "check_stream",
    "encode_event",
    "encode_frame",
]
