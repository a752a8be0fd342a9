"""The tool calls that a request's attempts have shown, whether or not the caller got them."""

from typing import Any

from tailrace.protocol.message.blocks import TextBlock, ToolCall, ToolResult
from tailrace.protocol.message.events import ContentBlockStart, Event, MessageDelta, MessageStart
from tailrace.recovery.fault import Ending, Fault
from tailrace.recovery.policy import Mode, Policy
from tailrace.recovery.request import RecoverableRequest
from tailrace.recovery.server_tools import ToolClass, is_of_server_tool, tool_of

# These are enough to pair a call with its result. The result itself may be large.
_KEPT_FIELDS = ("type", "id", "tool_use_id", "caller")


class ToolsSeen:
    """Also says which class of server tool may have run, and whether the request may then be sent again."""

    def __init__(self, request: RecoverableRequest, policy: Policy) -> None:
        self._request, self._policy = request, policy
        self._server_tools: set[str] = set()
        """The server tools that any attempt has shown at work."""
        self.server_blocks: list[dict[str, Any]] = []
        """The calls and results of server tools in the present attempt."""
        self.server_tool_is_at_work = False
        self.call_is_unanswered = False
        """Whether a call had begun, so that the answer cannot have been complete at the text before it."""

    def start_attempt(self, *, continues_text: bool) -> None:
        self.server_blocks, self.server_tool_is_at_work = [], False
        self.call_is_unanswered &= continues_text

    def add(self, event: Event) -> None:
        if type(event) is MessageStart:
            for block in event.message.content:
                self._add_block(block.to_dict())
        elif type(event) is MessageDelta:
            self.server_tool_is_at_work = False
        elif type(event) is ContentBlockStart:
            if type(block := event.content_block) is TextBlock:
                self.server_tool_is_at_work = False
                return
            self._add_block(block.to_dict())
            if isinstance(block, ToolCall | ToolResult):
                self.call_is_unanswered = isinstance(block, ToolCall)

    def may_run_again(self, tool_class: ToolClass | None) -> bool:
        policy = self._policy
        if tool_class is None or tool_class is ToolClass.WITH_EFFECTS:
            return tool_class is None
        return policy.mode in (Mode.AUTO, Mode.ATOMIC) or policy.rewind or not self._request.body.stream

    def class_that_may_have_run(self, fault: Fault, *, saw_stop_reason: bool) -> ToolClass | None:
        is_left_unread = fault.ending in (Ending.MALFORMED, Ending.UNJOINABLE) and not saw_stop_reason
        if is_left_unread and self._request.may_have_effects:
            return ToolClass.WITH_EFFECTS
        # A stream shows each call as it is made, except that a paused tool runs before any event comes.
        runs_unseen = self._request.resumes_server_tool or not self._request.body.stream
        unseen = self.class_that_could_run() if runs_unseen and not fault.never_started else None
        return max(filter(None, (self.class_seen(), unseen)), default=None)

    def class_seen(self) -> ToolClass | None:
        repeatable = self._policy.repeatable_tools
        return max((self._request.class_of(name, repeatable) for name in self._server_tools), default=None)

    def class_that_could_run(self) -> ToolClass | None:
        """The class on offer. A paused tool that the request does not define counts as having effects."""
        offered = self._request.class_on_offer(self._policy.repeatable_tools)
        return offered or (ToolClass.WITH_EFFECTS if self._request.resumes_server_tool else None)

    def _add_block(self, block: dict[str, Any]) -> None:
        if is_of_server_tool(block):
            self.server_tool_is_at_work = True
            self._server_tools.add(tool_of(block))
            self.server_blocks.append({name: block[name] for name in _KEPT_FIELDS if name in block})
