"""What a worker's interpreter runs first, before the slow imports."""

import signal


def main(channel: str, connections: str) -> None:
    # A `pkill` reaches the workers too, and the supervisor acts on these signals for all of them.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    from tailrace.gateway.server.workers.worker import run_worker

    run_worker(int(channel), int(connections))
