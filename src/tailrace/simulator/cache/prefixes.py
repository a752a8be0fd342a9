"""Reads a prompt as the cache does: as a row of positions, each with a hash of all that comes up to it."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tailrace.protocol.wire.strict_json import objects_in
from tailrace.simulator.requests.prompt import Prompt, as_blocks, is_thinking, refusal

LIFETIMES = {"5m": 300, "1h": 3600}

_MAX_BREAKPOINTS = 4
_ORDERED_FIELDS = ("input", "input_schema", "input_examples")


class Part(NamedTuple):
    level: str
    role: str
    block: dict[str, Any]


class Position(NamedTuple):
    level: str
    type: Any
    content: str
    """A hash of this block alone."""
    prefix: str
    tokens: int
    """The tokens up to the end of this block."""


def parts_of(prompt: Prompt) -> list[Part]:
    tools = [tool for tool in objects_in(prompt.tool_definitions) if not tool.get("defer_loading")]
    system = objects_in(as_blocks(prompt.system or []))
    # The API takes out the attribution that Claude Code puts first.
    if system and str(system[0].get("text")).startswith("x-anthropic-billing-header"):
        del system[0]
    return [
        *(Part("tools", "", tool) for tool in tools if not _is_web_search(tool)),
        # Turning web search on changes the system prompt, and leaves the other tools cached.
        *(Part("system", "", block) for block in [*filter(_is_web_search, tools), *system]),
        *(Part("messages", turn.role, block) for turn in prompt.messages for block in turn.blocks),
    ]


def breakpoints_of(prompt: Prompt, parts: list[Part]) -> dict[int, int]:
    """Return the lifetime at each marked position, in order. Raise the 400 that the API would answer with."""
    marked = {at: _lifetime(marker) for at, part in enumerate(parts) for marker in _markers_in(part.block)}
    eligible = [at for at, part in enumerate(parts) if not is_thinking(part.block)]
    if (automatic := prompt.fields.get("cache_control")) is not None and eligible:
        lifetime = _lifetime(automatic)
        if marked.setdefault(eligible[-1], lifetime) != lifetime:
            raise refusal("cache_control: the last block has a cache_control with another ttl")
    if len(marked) > _MAX_BREAKPOINTS:
        raise refusal(
            f"A maximum of {_MAX_BREAKPOINTS} blocks with cache_control may be provided. Found {len(marked)}."
        )
    if (lifetimes := list(marked.values())) != sorted(lifetimes, reverse=True):
        raise refusal("cache_control: a ttl='1h' block must not come after a ttl='5m' block")
    return marked


def settings_of(prompt: Prompt, parts: list[Part]) -> dict[str, Any]:
    """Return what else each level depends on."""
    fields, blocks = prompt.fields, [inner for part in parts for inner in _with_inner(part.block)]
    cites = any(block.get("citations") == {"enabled": True} for block in blocks)
    has_images = any(block.get("type") == "image" for block in blocks)
    effort = fields.get("output_config", {}).get("effort")
    return {
        "tools": prompt.model,
        "system": [speed_of(prompt), cites, prompt.output_config.format],
        "messages": [fields.get("tool_choice", {"type": "auto"}), has_images, fields.get("thinking"), effort],
    }


def speed_of(prompt: Prompt) -> Any:
    return prompt.fields.get("speed") or "standard"


def positions_of(parts: list[Part], settings: dict[str, Any]) -> list[Position]:
    positions, running, characters = [], hashlib.sha256(), 0
    levels = list(settings)
    for level, role, block in parts:
        plain = _without_notation(block)
        content = hashlib.sha256(json.dumps([level, role, plain], sort_keys=True).encode()).hexdigest()
        in_force = [settings[name] for name in levels[: levels.index(level) + 1]]
        running.update(json.dumps([content, in_force], sort_keys=True).encode())
        characters += _characters_in(plain)
        positions.append(Position(level, block.get("type"), content, running.hexdigest(), characters // 4))
    return positions


def _is_web_search(tool: dict[str, Any]) -> bool:
    return str(tool.get("type")).startswith("web_search")


def _with_inner(block: dict[str, Any]) -> list[dict[str, Any]]:
    return [block, *objects_in(block.get("content"))]


def _markers_in(block: dict[str, Any]) -> Iterator[Any]:
    return (one["cache_control"] for one in _with_inner(block) if one.get("cache_control") is not None)


def _lifetime(marker: Any) -> int:
    if not (isinstance(marker, dict) and marker.get("type") == "ephemeral" and marker.get("ttl", "5m") in [*LIFETIMES]):
        raise refusal('cache_control: expected {"type": "ephemeral"}, with a ttl of "5m" or "1h" if any')
    return LIFETIMES[marker.get("ttl", "5m")]


def _without_notation(block: dict[str, Any]) -> dict[str, Any]:
    plain = {name: value for name, value in block.items() if value is not None and name != "cache_control"}
    if isinstance(content := as_blocks(plain.get("content")), list):
        plain["content"] = [_without_notation(inner) for inner in objects_in(content)]
    # The model reads these as text, so the order of their keys is part of the prompt.
    return plain | {name: json.dumps(plain[name], ensure_ascii=False) for name in _ORDERED_FIELDS if name in plain}


def _characters_in(value: Any) -> int:
    if isinstance(value, dict):
        return _characters_in([part for name, part in value.items() if name != "type"])
    return sum(map(_characters_in, value)) if isinstance(value, list) else len(str(value))
