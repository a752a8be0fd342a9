"""Cutting a recorded stream, playing an ideal model for the attempts that follow, and judging what the caller got.

The model is ideal: it goes on with exactly the recorded text. So this measures the splicing, not a real model's will.
"""

import json
import re
import socket
import struct
from functools import cache
from http.server import BaseHTTPRequestHandler
from itertools import groupby

import tailrace
from tailrace.simulator.rules import check_request
from tests import fixtures
from tests.support import frames
from tests.support.corpus import comparable
from tests.support.driver import RESET, Run, request

KINDS = ("reset", "close", "error")
THINKING = ("thinking", "redacted_thinking")
_LATER = b"LATER"
_IDENTITY = re.compile(rb'("(?:id|tool_use_id|tool_id)": ?"(?:msg|toolu|srvtoolu|mcptoolu)_|"signature": ?"(?!"))')
_REPEATED = 24


class Script:
    def __init__(self, recording):
        self.name, self.features = recording.name, recording.features.split(",")
        self.frames = [part + b"\n\n" for part in recording.stream.split(b"\n\n") if part and b"[DONE]" not in part]
        self.events = [json.loads(frame.partition(b"data: ")[2]) for frame in self.frames]
        self.message = tailrace.assemble(self.frames)
        self.blocks = comparable(self.message.to_dict()["content"])
        self.has_server_tool = any(map(_shows_server_tool, self.events))
        self.later = _IDENTITY.sub(rb"\1" + _LATER, b"".join(self.frames))
        self.continuation = cache(self._continuation)

    def request(self, model):
        fields = {"thinking": {"type": "adaptive"}} if any(block["type"] in THINKING for block in self.blocks) else {}
        if "structured_output" in self.features:
            fields["output_config"] = {"format": {"type": "json_schema", "schema": {}}}
        if "eager_input" in self.features:
            names = {block["name"] for block in self.blocks if block["type"] == "tool_use"}
            fields["tools"] = [{"name": name, "eager_input_streaming": True} for name in sorted(names)]
        return request(model, **fields)

    def cut_points(self):
        """How many events come whole: 5.5 is inside the sixth."""
        return [half / 2 for half in range(2 * len(self.frames))]

    def landmarks(self, random):
        """The cut points, less all but a few of those in a run of like deltas."""
        likeness = [(event["type"], event.get("index"), event.get("delta", {}).get("type")) for event in self.events]
        runs = [list(run) for _, run in groupby(range(len(likeness)), likeness.__getitem__)]
        chosen = {at for run in runs for at in (*run[:2], run[-1], random.choice(run))}
        return [at + half for at in sorted(chosen) for half in (0, 0.5)]

    def cut(self, point, kind):
        whole, part = b"".join(self.frames[: int(point)]), self.frames[int(point)]
        whole += part[: len(part) // 2] if point % 1 else b""
        return [whole, *{"reset": [RESET], "close": [], "error": [frames.error()]}[kind]]

    def reply_to(self, body):
        turns = body["messages"]
        return self.later if len(turns) == 1 else self.continuation(turns[1]["content"], len(turns) == 3)

    def _continuation(self, given, after_user_turn):
        assert self.message.text.startswith(given)
        # The default wording asks for the ending again, unless the text is too short for that.
        to_skip = len(given) - (_REPEATED if after_user_turn and len(given.strip()) >= _REPEATED else 0)
        if to_skip < len(given):
            to_skip = len(given.rstrip()) - _REPEATED
        sent, indexes, starts = [], {}, {}

        def send(event):
            if event["index"] not in indexes:
                indexes[event["index"]] = len(indexes)
                send(starts[event["index"]])
                if event is starts[event["index"]]:
                    return
            fields = {name: value for name, value in event.items() if name != "type"}
            sent.append(frames.frame(event["type"], **fields | {"index": indexes[event["index"]]}))

        for frame, event in zip(self.frames, self.events, strict=True):
            kind, index = event["type"], event.get("index")
            if index is None:
                sent.append(frame)
                if kind == "message_start" and after_user_turn:
                    sent += _hidden_thinking()
                    indexes[None] = 0
            elif kind == "content_block_start":
                starts[index] = event
                if event["content_block"]["type"] not in ("text", *THINKING):
                    send(event)
            elif (text := event.get("delta", {}).get("text")) is not None:
                if text[to_skip:]:
                    send(event | {"delta": {"type": "text_delta", "text": text[to_skip:]}})
                to_skip = max(to_skip - len(text), 0)
            elif index in indexes or event.get("delta", {}).get("type") == "citations_delta":
                send(event)
        return _IDENTITY.sub(rb"\1" + _LATER, b"".join(sent))


class Fixture:
    features = ""

    def __init__(self, name):
        self.name, self.stream = name, fixtures.stream(name)


class ScriptedUpstream(BaseHTTPRequestHandler):
    """Sends its server's cut stream to the first request, and what the script says to the later ones."""

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        parts, server.first = server.first or [server.script.reply_to(body)], None
        stream = b"".join(part for part in parts if part is not RESET)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + stream)
        if RESET in parts:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()


