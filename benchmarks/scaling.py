"""Prints how the CPU time of assembly grows with the input. For 4 times the input, 4 is linear and 16 quadratic."""

import time
from collections.abc import Callable

import tailrace
from benchmarks.workloads import block, in_chunks, stream, text, tool_call
from tailrace import types

GROWTH = 4
ROUNDS = 7


def long_tool_input(size: int) -> list[bytes]:
    return tool_call({"lines": ["x" * 36] * (size // 40)})


def long_text(size: int) -> list[bytes]:
    return text(["ten bytes "] * (size // 10))


def long_text_at_once(size: int) -> list[bytes]:
    return [b"".join(long_text(size))]


def huge_event(size: int) -> list[bytes]:
    return in_chunks(stream(block(types.WebFetchToolResultBlock("toolu_1", "x" * size), [])), 64)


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
