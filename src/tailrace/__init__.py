"""Dependable streaming for Claude. Events, blocks and deltas are in `tailrace.types`."""

from importlib import import_module
from typing import TYPE_CHECKING

from tailrace.client.errors import (
    APIConnectionError,
    APITimeoutError,
    AuthenticationError,
    BadRequestError,
    ConflictError,
    ContentTooLargeError,
    InternalServerError,
    NotFoundError,
    OverloadedError,
    PaymentRequiredError,
    PermissionDeniedError,
    RateLimitError,
    StreamCancelled,
)
from tailrace.protocol.api_error import APIError
from tailrace.protocol.assembly import Assembler, assemble
from tailrace.protocol.checker import check_stream
from tailrace.protocol.errors import IncompleteStream, ProtocolError, StreamError
from tailrace.protocol.events import encode_event
from tailrace.protocol.message import Message
from tailrace.protocol.preview import InputPreviewer
from tailrace.protocol.sse import EventTooLarge, Frame, SSEDecoder, encode_frame

__version__ = "0.1.0"

__all__ = [
    "APIConnectionError",
    "APIError",
    "APITimeoutError",
    "Assembler",
    "AsyncClient",
    "AsyncMessageStream",
    "AsyncRecoveringTransport",
    "AsyncToolRunner",
    "AuthenticationError",
    "BadRequestError",
    "Client",
    "ConflictError",
    "ContentTooLargeError",
    "EventTooLarge",
    "Frame",
    "IncompleteStream",
    "InputPreviewer",
    "InternalServerError",
    "Message",
    "MessageStream",
    "NotFoundError",
    "OverloadedError",
    "PaymentRequiredError",
    "PermissionDeniedError",
    "ProtocolError",
    "RateLimitError",
    "RecoveringTransport",
    "SSEDecoder",
    "StreamCancelled",
    "StreamError",
    "TooManyIterations",
    "Tool",
    "ToolLike",
    "ToolRunner",
    "assemble",
    "check_stream",
    "encode_event",
    "encode_frame",
]

# These load httpx2, which a program that only reads streams does not need.
if TYPE_CHECKING:
    from tailrace.client.async_client import AsyncClient
    from tailrace.client.async_stream import AsyncMessageStream
    from tailrace.client.async_tool_runner import AsyncToolRunner
    from tailrace.client.stream import MessageStream
    from tailrace.client.sync_client import Client
    from tailrace.client.tool import Tool
    from tailrace.client.tool_loop import ToolLike, TooManyIterations
    from tailrace.client.tool_runner import ToolRunner
    from tailrace.client.transport import AsyncRecoveringTransport, RecoveringTransport
else:
    _MODULE_OF = {
        "AsyncClient": "async_client",
        "AsyncMessageStream": "async_stream",
        "AsyncToolRunner": "async_tool_runner",
        "MessageStream": "stream",
        "Client": "sync_client",
        "Tool": "tool",
        "ToolLike": "tool_loop",
        "TooManyIterations": "tool_loop",
        "ToolRunner": "tool_runner",
        "AsyncRecoveringTransport": "transport",
        "RecoveringTransport": "transport",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
        return getattr(import_module(f"tailrace.client.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULE_OF]
