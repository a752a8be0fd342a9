"""The content blocks of a request, at any depth."""

from collections.abc import Iterable, Iterator
from typing import Any

from tailrace.protocol.wire.strict_json import objects_in


def with_nested_blocks(parts: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield these turns or blocks, and all within them. A tool's input is left out, since it may look like a block."""
    left = list(parts)
    while left:
        yield (part := left.pop())
        for holder in (*sources_of(part), part):
            left += objects_in(holder.get("content"))


def sources_of(block: dict[str, Any]) -> list[dict[str, Any]]:
    return objects_in(block.get("source"))
