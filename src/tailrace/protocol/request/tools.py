"""The tools that a request defines."""

from collections.abc import Iterator
from typing import Any

from tailrace.protocol.request.body import RequestBody, remembered
from tailrace.protocol.wire.strict_json import objects_in


def tools_in(body: RequestBody) -> list[dict[str, Any]]:
    """The definitions in `tools`, and those that `tool_addition` blocks in the messages add."""
    return [*body.objects("tools"), *_added_tools(body)]


@remembered
def kinds_of_tools_in(body: RequestBody) -> list[dict[str, Any]]:
    """Each different `type` among the tools, with its `allowed_callers`. They are few, however many tools there are."""
    typed = (tool for tool in tools_in(body) if tool.get("type"))
    kinds = ({"type": tool["type"], "allowed_callers": tool.get("allowed_callers")} for tool in typed)
    return [*{str(kind): kind for kind in kinds}.values()]


@remembered
def _added_tools(body: RequestBody) -> list[dict[str, Any]]:
    return [*_added_in(body.objects("messages"))] if body.contains(b'"tool_addition"') else []


def _added_in(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    blocks = [block for message in messages for block in objects_in(message.get("content"))]
    # A compaction keeps the additions of the messages that it replaced.
    blocks += [change for block in blocks for change in objects_in(block.get("tool_changes"))]
    for block in blocks:
        if block.get("type") == "tool_addition":
            for tool in objects_in(block.get("tool")):
                yield from objects_in(tool.get("definition"))
