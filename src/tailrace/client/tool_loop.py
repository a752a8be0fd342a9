"""The rules of the tool loop, with no I/O: what to ask next, and which calls may run."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from tailrace.client import tool_results
from tailrace.client.base_stream import BaseStream
from tailrace.client.tool import Tool
from tailrace.client.tool_results import Result
from tailrace.protocol.blocks import ToolUseBlock
from tailrace.protocol.errors import IncompleteStream, StreamError
from tailrace.protocol.message import Message
from tailrace.protocol.replay import standing_blocks
from tailrace.protocol.usage import Tokens

DEFAULT_MAX_ITERATIONS = 20

ToolLike = Callable[..., Any] | Tool | Mapping[str, Any]
"""A function, or the definition of a tool that the server runs."""

_UNUSABLE = ("refusal", "schema_enforcement_failed")


class TooManyIterations(StreamError):
    """The model wanted to go on after the last request that was allowed. The calls in `partial` were not run."""


class ToolLoop:
    def __init__(self, tools: Iterable[ToolLike], max_iterations: int, fields: dict[str, Any]) -> None:
        if not isinstance(max_iterations, int) or max_iterations < 1:
            raise ValueError(f"max_iterations is {max_iterations!r}; expected a whole number, 1 or more")
        if "messages" not in fields:
            raise TypeError("tool_runner() needs messages")
        offered = [tool if isinstance(tool, Tool | Mapping) else Tool(tool) for tool in tools]
        self._tools: dict[str, Tool] = {}
        for tool in offered:
            if isinstance(tool, Tool) and self._tools.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool.name}")
        self.messages: list[Any] = list(fields["messages"])
        """The conversation, without any turn that was cut, refused or left unanswered. It can be sent again."""
        self._fields, self._turns_left = fields | {"tools": offered}, max_iterations
        self._earlier_usage: list[Tokens] = []
        self._latest: BaseStream | None = None
        self._final: Message | None = None

    @property
    def usage(self) -> Tokens:
        """The sum over all requests and attempts."""
        return Tokens.total([*self._earlier_usage, *([self._latest.usage] if self._latest else [])])

    def _next_request(self) -> dict[str, Any]:
        return self._fields | {"messages": self.messages}

    def _begin_turn(self, stream: BaseStream) -> None:
        self._earlier_usage, self._latest = [self.usage], stream
        self._turns_left -= 1

    def _calls_to_answer(self, message: Message) -> list[ToolUseBlock]:
        calls = [block for block in standing_blocks(message.content) if type(block) is ToolUseBlock]
        if message.stop_reason != "tool_use":
            calls = []
        if (calls or message.stop_reason == "pause_turn") and not self._turns_left:
            error = TooManyIterations("the model had not finished within max_iterations")
            error.partial = message
            raise error
        return calls

    def _prepare(self, call: ToolUseBlock) -> Callable[[], Any] | Result:
        """What to run, or the result of a call that must not run."""
        if call.input is None:
            return tool_results.invalid_json(call)
        if call.name not in self._tools:
            return tool_results.refused(call, f"There is no tool named {call.name}.")
        try:
            return self._tools[call.name].bound_to(call.input)
        except (msgspec.ValidationError, RecursionError) as error:
            return tool_results.refused(call, f"The input is not valid: {error}")

    def _end_turn(self, message: Message, results: list[Result]) -> None:
        if message.container and "id" in message.container:
            asked = self._fields.get("container")
            named = {**asked, "id": message.container["id"]} if isinstance(asked, Mapping) else message.container["id"]
            self._fields["container"] = named
        if results:
            self.messages += [message.to_param(), {"role": "user", "content": results}]
        elif message.stop_reason == "pause_turn":
            self.messages.append(message.to_param())
        else:
            self._final = message
            if message.stop_reason not in _UNUSABLE and (kept := message.replay_safe()).content:
                self.messages.append(kept.to_param())

    def _final_message(self) -> Message:
        if self._final is None:
            raise IncompleteStream("the tool loop ended before the model had answered")
        return self._final
