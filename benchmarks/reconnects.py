"""2,000 readers that reconnect at once, each with its own token. Exits 1 unless all get their whole stream.

Run from the project's root: python -m benchmarks.reconnects [part of a name] [readers] [streams]
"""

import asyncio
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.cluster_size import cpu_of
from tailrace.file_limit import raise_soft_limit
from tailrace.simulator import Reply, Simulator
from tests.support import isolation
from tests.support.frames import HELLO
from tests.support.gateway.cluster import nodes
from tests.support.gateway.crowd import reconnect, start_streams
from tests.support.outside.servers import PostgreSQL, Valkey


def measure(title, readers, streams, count, **stores):
    """The readers come to the last node, and the first produces. Returns whether all were served."""

    def finish():
        figures.extend((time.monotonic() - began, cpu_of(reached.process.pid) - cpu))
        while upstream.stalled:
            upstream.release()

    with (
        tempfile.TemporaryDirectory() as folder,
        Simulator(Reply(body=HELLO, fault="stall@3")) as upstream,
        nodes(Path(folder), upstream.url, count, idle_timeout=600, **stores) as started,
    ):
        crowd, reached = asyncio.run(start_streams(started[0], streams, readers)), started[-1]
        figures, began, cpu = [], time.monotonic(), cpu_of(reached.process.pid)
        answers = asyncio.run(reconnect(reached, crowd, finish))
    served = answers.pop((200, HELLO), 0)
    print(f"{title:36} {served:6,} {figures[0]:8.1f} {figures[1] / readers * 1000:11.2f}", flush=True)
    for (status, body), times in answers.most_common(3):
        print(f"  {times:,} got {status}: {body[-160:]}")
    return not answers


def main(wanted="", readers=2000, streams=2000):
    isolation.scrub_environment()
    isolation.allow_only_loopback()
    raise_soft_limit()
    with ExitStack() as stack:
        postgresql, valkey = stack.enter_context(PostgreSQL()), stack.enter_context(Valkey())
        cases = {
            "one node, SQLite": (1, {}),
            "two nodes, SQLite": (2, {}),
            "two workers, SQLite and Valkey": (1, {"workers": 2, "redis_url": valkey.url}),
            "two nodes, PostgreSQL alone": (2, {"database_url": postgresql.new_database()}),
            "two nodes, PostgreSQL and Valkey": (
                2,
                {"database_url": postgresql.new_database(), "redis_url": valkey.url},
            ),
        }
        print(f"{'':36} served  seconds  CPU ms each")
        results = [
            measure(title, int(readers), int(streams), count, **stores)
            for title, (count, stores) in cases.items()
            if wanted in title
        ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
