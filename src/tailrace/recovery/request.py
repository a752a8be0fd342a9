"""What a request allows recovery to do. Only the fields that a decision needs are parsed."""

import re
from collections.abc import Collection, Mapping, Sized
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from tailrace.protocol.message.blocks import ToolUseBlock
from tailrace.protocol.message.models import takes_prefill
from tailrace.protocol.request.body import RequestBody, remembered
from tailrace.protocol.request.threads import previous_message_id
from tailrace.protocol.request.tools import kinds_of_tools_in, tools_in
from tailrace.protocol.request.void_thinking import without_void_thinking
from tailrace.protocol.wire.raw_json import items_of
from tailrace.protocol.wire.strict_json import object_in, objects_in
from tailrace.recovery.server_tools import (
    REPEATABLE_TOOLS,
    ToolClass,
    class_of,
    defines_server_tool,
    filters_with_code,
    leaves_server_tool_waiting,
    tool_named_by,
)
from tailrace.recovery.shared.threads import Threads

_FILE = re.compile(rb'"type"\s*+:\s*+"(?:file|container_upload)"')
_EAGER_BETA = "fine-grained-tool-streaming"


class RecoverableRequest:
    def __init__(
        self, body: RequestBody, betas: str = "", signed: bool = False, threads: Threads | None = None
    ) -> None:
        """`signed` says that a signature covers the body, which can then only be sent again as it is."""
        self.body = body if signed else without_void_thinking(body)
        self._betas, self._signed = betas, signed
        self.previous_message_id = previous_message_id(body) if self.has_thread else None
        self.thread = threads.get(self.previous_message_id) if threads else None
        """The thread that this request continues, if this process remembers it."""

    def must_keep_to_one_of(self, upstreams: Sized) -> bool:
        return len(upstreams) > 1 and self._involves_server_state

    @property
    def _involves_server_state(self) -> bool:
        """Whether it uses or makes a container, file or token, which only one account can use."""
        named = self.body.has("container") or self.body.has("fallback_credit_token")
        has_file = self.body.contains(b'"file_id"') and self.body.contains(_FILE)
        return named or self._uses_resumption or has_file or self._makes_container

    @property
    def _makes_container(self) -> bool:
        # The SDKs name a thread's container on every later turn, whichever tool made it.
        if self.has_thread and any(map(filters_with_code, kinds_of_tools_in(self.body))):
            return True
        # Looking for the word first spares most requests the parsing of their tools.
        kinds = kinds_of_tools_in(self.body) if self.body.contains(b'"code_execution') else ()
        return any(str(kind["type"]).startswith("code_execution") for kind in kinds)

    @property
    def has_thread(self) -> bool:
        return self.body.has("thread")

    @property
    def allows_continuing(self) -> bool:
        """Whether we may send another body, and change the next turn's. A token is bound to the request that got it."""
        return not (self._signed or self._uses_resumption or self.body.has("fallback_credit_token"))

    @property
    def wants_json(self) -> bool:
        return bool(self.body.object("output_config").get("format")) or self.body.has("output_format")

    @property
    def stops_after_compaction(self) -> bool:
        edits = objects_in(self.body.object("context_management").get("edits"))
        return self.body.has("compaction") or any(edit.get("pause_after_compaction") for edit in edits)

    @property
    def server_tools(self) -> frozenset[str]:
        """The types of the server tools on offer, including those that a thread was given on earlier turns."""
        kept = self.thread.server_tools if self.thread else frozenset()
        return kept.union(str(tool["type"]) for tool in kinds_of_tools_in(self.body) if defines_server_tool(tool))

    @property
    def offers_web_fetch(self) -> bool:
        return "web_fetch" in map(tool_named_by, self.server_tools)

    @property
    def may_have_effects(self) -> bool:
        return self.class_on_offer(REPEATABLE_TOOLS) is ToolClass.WITH_EFFECTS

    def class_on_offer(self, repeatable: Collection[str]) -> ToolClass | None:
        """The least repeatable class of server tool that the request may use, or None if it offers none."""
        # Unlike `tools`, these two fields come with every turn of a thread.
        if self.body.value("mcp_servers") or self._names_container:
            return ToolClass.WITH_EFFECTS
        return max((self.class_of(tool_named_by(kind), repeatable) for kind in self.server_tools), default=None)

    def class_of(self, name: str, repeatable: Collection[str]) -> ToolClass:
        runs_code = name in self._tools_that_run_code
        return class_of(name, repeatable, runs_code=runs_code, container_is_named=self._names_container)

    def has_spent_max_uses(self, uses: Mapping[str, int]) -> bool:
        """`max_uses` counts for one request, and lowering it would change `tools`, over which thinking is signed."""
        limits = ((str(tool.get("name")), tool.get("max_uses")) for tool in self._tools)
        return any(type(limit) is int and uses.get(name, 0) >= limit for name, limit in limits)

    def is_whole_call(self, call: ToolUseBlock) -> bool:
        """`max_tokens` can close a call anywhere. Closed at its start, it looks like a call with no input."""
        if call.input is None or call.input:
            return call.input is not None
        schemas = (objects_in(tool.get("input_schema")) for tool in self._tools if tool.get("name") == call.name)
        return not any(schema.get("required") for each in schemas for schema in each)

    @cached_property
    def _tools_that_run_code(self) -> set[str]:
        return {tool_named_by(tool["type"]) for tool in kinds_of_tools_in(self.body) if filters_with_code(tool)}

    @cached_property
    def _names_container(self) -> bool:
        container = self.body.value("container")
        return bool(container.get("id") if isinstance(container, dict) else container)

    @property
    def resumes_server_tool(self) -> bool:
        """Whether sending it lets a paused server tool go on, before any event shows that."""
        if self.thread:
            return self.thread.server_tool_is_waiting
        if self.previous_message_id is not None:
            # A paused turn is continued with no messages. Otherwise assume the worst if a tool has effects.
            return not self.turns or self.may_have_effects
        return _ends_with_a_waiting_tool(self.body)

    def streams_eagerly(self, tool_name: str) -> bool:
        asked = next((tool.get("eager_input_streaming") for tool in self._tools if tool.get("name") == tool_name), None)
        return _EAGER_BETA in self._betas if asked is None else bool(asked)

    def allows_prefill(self, answering_model: str, other_models: tuple[str, ...]) -> bool:
        if self.body.object("thinking").get("type", "disabled") != "disabled":
            return False
        if self.body.object("tool_choice").get("type") in ("any", "tool"):
            return False
        names = self.body.model, answering_model
        known = next((known for known in map(takes_prefill, names) if known is not None), False)
        return known or any(fnmatchcase(name.lower(), pattern.lower()) for name in names for pattern in other_models)

    @property
    def _uses_resumption(self) -> bool:
        return self.body.object("resumption").get("type") == "enabled"

    @cached_property
    def _tools(self) -> list[dict[str, Any]]:
        return tools_in(self.body)

    @cached_property
    def turns(self) -> list[bytes]:
        return _turns_of(self.body)


def _turns_of(body: RequestBody) -> list[bytes]:
    try:
        return items_of(body.raw("messages"))
    except ValueError:
        return []


@remembered
def _ends_with_a_waiting_tool(body: RequestBody) -> bool:
    turns = (object_in(turn) or {} for turn in reversed(_turns_of(body)[-3:]))
    content = next((turn.get("content") for turn in turns if turn.get("role") == "assistant"), None)
    return leaves_server_tool_waiting(objects_in(content))
