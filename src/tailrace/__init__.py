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
    "Cost",
    "CredentialsError",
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
    "Prices",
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
    "price",
]

# A program that only reads streams needs none of these, and the clients load httpx2.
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
    from tailrace.credentials.lease import CredentialsError
    from tailrace.prices.cost import Cost
    from tailrace.prices.price_list import Prices
    from tailrace.prices.tariff import price
else:
    _MODULE_OF = {
        "AsyncClient": "client.async_client",
        "AsyncMessageStream": "client.async_stream",
        "AsyncToolRunner": "client.async_tool_runner",
        "MessageStream": "client.stream",
        "Client": "client.sync_client",
        "Tool": "client.tool",
        "ToolLike": "client.tool_loop",
        "TooManyIterations": "client.tool_loop",
        "ToolRunner": "client.tool_runner",
        "AsyncRecoveringTransport": "client.transport",
        "RecoveringTransport": "client.transport",
        "CredentialsError": "credentials.lease",
        "Cost": "prices.cost",
        "Prices": "prices.price_list",
        "price": "prices.tariff",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
        return getattr(import_module(f"tailrace.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULE_OF]
