"""Prints how the CPU time of assembly grows with the input. For 4 times the input, 4 is linear and 16 quadratic."""

import json
import time
from collections.abc import Callable

import tailrace
from tailrace import types

GROWTH = 4
ROUNDS = 7


def stream(blocks: list[types.Event]) -> list[bytes]:
    usage = types.Usage(input_tokens=1, output_tokens=1)
    start = types.MessageStart(types.Message(id="msg_1", model="benchmark", usage=usage))
    end = types.MessageDelta(types.MessageChanges(stop_reason="end_turn"), usage)
    return [tailrace.encode_event(event) for event in [start, *blocks, end, types.MessageStop()]]


def block(opening: types.Block, deltas: list[types.Delta], index: int = 0) -> list[types.Event]:
    changes = [types.ContentBlockDelta(index, delta) for delta in deltas]
    return [types.ContentBlockStart(index, opening), *changes, types.ContentBlockStop(index)]


def long_tool_input(size: int) -> list[bytes]:
    raw = json.dumps({"lines": ["x" * 36] * (size // 40)})
    deltas = [types.InputJSONDelta(raw[at : at + 20]) for at in range(0, len(raw), 20)]
    return stream(block(types.ToolUseBlock("toolu_1", "write", {}), deltas))


def long_text(size: int) -> list[bytes]:
    return stream(block(types.TextBlock(), [types.TextDelta("ten bytes ")] * (size // 10)))


def long_text_at_once(size: int) -> list[bytes]:
    return [b"".join(long_text(size))]


def huge_event(size: int) -> list[bytes]:
    body = b"".join(stream(block(types.WebFetchToolResultBlock("toolu_1", "x" * size), [])))
    return [body[at : at + 64] for at in range(0, len(body), 64)]


def many_blocks(count: int) -> list[bytes]:
    return stream([event for at in range(count) for event in block(types.TextBlock(), [types.TextDelta("x")], at)])


CASES: dict[str, tuple[Callable[[int], list[bytes]], int]] = {
    "512 KB of tool input in 20-byte deltas": (long_tool_input, 512_000),
    "256 KB of text in 10-byte deltas": (long_text, 256_000),
    "the same text in one chunk": (long_text_at_once, 256_000),
    "one 2 MB event in 64-byte chunks": (huge_event, 2_000_000),
    "1,000 blocks": (many_blocks, 1_000),
}


def cpu_seconds(chunks: list[bytes]) -> float:
    began = time.process_time()
    tailrace.assemble(chunks)
    return time.process_time() - began


def main() -> None:
    print(f"{'input':<40} {'1x':>9} {f'{GROWTH}x':>9} {'ratio':>6}")
    for name, (build, size) in CASES.items():
        inputs = build(size), build(size * GROWTH)
        # The two sizes take turns and the best round counts, so that a busy machine does not skew the ratio.
        rounds = [[cpu_seconds(chunks) for chunks in inputs] for _ in range(ROUNDS)]
        small, large = map(min, zip(*rounds, strict=True))
        print(f"{name:<40} {small * 1000:>6.0f} ms {large * 1000:>6.0f} ms {large / small:>6.1f}")


if __name__ == "__main__":
    main()
