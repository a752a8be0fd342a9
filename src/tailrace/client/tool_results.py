"""What goes back to the model for one call."""

import logging
from typing import Any

import msgspec

from tailrace.protocol.blocks import ToolUseBlock
from tailrace.protocol.strict_json import dumps

_BLOCK_FIELDS = {"text": "text", "image": "source", "document": "source", "search_result": "content"}

_log = logging.getLogger("tailrace.client")

Result = dict[str, Any]


def returned(call: ToolUseBlock, value: Any) -> Result:
    """Text and a list of content blocks go as they are, and anything else as JSON."""
    result = {"type": "tool_result", "tool_use_id": call.id}
    if value is None:
        return result
    if not (isinstance(value, str) or (isinstance(value, list) and value and all(map(_is_block, value)))):
        value = msgspec.json.encode(value, enc_hook=_as_json).decode()
    return result | {"content": value}


def refused(call: ToolUseBlock, reason: str) -> Result:
    return returned(call, reason) | {"is_error": True}


def invalid_json(call: ToolUseBlock) -> Result:
    return refused(call, dumps({"INVALID_JSON": call.partial_json}).decode())


def raised(call: ToolUseBlock, error: Exception) -> Result:
    _log.warning("the tool %r raised", call.name, exc_info=error)
    return refused(call, f"{type(error).__name__}: {error}")


def _is_block(item: Any) -> bool:
    return isinstance(item, dict) and _BLOCK_FIELDS.get(str(item.get("type")), "") in item


def _as_json(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
