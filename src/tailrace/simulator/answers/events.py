"""Turns a reply's content into the events of a message. Each delta counts as one token."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from msgspec.structs import replace

from tailrace.protocol.message.blocks import (
    BashCodeExecutionToolResultBlock,
    Block,
    ServerToolUseBlock,
    TextBlock,
    ThinkingBlock,
    ToolUseBlock,
    WebSearchToolResultBlock,
)
from tailrace.protocol.message.deltas import (
    CitationsDelta,
    Delta,
    InputJSONDelta,
    SignatureDelta,
    TextDelta,
    ThinkingDelta,
)
from tailrace.protocol.message.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageChanges,
    MessageDelta,
    MessageStart,
    MessageStop,
)
from tailrace.protocol.message.message import Message
from tailrace.simulator.answers.script import THINKING_AFTER_SEARCH
from tailrace.simulator.cache.entries import PromptUse
from tailrace.simulator.ids import new_id
from tailrace.simulator.reply import Reply
from tailrace.simulator.requests import web_search
from tailrace.simulator.requests.prompt import Prompt
from tailrace.simulator.requests.signatures import context_of, sign
from tailrace.simulator.resources.containers import CodeRun

_WORD = re.compile(r"\s*+\S{1,16}|\s++")
_INPUT_FRAGMENT = 12


def answer_events(
    reply: Reply, prompt: Prompt, run: CodeRun | None = None, use: PromptUse | None = None
) -> Iterator[Event]:
    no_stop = {"stop_reason": None, "stop_sequence": None}
    message_id, usage, diagnostics = use or PromptUse.without_cache(prompt)
    usage = replace(usage, output_tokens=1)
    yield MessageStart(Message(message_id, model=prompt.model, usage=usage, diagnostics=diagnostics, extra=no_stop))
    content = _Content(prompt, reply)
    _add_blocks(content, reply, prompt, run)
    yield from content.events
    stop_reason = "max_tokens" if content.is_truncated else "tool_use" if reply.tool_calls else "end_turn"
    searches = {"web_search_requests": content.searches, "web_fetch_requests": 0} if content.searches else None
    usage = replace(usage, output_tokens=content.tokens, cache_creation=None, server_tool_use=searches)
    container = asdict(run.container) if run else None
    yield MessageDelta(MessageChanges(stop_reason, container=container, extra=no_stop), usage)
    yield MessageStop()


class _Content:
    """Collects the events of a message's blocks, until `max_tokens` is reached."""

    def __init__(self, prompt: Prompt, reply: Reply) -> None:
        self._pages = web_search.default_pages(prompt) if reply.search_results is None else reply.search_results
        self._search_error = reply.search_error
        self.events: list[Event] = []
        self.tokens = self.searches = self._index = 0
        self.is_truncated = False
        self._prompt, self._context = prompt, context_of(prompt)

    def add_thinking(self, *adjacent: str) -> None:
        for count, thinking in enumerate(adjacent, 1):
            words = [] if self._prompt.thinking.display == "omitted" else _WORD.findall(thinking)
            has_next = count < len(adjacent) and len(words) + 1 < self._tokens_left
            signature = sign("".join(words[: self._tokens_left]), self._context, precedes_thinking=has_next)
            self._add(ThinkingBlock(signature=""), [*map(ThinkingDelta, words), SignatureDelta(signature)])
            self._context.add("assistant", {"type": "thinking", "signature": signature})

    def add_search(self, query: str) -> None:
        call = ServerToolUseBlock(web_search.call_id({"query": query}), web_search.NAME, {"query": query})
        self._add(replace(call, input={}), _input_deltas({"query": query}))
        self._context.add("assistant", call.to_dict())
        self.add_search_result(call.id)

    def add_search_result(self, call_id: str) -> None:
        error = {"type": web_search.ERROR, "error_code": self._search_error} if self._search_error else None
        result = WebSearchToolResultBlock(call_id, error or web_search.results_for(call_id, self._pages))
        self._add(result, [])
        self._context.add("assistant", result.to_dict())
        # The API does not bill a search that failed.
        self.searches += not (self.is_truncated or error)

    def add_code_run(self, run: CodeRun) -> None:
        command = {"command": f"make {run.file.filename}"}
        call = ServerToolUseBlock(new_id("srvtoolu_bash"), "bash_code_execution", command)
        self._add(replace(call, input={}), _input_deltas(command))
        output = {"type": "bash_code_execution_output", "file_id": run.file.id}
        ran = {"type": "bash_code_execution_result", "stdout": "", "stderr": "", "return_code": 0, "content": [output]}
        self._add(BashCodeExecutionToolResultBlock(call.id, ran), [])

    def add_text(self, text: str) -> None:
        self._add(TextBlock(), [*map(TextDelta, _WORD.findall(text))])

    def add_cited_text(self, text: str) -> None:
        if self._search_error or not self._pages:
            return self.add_text(text)
        citation = CitationsDelta(web_search.citation_of(*self._pages[0]))
        return self._add(TextBlock(citations=[]), [citation, *map(TextDelta, _WORD.findall(text))])

    def add_tool_call(self, name: str, tool_input: Mapping[str, Any]) -> None:
        self._add(ToolUseBlock(new_id("toolu"), name, {}), _input_deltas(tool_input))

    @property
    def _tokens_left(self) -> int:
        return (self._prompt.max_tokens or 0) - self.tokens

    def _add(self, block: Block, deltas: list[Delta]) -> None:
        if self.is_truncated:
            return
        allowed = deltas[: self._tokens_left]
        self.tokens += len(allowed)
        self.is_truncated = len(allowed) < len(deltas)
        if deltas and not allowed:
            return
        if self.is_truncated and isinstance(block, ThinkingBlock):
            # Thinking that is cut off by max_tokens is signed too, or it could not be sent back.
            allowed.append(deltas[-1])
        self.events.append(ContentBlockStart(self._index, block))
        self.events += (ContentBlockDelta(self._index, delta) for delta in allowed)
        self.events.append(ContentBlockStop(self._index))
        self._index += 1


def _add_blocks(content: _Content, reply: Reply, prompt: Prompt, run: CodeRun | None) -> None:
    for call_id in web_search.waiting_calls(prompt.paused_turn):
        content.add_search_result(call_id)
    content.add_thinking(*(text for text in (reply.thinking, reply.note) if text is not None))
    if reply.search is not None:
        content.add_search(reply.search)
        if reply.thinking is not None:
            content.add_thinking(THINKING_AFTER_SEARCH)
    if run:
        content.add_code_run(run)
    if reply.text is not None:
        (content.add_cited_text if reply.cited else content.add_text)(reply.text)
    for name, tool_input in reply.tool_calls:
        content.add_tool_call(name, tool_input)


def _input_deltas(tool_input: Mapping[str, Any]) -> list[Delta]:
    text = json.dumps(dict(tool_input), ensure_ascii=False)
    return [InputJSONDelta(text[start : start + _INPUT_FRAGMENT]) for start in range(0, len(text), _INPUT_FRAGMENT)]
