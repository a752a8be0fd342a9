"""Each limit on a gateway with the default sizes and a cap on memory: how soon the answer comes, the memory that it
takes, and the longest gap in a paced stream beside it. Exits 1 on a wrong answer. Linux only.

Run from the project's root: python -m benchmarks.limits [PART_OF_A_NAME ...]
"""

import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from threading import Event

from tailrace.gateway.settings.schema import Settings
from tailrace.simulator import Reply
from tests.gateway.http.capped import MEGABYTE, capped
from tests.gateway.http.excesses import SIZES, WAITS, Excess
from tests.support import isolation
from tests.support.gateway.resumable import counting, without_pings

HEADROOM, PACE, CALLER_TIMEOUT = 512 * MEGABYTE, 20, 3
TWO_MINUTES = counting(120 * PACE)


def idle():
    time.sleep(2)
    return None, ""


CASES = {"nothing, for two seconds": Excess(lambda _: idle, None, ""), **SIZES, **WAITS}


@contextmanager
def arrivals_beside(scene):
    """The times at which a neighbour's events come, from before the block until after it."""

    def read():
        while not (done.is_set() and times[-1] > ended_at):
            live.read_until(b"\n\n", live.body.count(b"\n\n") + 1)
            times.append(time.perf_counter())

    scene.simulator.queue(Reply(body=TWO_MINUTES, pace=PACE))
    with scene.neighbour.open() as live, ThreadPoolExecutor() as threads:
        live.read_until(b"text_delta", 2)
        times, done = [time.perf_counter()], Event()
        reading = threads.submit(read)
        try:
            yield times
        finally:
            ended_at = time.perf_counter() + 2 / PACE
            done.set()
        reading.result()
        assert TWO_MINUTES.startswith(without_pings(live.body))


def megabytes(process, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def measure(scene, name, excess):
    """Returns whether the answer was right."""
    send = excess.prepare(scene)
    with arrivals_beside(scene) as times:
        # This resets the peak.
        Path(f"/proc/{scene.process.pid}/clear_refs").write_text("5")
        memory, began = megabytes(scene.process, "VmRSS"), time.perf_counter()
        try:
            status, message = send()
        except (OSError, AssertionError) as error:
            status, message = None, repr(error)
        seconds = time.perf_counter() - began
    gap = max(later - earlier for earlier, later in pairwise(times))
    right = status == excess.status and excess.says in message
    figures = f"{seconds:7.2f} {megabytes(scene.process, 'VmHWM') - memory:7.0f} {gap * PACE:10.1f}"
    print(f"{name:44} {status or '':>6} {figures}  {'' if right else 'WRONG: ' + message}", flush=True)
    return right


def main(*wanted):
    isolation.scrub_environment()
    isolation.allow_only_loopback()
    sizes = {name: int(getattr(Settings(), name)) for name in ("max_body_size", "max_event_size")}
    print(f"{'':44} status seconds peak MB gap / pace")
    with (
        tempfile.TemporaryDirectory() as folder,
        capped(Path(folder), HEADROOM, caller_timeout=CALLER_TIMEOUT, **sizes) as scene,
    ):
        results = [
            measure(scene, name, excess)
            for name, excess in CASES.items()
            if any(part in name for part in wanted or [""])
        ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