def _shows_server_tool(event):
    blocks = [event["content_block"]] if "content_block" in event else event.get("message", {}).get("content", [])
    return any(
        block["type"].endswith(("_tool_use", "_tool_result")) or "tool_id" in (block.get("caller") or {})
        for block in blocks
    )


def _hidden_thinking():
    signature = frames.delta(type="signature_delta", signature="over the hidden turn")
    return [frames.open_block(type="thinking", thinking="", signature=""), signature, frames.close_block()]


def run_cut(script, model, mode, point, kind):
    """Returns whether the caller got a whole message. Raises AssertionError if it got anything that it must not."""
    run = Run(mode, script.request(model))
    another = run.attempt(*script.cut(point, kind))
    while another:
        check_request(run.sent[-1].body.data)
        another = run.attempt(script.reply_to(run.bodies[-1]))
    try:
        whole = judge(script, run.stream, run.methods)
        tool_started = any(map(_shows_server_tool, script.events[: int(point)]))
        assert len(run.sent) <= (1 if mode == "off" or tool_started else 2)
        assert whole or mode != "atomic" or tool_started
    except AssertionError as error:
        error.add_note(f"{script.name}, {model}, {mode}, {kind}@{point}: {run.methods}, {run.fault}")
        raise
    return whole


def judge(script, stream, methods):
    assembler = tailrace.Assembler()
    last = [*assembler.feed(stream)][-1]
    if last.type == "error":
        partial = assembler.snapshot()
        assert assembler.repairs == []
        assert script.message.text.startswith(partial.text if partial else "")
        calls = [block for block in _blocks_of(partial) if block["type"] == "tool_use" and "input" in block]
        assert [call for call in calls if call not in script.blocks] == []
        return False
    message = assembler.finish()
    assert (assembler.repairs, last.type, stream.count(b"event: message_start")) == ([], "message_stop", 1)
    assert (message.text, message.stop_reason) == (script.message.text, script.message.stop_reason)
    got = _blocks_of(message)
    assert _beside_plain_text(got) == _beside_plain_text(script.blocks)
    _judge_thinking(script, message, got)
    if methods[-1] in ("prefill", "user_turn"):
        assert (message.usage.input_tokens, message.usage.iterations) == (
            script.events[0]["message"]["usage"]["input_tokens"] or script.message.usage.input_tokens,
            None,
        )
    assert _is_taken_back(message) or not _is_taken_back(script.message)
    return True


def _judge_thinking(script, message, got):
    thinking, recorded = ([block for block in blocks if block["type"] in THINKING] for blocks in (got, script.blocks))
    # The newest may be left out, but never the first, and none may be from an attempt other than the message's own.
    assert (thinking, bool(thinking)) == (recorded[: len(thinking)], bool(recorded))
    signatures = [block.signature for block in message.content if block.type == "thinking"]
    assert len({signature.startswith("LATER") for signature in signatures}) <= 1


def _blocks_of(message):
    return comparable(json.loads(json.dumps(message.to_dict()["content"]).replace("LATER", ""))) if message else []


def _beside_plain_text(blocks):
    return [block for block in blocks if block["type"] not in THINKING and not _is_plain_text(block)]


def _is_plain_text(block):
    return block["type"] == "text" and not block.get("citations")


def next_turn(body, content):
    results = [{"type": "tool_result", "tool_use_id": block["id"]} for block in content if block["type"] == "tool_use"]
    turns = [{"role": "assistant", "content": content}, {"role": "user", "content": results or "Thanks"}]
    return body | {"messages": [*body["messages"], *turns]}


def _is_taken_back(message):
    try:
        check_request(json.dumps(next_turn(request(), message.to_dict()["content"])).encode())
    except tailrace.APIError:
        return False
    return True
