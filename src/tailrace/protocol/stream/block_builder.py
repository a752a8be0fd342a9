"""One content block while its deltas arrive."""

from collections import defaultdict
from typing import Any

from tailrace.protocol.message.blocks import (
    Block,
    IncompleteBlock,
    MCPToolUseBlock,
    TextBlock,
    ThinkingBlock,
    ToolCall,
    UnknownBlock,
)
from tailrace.protocol.message.deltas import (
    CitationsDelta,
    CompactionDelta,
    Delta,
    InputJSONDelta,
    SignatureDelta,
    TextDelta,
    ThinkingDelta,
)
from tailrace.protocol.stream.preview import InputPreview, InputPreviewer
from tailrace.protocol.wire.strict_json import dumps, object_in
from tailrace.protocol.wire.structs import read_member
from tailrace.protocol.wire.surrogates import join_fragments


class BlockBuilder:
    """Fragments are kept apart and joined once, so the work is linear in their size."""

    def __init__(self, start: Block) -> None:
        self._start = start
        self._appended: defaultdict[str, list[str]] = defaultdict(list)
        self._replaced: dict[str, Any] = {}
        self._citations: list[dict[str, Any]] = []
        self._input: list[str] = []
        self._previewer: InputPreviewer | None = None
        self._previewed = 0

    def add(self, delta: Delta) -> None:
        if type(delta) is TextDelta:
            self._appended["text"].append(delta.text)
        elif type(delta) is InputJSONDelta:
            self._input.append(delta.partial_json)
        elif type(delta) is ThinkingDelta:
            self._appended["thinking"].append(delta.thinking)
        elif type(delta) is CitationsDelta:
            self._citations.append(delta.citation.to_dict())
        elif type(delta) is SignatureDelta:
            self._replaced["signature"] = delta.signature
        elif type(delta) is CompactionDelta:
            sent = delta.to_dict()
            self._replaced |= {name: sent[name] for name in ("content", "encrypted_content") if name in sent}
        elif isinstance(self._start, UnknownBlock) and delta.type == f"{self._start.type}_delta":
            # By convention, an X_delta adds its field X to a block of type X.
            name = self._start.type
            if isinstance(fragment := delta.extra.get(name), str):
                self._appended[name].append(fragment)

    def fragments_like(self, delta: Delta) -> list[str] | None:
        """Appending to this list is the same as adding a delta of that kind, which must have been added before."""
        if type(delta) is InputJSONDelta:
            return self._input
        return self._appended.get("text" if type(delta) is TextDelta else "thinking")

    def preview(self) -> InputPreview:
        """Fragments are parsed only now, so a caller who never asks pays nothing."""
        unseen, self._previewed = "".join(self._input[self._previewed :]), len(self._input)
        if self._previewer is None:
            call = self._start.to_dict()
            previewer = InputPreviewer(name=call.get("name", ""), id=call.get("id", ""))
            if not unseen and call.get("input"):
                # The input came whole in the block's start. It counts unless a fragment follows.
                return previewer.feed(dumps(call["input"]).decode())
            self._previewer = previewer
        return self._previewer.feed(unseen)

    def closed(self) -> Block:
        fields = self._fields()
        if raw := join_fragments(self._input):
            parsed = object_in(raw)
            fields |= _invalid(raw) if parsed is None else {"input": parsed}
        elif isinstance(self._start, ToolCall) and self._start.input is None:
            fields["input"] = {}
        return _block(fields)

    def cut(self) -> Block:
        """The block as far as it got. A tool input that never closed is invalid, even if it would parse."""
        fields = self._fields()
        if self._input or isinstance(self._start, ToolCall):
            fields |= _invalid(join_fragments(self._input))
        return _block(fields)

    def withdrawn(self) -> list[IncompleteBlock]:
        """What `incomplete_content` holds once the server has closed this block as incomplete."""
        block, fields = self.cut(), self._fields()
        known: dict[str, Any]
        if isinstance(block, ToolCall):
            known = {"tool_use_id": block.id, "name": block.name, "partial_json": block.partial_json}
            if isinstance(block, MCPToolUseBlock):
                known["server_name"] = block.server_name
            left_out = {"id", "input"}
        elif isinstance(block, TextBlock):
            known, left_out = {"text": block.text, "citations": block.citations or None}, set()
        elif isinstance(block, ThinkingBlock):
            known, left_out = {"thinking": block.thinking}, {"signature"}
        elif isinstance(block, UnknownBlock):
            known, left_out = {}, set()
        else:
            return []
        extra = {name: value for name, value in fields.items() if name not in {"type", *known, *left_out}}
        return [IncompleteBlock(f"incomplete_{block.type}", **known, extra=extra)]

    def _fields(self) -> dict[str, Any]:
        fields = self._start.to_dict() | self._replaced
        for name, fragments in self._appended.items():
            opening = fields.get(name)
            fields[name] = join_fragments([opening, *fragments] if isinstance(opening, str) else fragments)
        if self._citations:
            opening = fields.get("citations")
            fields["citations"] = [*opening, *self._citations] if isinstance(opening, list) else self._citations
        return fields


def _invalid(raw: str) -> dict[str, Any]:
    return {"input": None, "invalid": True, "partial_json": raw}


def _block(fields: dict[str, Any]) -> Block:
    block: Block = read_member(fields, Block)
    return block
