"""What a request may hold when it comes with a browser token. Whatever is not known to be harmless is refused."""

from collections.abc import Iterator
from typing import Any

from tailrace.gateway.accounts.tokens import TokenPermissions
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.blocks import sources_of, with_nested_blocks
from tailrace.protocol.request.body import Pairs, RequestBody
from tailrace.protocol.wire.strict_json import objects_in
from tailrace.recovery.server_tools import defines_server_tool
from tailrace.text import one_line

_FIELDS = {
    *("model", "max_tokens", "messages", "system", "stream", "temperature", "top_p", "top_k", "stop_sequences"),
    *("thinking", "tools", "tool_choice", "metadata", "output_config", "cache_control"),
}
_TURN_FIELDS = {"role", "content"}
_BLOCKS = {"text", "image", "document", "search_result", "thinking", "redacted_thinking", "tool_use", "tool_result"}
# A file or a URL would bring in more than the body's limit.
_SOURCES = {"base64", "text", "content"}


def check_start(permissions: TokenPermissions, requested_model: str, body: RequestBody) -> None:
    """Raises a 403 that names the first thing that the token may not do. It lists models as the page names them."""
    for refused in _refusals(permissions, requested_model, body):
        raise APIError.new(403, f"This token may not use {one_line(refused, 200)}.")


def _refusals(permissions: TokenPermissions, requested_model: str, body: RequestBody) -> Iterator[str]:
    if requested_model not in (permissions.models or ()):
        yield f"the model {requested_model}"
    if body.max_tokens is None or body.max_tokens > (permissions.max_tokens or 0):
        yield f"max_tokens above {permissions.max_tokens}, or leave it out"
    try:
        fields = body.parse_pairs(_without_repeats)
    except ValueError as error:
        raise APIError.new(400, f"A token's request body must be plain JSON: {error}.") from error
    yield from (f"the field {name}" for name in fields if name not in _FIELDS and fields[name] is not None)
    for tool in objects_in(fields.get("tools")):
        if defines_server_tool(tool):
            yield f"the server tool {tool['type']}"
    turns = objects_in(fields.get("messages"))
    yield from (f"{name} in a message" for turn in turns for name in turn if name not in _TURN_FIELDS)
    blocks = objects_in(fields.get("system")) + [block for turn in turns for block in objects_in(turn.get("content"))]
    for block in with_nested_blocks(blocks):
        if str(block.get("type")) not in _BLOCKS:
            yield f"a block of type {block.get('type')}"
        for source in sources_of(block):
            if str(source.get("type")) not in _SOURCES:
                yield f"a source of type {source.get('type')}"


def _without_repeats(pairs: Pairs) -> dict[str, Any]:
    # The upstream might read the value that we did not check.
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key more than once")
    return fields
