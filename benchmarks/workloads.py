"""The streams that the library's benchmarks read, in the compact JSON that the API sends."""

import json

from tailrace import encode_event, types


def stream(blocks: list[types.Event]) -> list[bytes]:
    usage = types.Usage(input_tokens=1, output_tokens=1)
    start = types.MessageStart(types.Message(id="msg_1", model="benchmark", usage=usage))
    end = types.MessageDelta(types.MessageChanges(stop_reason="end_turn"), usage)
    return [encode_event(event) for event in [start, *blocks, end, types.MessageStop()]]


def block(opening: types.Block, deltas: list[types.Delta], index: int = 0) -> list[types.Event]:
    changes = [types.ContentBlockDelta(index, delta) for delta in deltas]
    return [types.ContentBlockStart(index, opening), *changes, types.ContentBlockStop(index)]


def text(fragments: list[str]) -> list[bytes]:
    return stream(block(types.TextBlock(), [types.TextDelta(fragment) for fragment in fragments]))


def tool_call(tool_input: dict[str, object]) -> list[bytes]:
    raw = json.dumps(tool_input)
    deltas = [types.InputJSONDelta(raw[at : at + 20]) for at in range(0, len(raw), 20)]
    return stream(block(types.ToolUseBlock("toolu_1", "write", {}), deltas))


def file_input(size: int) -> dict[str, object]:
    line = 'print("one line of a file")  # and a note\n'
    return {"path": "big.py", "content": line * (size // (len(json.dumps(line)) - 2))}


def rows_input(size: int) -> dict[str, object]:
    return {"rows": [{"id": 100_000 + at, "name": "row", "ok": True} for at in range(size // 43)]}


def in_chunks(frames: list[bytes], size: int) -> list[bytes]:
    body = b"".join(frames)
    return [body[at : at + size] for at in range(0, len(body), size)]
