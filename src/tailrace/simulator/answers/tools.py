"""Chooses the tools that the default answer uses."""

import re
from typing import Any, NamedTuple

from tailrace.simulator.reply import Reply
from tailrace.simulator.requests import web_search
from tailrace.simulator.requests.prompt import Prompt
from tailrace.simulator.schemas.sample import sample

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_A-Za-z]+")
_VAGUE_WORDS = {"get", "fetch", "find", "list", "look", "lookup", "up", "check", "current", "tool", "by", "for", "id"}
_MAX_QUERY = 100


class ToolUse(NamedTuple):
    searches: bool
    calls: list[tuple[str, dict[str, Any]]]


def tools_to_use(reply: Reply, prompt: Prompt) -> ToolUse:
    searches = web_search.offered_in(prompt) is not None
    chooses = reply.use_tools or "use-tools" in prompt.markers
    named = _named_in_question(prompt) if chooses else []
    if name := prompt.tool_choice.name or prompt.markers.get("tool"):
        names = [name]
    elif prompt.tool_choice.type == "any":
        names = named or [tool.name for tool in prompt.tools[:1]]
    elif chooses and prompt.question and prompt.tool_choice.type != "none":
        names = named or [web_search.NAME] * searches
    else:
        names = []
    if searches and names == [web_search.NAME]:
        return ToolUse(True, [])
    return ToolUse(False, [(name, _input_for(name, prompt)) for name in names])


def query_for(prompt: Prompt) -> str:
    return " ".join(prompt.question.split())[:_MAX_QUERY] or "example"


def _named_in_question(prompt: Prompt) -> list[str]:
    """`get_weather` is named by any question with the word "weather"."""
    names = [tool.name for tool in prompt.tools if tool.input_schema is not None]
    asked = _words_in(prompt.question) if names else set()
    named = [name for name in names if (words := _words_in(name)) and (words - _VAGUE_WORDS or words) <= asked]
    return named[:1] if prompt.tool_choice.disable_parallel_tool_use else named


def _words_in(text: str) -> set[str]:
    return {word.casefold().removesuffix("s") for word in _WORD.findall(text)}


def _input_for(name: str, prompt: Prompt) -> dict[str, Any]:
    for index, tool in enumerate(prompt.tools):
        if tool.name == name:
            schema = (tool.input_schema or {}) | {"type": "object"}
            made_up: dict[str, Any] = sample(schema, f"tools.{index}.input_schema", items=0)
            return made_up
    return {}
