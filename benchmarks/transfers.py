"""How much a gateway's peak memory rises while a file of 500 MB passes through it. Exits 1 at 50 MB. Linux only.

Run from the project's root: python -m benchmarks.transfers
"""

import sys
import tempfile
import time
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from benchmarks.limits import megabytes
from tailrace.simulator import Simulator
from tests.gateway.objects.support import FORM, FORM_END, FORM_START, Seat, scripted_upstream
from tests.support import isolation
from tests.support.clouds import SIGNED, at, cloud_gateway

MEGABYTE, MEGABYTES, MOST_RISE = 2**20, 500, 50
SIZE = MEGABYTES * MEGABYTE


def count_the_upload(request):
    """The simulator would keep the whole upload in memory."""
    size = 0
    if "content-length" in request.headers:
        while left := int(request.headers["content-length"]) - size:
            size += len(request.rfile.read(min(left, MEGABYTE)))
    else:
        while length := int(request.rfile.readline(), 16):
            size += len(request.rfile.read(length + 2)) - 2
    request.send({"id": f"file_{time.time_ns()}", "size_bytes": size - len(FORM_START + FORM_END)})


def upload(seat, *, with_length=True):
    headers = FORM | ({"content-length": str(SIZE + len(FORM_START + FORM_END))} if with_length else {})
    parts = chain([FORM_START], repeat(bytes(MEGABYTE), MEGABYTES), [FORM_END])
    return seat.call("POST", "/v1/files", headers, content=parts).json()["size_bytes"]


def download(seat):
    _, file = seat.run_code(f"[file:big.bin] [bytes:{SIZE}]")
    with seat.sdk.files.with_streaming_response.download(file) as response:
        return sum(map(len, response.iter_bytes()))


def measure(name, upstream, transfer):
    with tempfile.TemporaryDirectory() as folder, cloud_gateway(Path(folder), upstream) as gateway:
        seat = Seat(gateway)
        # This resets the peak.
        Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")
        memory, began = megabytes(gateway.process, "VmRSS"), time.perf_counter()
        assert transfer(seat) == SIZE
        rise = megabytes(gateway.process, "VmHWM") - memory
        print(f"{name:28} {time.perf_counter() - began:7.1f} {rise:7.1f}", flush=True)
    return rise


def main():
    isolation.scrub_environment()
    isolation.allow_only_loopback()
    print(f"{'':28} seconds peak MB")
    with scripted_upstream() as counter, Simulator() as simulator:
        counter.answer = count_the_upload
        rises = [
            measure("an upload", at(counter.url, "anthropic"), upload),
            measure("a chunked upload", at(counter.url, "anthropic"), partial(upload, with_length=False)),
            measure("an upload signed for AWS", at(counter.url, "aws", SIGNED), upload),
            measure("a download", at(simulator.url, "anthropic"), download),
        ]
    sys.exit(max(rises) >= MOST_RISE)


if __name__ == "__main__":
    main()
