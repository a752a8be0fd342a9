"""The parts of a request that the simulator acts on."""

import re
from typing import Annotated, Any, Literal

import msgspec

from tailrace.protocol.api_error import APIError
from tailrace.protocol.strict_json import loads

_MARKER = re.compile(r"\[(fault|tool|words):([^\[\]]*)\]", re.IGNORECASE)


class Turn(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[dict[str, Any]]

    @property
    def blocks(self) -> list[dict[str, Any]]:
        return [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "".join(str(block.get("text", "")) for block in self.blocks)


class Tool(msgspec.Struct):
    name: str = ""
    input_schema: dict[str, Any] | None = None


class Option(msgspec.Struct):
    """The request's `thinking` or `tool_choice`."""

    type: str = ""
    name: str | None = None
    display: str | None = None


class Prompt(msgspec.Struct):
    model: str
    messages: Annotated[list[Turn], msgspec.Meta(min_length=1)]
    max_tokens: Annotated[int, msgspec.Meta(ge=0)] | None = None
    stream: bool = False
    system: Any = None
    tools: list[Tool] = []
    tool_choice: Option = msgspec.field(default_factory=Option)
    thinking: Option = msgspec.field(default_factory=Option)

    @property
    def input_tokens(self) -> int:
        """One for every four characters of what the model would read."""
        return len(str((self.system, self.tools, [turn.content for turn in self.messages]))) // 4

    @property
    def thinks(self) -> bool:
        return self.thinking.type in ("enabled", "adaptive")

    @property
    def markers(self) -> dict[str, str]:
        """The `[name:value]` instructions in the last user turn."""
        asked = next((turn.text for turn in reversed(self.messages) if turn.role == "user"), "")
        return {name.lower(): value.strip() for name, value in _MARKER.findall(asked)}


def read_prompt(body: bytes) -> Prompt:
    try:
        return msgspec.convert(loads(body), Prompt)
    except ValueError as error:
        raise APIError.new(400, f"The request body is not valid: {error}") from error
