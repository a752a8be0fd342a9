"""Prints the client's CPU time from bytes to final message beside the official SDKs', on an in-process transport."""

import asyncio
import gc
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import anthropic
import httpx2

import tailrace
from benchmarks import workloads
from tests.support.isolation import allow_only_loopback, environment, scrub_environment

ROUNDS = 7
SECONDS_FOR_ROUNDS = 8
GOAL_FOR_TEXT = 25
ACCOUNT = {"api_key": "dummy", "base_url": "http://127.0.0.1:9"}
REQUEST = {"model": "benchmark", "max_tokens": 1000, "messages": [{"role": "user", "content": "Hi"}]}
FRAGMENTS = [f"word {at:06} " for at in range(20_000)]
TEXT = "".join(FRAGMENTS)


class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks: list[bytes]) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._chunks:
            yield chunk


def serving(chunks: list[bytes]) -> httpx2.MockTransport:
    headers = {"content-type": "text/event-stream"}
    return httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, stream=Chunks(chunks)))


def final_block(kind: Any, transport: httpx2.BaseTransport) -> Callable[[], Any]:
    client = kind(**ACCOUNT, http_client=httpx2.Client(transport=transport))

    def read() -> Any:
        with client.messages.stream(**REQUEST) as stream:
            block = stream.get_final_message().content[0]
        return block.text if block.type == "text" else block.input

    return read


def text_stream(kind: Any, transport: httpx2.BaseTransport) -> Callable[[], Any]:
    client = kind(**ACCOUNT, http_client=httpx2.Client(transport=transport))

    def read() -> str:
        with client.messages.stream(**REQUEST) as stream:
            return "".join(stream.text_stream)

    return read


def each_event(kind: Any, transport: httpx2.BaseTransport) -> Callable[[], Any]:
    client = kind(**ACCOUNT, http_client=httpx2.Client(transport=transport))

    def read() -> str:
        with client.messages.stream(**REQUEST) as stream:
            return "".join([event.delta.text for event in stream if event.type == "content_block_delta"])

    return read


def async_final_text(kind: Any, transport: httpx2.MockTransport) -> Callable[[], Any]:
    client = kind(**ACCOUNT, http_client=httpx2.AsyncClient(transport=transport))

    async def read() -> str:
        async with client.messages.stream(**REQUEST) as stream:
            return await stream.get_final_text()

    return lambda: asyncio.run(read())


def async_text_stream(kind: Any, transport: httpx2.MockTransport) -> Callable[[], Any]:
    client = kind(**ACCOUNT, http_client=httpx2.AsyncClient(transport=transport))

    async def read() -> str:
        async with client.messages.stream(**REQUEST) as stream:
            return "".join([text async for text in stream.text_stream])

    return lambda: asyncio.run(read())


