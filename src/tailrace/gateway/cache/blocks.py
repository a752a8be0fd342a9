"""A prompt's tools, system blocks and message blocks, as hashes. A difference in notation alone changes no hash."""

import json
import re
import struct
from array import array
from collections.abc import Iterable, Iterator
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple, Self

import msgspec

from tailrace.gateway.cache.hashing import DIGEST_SIZE, Hasher
from tailrace.gateway.cache.long_strings import original_size
from tailrace.protocol.wire.strict_json import as_text, objects_in

# The model reads these as they are written, so the order of their keys counts.
_FREE_FORM = ("input", "input_schema", "input_examples")
# Claude Code puts this first in `system`, with a value that varies. The API leaves it out of the prompt.
_ATTRIBUTION = "x-anthropic-billing-header:"
# A pattern that begins with one fixed character is searched many times as fast.
_TIME, _DATE = re.compile(rb":(?<=\d:)\d\d"), re.compile(rb"-(?<=\d{4}-)\d\d-\d\d")
_four_bytes = struct.Struct("I").pack
_pack = msgspec.msgpack.Encoder(order="sorted").encode


class Level(StrEnum):
    """In the order of the prompt. Each value is a field of the request."""

    TOOLS = "tools"
    SYSTEM = "system"
    MESSAGES = "messages"


class Kind(IntEnum):
    OTHER = 0
    CALL = 1
    RESULT = 2
    IMAGE = 3
    CITABLE = 4
    COMPACTION = 5


class Mark(IntEnum):
    """A block's `cache_control`. The value is the lifetime in minutes."""

    NONE = 0
    SHORT = 5
    LONG = 60


_KINDS = {"tool_use": Kind.CALL, "tool_result": Kind.RESULT, "image": Kind.IMAGE, "compaction": Kind.COMPACTION}
_MARKED = re.compile(rb"[^\0]")


class Blocks(NamedTuple):
    """Each field has one entry for each block. They are bytes, so that thousands are joined and compared at once."""

    digests: bytes = b""
    kinds: bytes = b""
    marks: bytes = b""
    from_assistant: bytes = b""
    indexes: bytes = b""
    """The place in `tools`, `system` or `messages`, in four bytes."""
    sizes: bytes = b""
    """Also in four bytes."""
    undated: bytes = b""
    """Only for `system`: the digests, but of a block that holds a time or a date, without its digits."""

    @classmethod
    def joined(cls, parts: Iterable["Blocks"]) -> Self:
        return cls(*map(b"".join, zip(*parts, strict=True)))

    @property
    def length(self) -> int:
        return len(self.marks)

    def digests_of(self, start: int, end: int) -> bytes:
        return self.digests[start * DIGEST_SIZE : end * DIGEST_SIZE]

    def index_of(self, position: int) -> int:
        return array("I", self.indexes)[position]

    def size_of(self, start: int, end: int) -> int:
        return sum(array("I", self.sizes)[start:end])

    def breakpoints(self) -> list[int]:
        return [found.start() for found in _MARKED.finditer(self.marks)] if self.marks.strip(b"\0") else []


def each_digest(digests: bytes) -> list[bytes]:
    return [digests[at : at + DIGEST_SIZE] for at in range(0, len(digests), DIGEST_SIZE)]


def mark_of(cache_control: object) -> Mark:
    if not isinstance(cache_control, dict):
        return Mark.NONE
    return Mark.LONG if cache_control.get("ttl") == "1h" else Mark.SHORT


def blocks_in(item: Any, level: Level, index: int, hasher: Hasher) -> Iterator[Blocks]:
    """Yield the blocks of one entry of `tools`, `system` or `messages`. It takes the item apart."""
    if not isinstance(item, dict) or _is_outside_prompt(item, level, index):
        return
    role, blocks = (item.get("role"), _as_blocks(item.get("content"))) if level is Level.MESSAGES else (None, [item])
    for block in blocks:
        mark = _normalise(block)
        data = packed([role, block])
        digest, size = hasher.digest(data), _four_bytes(original_size(data, hasher))
        undated = _undated(block, digest, hasher) if level is Level.SYSTEM else b""
        about = _kind_of(block).to_bytes(), mark.to_bytes(), (role == "assistant").to_bytes()
        yield Blocks(digest, *about, _four_bytes(index), size, undated)


def packed(value: Any) -> bytes:
    try:
        return _pack(value)
    except (UnicodeEncodeError, OverflowError):
        return json.dumps(value, sort_keys=True).encode()


def _is_outside_prompt(item: dict[str, Any], level: Level, index: int) -> bool:
    if level is Level.TOOLS:
        return item.get("defer_loading") is True
    return level is Level.SYSTEM and index == 0 and str(item.get("text")).startswith(_ATTRIBUTION)


def _as_blocks(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects_in(content)


def _normalise(block: dict[str, Any]) -> Mark:
    """Take out what the model does not read, and return the block's mark."""
    mark = mark_of(block.pop("cache_control", None))
    for name, value in list(block.items()):
        if value is None:
            del block[name]
        elif name in _FREE_FORM:
            block[name] = as_text(value)
    if block.get("type") == "tool_result":
        block["content"] = _as_blocks(block.get("content"))
        mark = max([mark, *map(_normalise, block["content"])])
    return mark


def _kind_of(block: dict[str, Any]) -> Kind:
    if isinstance(citations := block.get("citations"), dict) and citations.get("enabled"):
        return Kind.CITABLE
    return _KINDS.get(str(block.get("type")), Kind.OTHER)


def _undated(block: dict[str, Any], digest: bytes, hasher: Hasher) -> bytes:
    text = str(block.get("text")).encode(errors="replace")
    return hasher.digest(text.translate(None, b"0123456789")) if _TIME.search(text) or _DATE.search(text) else digest
