"""Streams spelled out by hand, with no help from the code under test."""

import json


def frame(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields}, ensure_ascii=False)}\n\n".encode()


def start(**changes):
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 12, "output_tokens": 1},
    }
    return frame("message_start", message=message | changes)


def open_block(index=0, **block):
    return frame("content_block_start", index=index, content_block=block or {"type": "text", "text": ""})


def open_tool(index=0, name="drop_table", id="toolu_1"):
    return open_block(index, type="tool_use", id=id, name=name, input={})


def delta(index=0, **fields):
    return frame("content_block_delta", index=index, delta=fields)


def text(fragment, index=0):
    return delta(index, type="text_delta", text=fragment)


def tool_input(fragment, index=0):
    return delta(index, type="input_json_delta", partial_json=fragment)


def close_block(index=0, **fields):
    return frame("content_block_stop", index=index, **fields)


def end(stop_reason="end_turn", **usage):
    changes = {"stop_reason": stop_reason, "stop_sequence": None}
    return frame("message_delta", delta=changes, usage=usage or {"output_tokens": 5})


def error(kind="overloaded_error", message="Overloaded"):
    return frame("error", error={"type": kind, "message": message})


STOP = frame("message_stop")
PING = frame("ping")

HELLO_FRAMES = [start(), open_block(), text("Hello, "), text("世界"), close_block(), end(), STOP]
HELLO = b"".join(HELLO_FRAMES)
HELLO_CUT = b"".join(HELLO_FRAMES[:3])