def best_times(*jobs: tuple[Callable[[], Any], Any]) -> list[float]:
    """Each job comes with the result that it must give. They take turns, so a busy machine slows them alike."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(ROUNDS):
        for (job, expected), taken in zip(jobs, times, strict=True):
            if sum(taken) < SECONDS_FOR_ROUNDS:
                gc.collect()
                began = time.process_time()
                result = job()
                taken.append(time.process_time() - began)
                assert result == expected
    return [min(taken) for taken in times]


def report(name: str, ours: float, theirs: float, unit: str, goal: int | None) -> None:
    verdict = "" if goal is None else f"{'reached' if theirs / ours >= goal else 'MISSED'}: {goal}"
    print(f"{name:<44} {ours:>8.2f} {theirs:>9.2f} {unit:<9} {theirs / ours:>6.1f}  {verdict}", flush=True)


def typescript_seconds(chunks: list[bytes], home: str) -> float | None:
    folder = Path(__file__).parent
    if not (shutil.which("node") and (folder.parent / "tests/compatibility/node_modules").is_dir()):
        return None
    command = ["node", folder / "typescript_sdk.mjs", str(ROUNDS), str(len(TEXT))]
    lines = "\n".join(chunk.hex() for chunk in chunks)
    return float(subprocess.check_output(command, input=lines, text=True, env=environment(home)))


def compare_reading(home: str) -> None:
    text = workloads.text(FRAGMENTS)
    ours, theirs = tailrace.Client, anthropic.Anthropic

    def compare(name: str, reader: Any, kinds: Any, chunks: list[bytes], expected: Any, goal: int | None) -> float:
        events = b"".join(chunks).count(b"\n\n")
        times = best_times(*((reader(kind, serving(chunks)), expected) for kind in kinds))
        report(name, *(seconds / events * 1e6 for seconds in times), "µs/event", goal)
        return times[0]

    both, scale = (ours, theirs), 1e6 / len(text)
    seconds = compare("20,000 text deltas, one event a chunk", final_block, both, text, TEXT, GOAL_FOR_TEXT)
    if typescript := typescript_seconds(text, home):
        report("  beside the TypeScript SDK", seconds * scale, typescript * scale, "µs/event", 3)
    else:
        print("  the TypeScript SDK is left out: it needs Node, and npm install in tests/compatibility")
    both_async, large_chunks = (tailrace.AsyncClient, anthropic.AsyncAnthropic), workloads.in_chunks(text, 16384)
    for name, reader, kinds, chunks in (
        ("  read through text_stream", text_stream, both, text),
        ("  read event by event", each_event, both, text),
        ("  async", async_final_text, both_async, text),
        ("  async, through text_stream", async_text_stream, both_async, text),
        ("The same in 16 KB chunks", final_block, both, large_chunks),
        ("  read through text_stream", text_stream, both, large_chunks),
    ):
        compare(name, reader, kinds, chunks, TEXT, GOAL_FOR_TEXT)
    for name, tool_input in (
        ("1 MB tool input in 20-byte fragments", workloads.file_input(1024 * 1024)),
        ("256 KB list of small objects", workloads.rows_input(256 * 1024)),
    ):
        compare(name, final_block, both, workloads.tool_call(tool_input), tool_input, 100)
    transports = tailrace.RecoveringTransport(serving(text)), serving(text)
    times = best_times(*((final_block(theirs, transport), TEXT) for transport in transports))
    report("The SDK with our transport, and without", *(seconds * scale for seconds in times), "µs/event", None)


def start_up_seconds(program: str, home: str) -> float:
    def used() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return children.ru_utime + children.ru_stime

    before = used()
    subprocess.run([sys.executable, "-c", program], env=environment(home), check=True)
    return used() - before


def compare_start_up(home: str) -> None:
    programs = [f"import tailrace; tailrace.Client(**{ACCOUNT})", f"import anthropic; anthropic.Anthropic(**{ACCOUNT})"]
    rounds = [[start_up_seconds(program, home) for program in [*programs, "pass"]] for _ in range(ROUNDS)]
    ours, theirs, python = map(min, zip(*rounds, strict=True))
    report("Import, and make a client", (ours - python) * 1000, (theirs - python) * 1000, "ms", 6)


def previewing(client: tailrace.Client) -> bool:
    """Looks at the structure and at the new text after every delta."""
    seen = 0
    with client.stream(**REQUEST) as stream:
        for preview in stream.input_previews:
            rows = preview.value.get("rows") or [{}]
            seen += len(rows) + len(rows[-1]) + sum(len(text) for _, text in preview.new_text)
    return seen > 0 and preview.error is None


def peak_memory(job: Callable[[], Any]) -> int:
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def compare_preview_growth() -> None:
    print(f"\n{'A preview after every delta':<36} {'100 KB':>9} {'1 MB':>9} {'ratio':>6}")
    for name, build in (("one string", workloads.file_input), ("small objects", workloads.rows_input)):
        transports = [serving(workloads.tool_call(build(size))) for size in (100_000, 1_000_000)]
        clients = [tailrace.Client(**ACCOUNT, http_client=httpx2.Client(transport=one)) for one in transports]
        jobs = [partial(previewing, client) for client in clients]
        times = [seconds * 1000 for seconds in best_times(*((job, True) for job in jobs))]
        for what, (small, large) in (("ms", times), ("peak KB", [peak_memory(job) / 1000 for job in jobs])):
            verdict = "reached" if large / small <= 12 else "MISSED"
            print(f"{f'{name}, {what}':<36} {small:>9.0f} {large:>9.0f} {large / small:>6.1f}  {verdict}: at most 12")


def main() -> None:
    scrub_environment()
    allow_only_loopback()
    print(f"{'CPU time, best round':<44} {'Tailrace':>8} {'SDK':>9} {'':<9} {'ratio':>6}")
    with tempfile.TemporaryDirectory() as home:
        compare_reading(home)
        compare_start_up(home)
    compare_preview_growth()


if __name__ == "__main__":
    main()
