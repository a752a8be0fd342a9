"""What decides whether two requests share a prompt cache, as hashes, and where two of them differ."""

from typing import Any, NamedTuple

import msgspec

from tailrace.gateway.cache.blocks import Blocks, Kind, Level, each_digest, mark_of, packed
from tailrace.gateway.cache.hashing import Hasher
from tailrace.gateway.cache.reader import MOST_BLOCKS, BlockReader
from tailrace.gateway.capacity.parsing_process import ParsingProcess
from tailrace.protocol.message.models import undated
from tailrace.protocol.request.body import RequestBody

SETTINGS = {
    "thinking": Level.TOOLS,
    "output_config.effort": Level.TOOLS,
    "output_config.format": Level.SYSTEM,
    "speed": Level.SYSTEM,
    "tool_choice": Level.MESSAGES,
}
"""The first level of the cache that a change of each setting can lose."""
SWITCHING_BLOCKS = {Kind.CITABLE: ("citations", Level.SYSTEM), Kind.IMAGE: ("images", Level.MESSAGES)}
"""The first block of one of these kinds acts like a change of a setting, wherever it stands."""

_DEFAULTS: dict[str, Any] = {"speed": "standard", "tool_choice": {"type": "auto"}}


class Place(NamedTuple):
    level: Level
    at: str


class Fingerprint(msgspec.Struct, frozen=True, array_like=True):
    settings: dict[str, bytes]
    blocks: Blocks
    """The whole prompt. A position counts from its first block."""
    system_start: int
    messages_start: int
    breakpoints: list[int]
    lifetime: int
    """The seconds for which the last breakpoint's entry lives."""

    @property
    def marked_length(self) -> int:
        """How many blocks the request asks to have cached."""
        return self.breakpoints[-1] + 1 if self.breakpoints else 0

    def start_of(self, level: Level) -> int:
        return {Level.TOOLS: 0, Level.SYSTEM: self.system_start, Level.MESSAGES: self.messages_start}[level]

    def place_of(self, position: int) -> Place:
        level = next(level for level in reversed(Level) if self.start_of(level) <= position)
        return Place(level, f"{level}[{self.blocks.index_of(position)}]")

    def share_of(self, length: int, tokens: int) -> int:
        """Estimate how many of the prompt's tokens are in its first blocks."""
        whole = self.blocks.length
        return tokens if length >= whole else tokens * self.blocks.size_of(0, length) // self.blocks.size_of(0, whole)

    def length_shared_with(self, other: "Fingerprint") -> int:
        ours, theirs = self.blocks.digests, other.blocks.digests
        if ours.startswith(theirs) or theirs.startswith(ours):
            return min(self.blocks.length, other.blocks.length)
        pairs = zip(each_digest(ours), each_digest(theirs), strict=False)
        return next(position for position, (one, another) in enumerate(pairs) if one != another)

    def first_difference_from(self, earlier: "Fingerprint") -> Place | None:
        """Return the first part in which this request does not repeat what the earlier one had cached."""
        shared = self.length_shared_with(earlier)
        if shared >= earlier.marked_length:
            return None
        theirs = earlier.place_of(shared)
        ours = self.place_of(shared) if shared < self.blocks.length else theirs
        # If one of them has more tools or system blocks, the other is already at the next level.
        return min(ours, theirs, key=lambda place: list(Level).index(place.level))


def model_digest(model: str, hasher: Hasher) -> bytes:
    return hasher.digest(packed(undated(model.lower())))


async def fingerprint_of(
    body: RequestBody, reader: BlockReader, hasher: Hasher, parser: ParsingProcess
) -> Fingerprint | None:
    """Return None for a prompt that is too large, or that the upstream will refuse."""
    try:
        tools, system, messages = [
            await reader.read(body.members[level], level, hasher, parser) if body.has(level) else Blocks()
            for level in Level
        ]
    except (ValueError, RecursionError):
        return None
    blocks = Blocks.joined([tools, system, messages])
    if not messages.length or blocks.length > MOST_BLOCKS:
        return None
    if automatic := mark_of(body.value("cache_control")):
        blocks = blocks._replace(marks=blocks.marks[:-1] + automatic.to_bytes())
    breakpoints = blocks.breakpoints()
    lifetime = 60 * blocks.marks[breakpoints[-1]] if breakpoints else 0
    settings = {name: hasher.digest(packed(value)) for name, value in _settings_in(body).items()}
    return Fingerprint(settings, blocks, tools.length, tools.length + system.length, breakpoints, lifetime)


def _settings_in(body: RequestBody) -> dict[str, Any]:
    """Return those that differ from their defaults."""
    found = {}
    for name in SETTINGS:
        field, _, inner = name.partition(".")
        if field in body.members:
            found[name] = body.object(field).get(inner) if inner else body.value(field)
    return {name: value for name, value in found.items() if value not in (None, _DEFAULTS.get(name))}
