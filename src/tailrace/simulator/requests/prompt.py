"""The parts of a request that the simulator acts on."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.wire.strict_json import loads

_MARKER = re.compile(
    r"\[(?:(fault|tool|words|continuation|cached|cut|thinking|search|file|bytes|batch):([^\[\]]*)"
    r"|(cut|cited|use-tools))\]",
    re.IGNORECASE,
)
SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_MAX_DEPTH = 200

Blocks = list[dict[str, Any]]


def refusal(message: str) -> APIError:
    return APIError.new(400, message)


def as_blocks(content: Any) -> Any:
    """A string is short for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def text_of(blocks: Blocks) -> str:
    return "".join(str(block.get("text", "")) for block in blocks)


def is_thinking(block: dict[str, Any]) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def is_server_block(block: dict[str, Any]) -> bool:
    """Return True for a tool call that the API runs itself, or for the result of one."""
    return block.get("type") in SERVER_CALLS or str(block.get("type")).endswith("_tool_result")


class Turn(msgspec.Struct):
    role: Literal["user", "assistant", "system"]
    content: str | Blocks

    @property
    def blocks(self) -> Blocks:
        blocks: Blocks = as_blocks(self.content)
        return blocks

    def blocks_with_paths(self, index: int) -> Iterator[tuple[str, dict[str, Any]]]:
        """`index` is this turn's position in `messages`."""
        return ((f"messages.{index}.content.{position}", block) for position, block in enumerate(self.blocks))


class ToolDefinition(msgspec.Struct):
    name: str = ""
    input_schema: dict[str, Any] | None = None


class ThinkingOrToolChoice(msgspec.Struct):
    type: str = ""
    name: str | None = None
    display: str | None = None
    budget_tokens: int | None = None
    disable_parallel_tool_use: bool | None = None


class OutputConfig(msgspec.Struct):
    format: Any = None


class ResumptionOption(msgspec.Struct):
    token: str | None = None


class LastTurns(NamedTuple):
    """An assistant turn, the conversation that it answered, and the user turn after it."""

    before: "Prompt"
    answer: Blocks
    user_turn: Blocks


class Prompt(msgspec.Struct):
    model: str
    messages: Annotated[list[Turn], msgspec.Meta(min_length=1)]
    max_tokens: Annotated[int, msgspec.Meta(ge=0)] | None = None
    stream: bool = False
    system: Any = None
    tools: list[ToolDefinition] = []
    tool_choice: ThinkingOrToolChoice = msgspec.field(default_factory=ThinkingOrToolChoice)
    thinking: ThinkingOrToolChoice = msgspec.field(default_factory=ThinkingOrToolChoice)
    output_config: OutputConfig = msgspec.field(default_factory=OutputConfig)
    output_format: Any = None
    resumption: ResumptionOption | None = None
    fallback_credit_token: Any = None
    container: Any = None
    tool_definitions: Any = None
    """The request's `tools` with every field kept, because thinking signatures cover them."""
    fields: Any = None
    """The whole request, as it was sent."""

    @property
    def input_tokens(self) -> int:
        """The simulator counts one token for every four characters that the model would read."""
        descriptions = sum(len(str(tool.get("description", ""))) for tool in self.tool_definitions or ())
        return (len(str((self.system, self.tools, [turn.content for turn in self.messages]))) + descriptions) // 4

    @property
    def cached_tokens(self) -> int:
        """The part of `input_tokens` that a `[cached:N]` marker asks to report as read from the cache."""
        percent = self.markers.get("cached", "0").removesuffix("%")
        if not (percent.isdecimal() and len(percent) < 4 and int(percent) <= 100):
            raise refusal("[cached:N] takes a percentage up to 100")
        return int(percent) and self.input_tokens * int(percent) // 100

    @property
    def thinks(self) -> bool:
        return self.thinking.type in ("enabled", "adaptive")

    @property
    def format(self) -> Any:
        """The output format, in its present field or its older one."""
        return self.output_config.format or self.output_format

    @property
    def question(self) -> str:
        """The last text that the user wrote, without markers. It is empty if that turn holds a tool's result."""
        blocks = next((turn.blocks for turn in reversed(self.messages) if turn.role == "user"), [])
        if any(block.get("type") == "tool_result" for block in blocks):
            return ""
        return _MARKER.sub("", text_of([block for block in blocks if block.get("type") == "text"][-1:])).strip()

    @property
    def resumes(self) -> bool:
        return bool(self.resumption and self.resumption.token)

    @property
    def paused_turn(self) -> Blocks:
        """The final assistant turn if it ends in a server tool's block or a compaction, and otherwise no blocks."""
        _, blocks = self.split_last("assistant")
        return blocks if blocks and (is_server_block(blocks[-1]) or blocks[-1].get("type") == "compaction") else []

    @property
    def markers(self) -> dict[str, str]:
        """The `[name:value]` and `[name]` instructions in the last user turn."""
        text = next((text_of(turn.blocks) for turn in reversed(self.messages) if turn.role == "user"), "")
        return {(name or bare).lower(): value.strip() for name, value, bare in _MARKER.findall(text)}

    @property
    def last_turns(self) -> LastTurns | None:
        """This is None unless the messages end in an assistant turn and a user turn, ignoring `system` entries."""
        conversation, _ = self.split_last("system")
        conversation, user_turn = conversation.split_last("user")
        before, answer = conversation.split_last("assistant")
        return LastTurns(before, answer, user_turn) if answer and user_turn else None

    def split_last(self, role: str) -> tuple["Prompt", Blocks]:
        """Split off the final turns of that role. Their blocks are joined, since the API reads them as one turn."""
        start = len(self.messages)
        while start and self.messages[start - 1].role == role:
            start -= 1
        blocks = [block for turn in self.messages[start:] for block in turn.blocks]
        return msgspec.structs.replace(self, messages=self.messages[:start]), blocks


def read_prompt(body: bytes) -> Prompt:
    try:
        fields = loads(body)
        _check_depth(fields)
        prompt = msgspec.convert(fields, Prompt)
    except ValueError as error:
        raise refusal(f"The request body is not valid: {error}") from error
    prompt.fields, prompt.tool_definitions = fields, fields.get("tools", [])
    return prompt


def _check_depth(value: Any) -> None:
    """Fingerprints and sample inputs recurse, and must not run out of stack."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        parts = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        if not (level := [child for part in parts for child in part]):
            return
    raise ValueError("nested too deeply")
