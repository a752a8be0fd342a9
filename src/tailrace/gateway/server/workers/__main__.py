import signal
import sys

if __name__ == "__main__":
    # A `pkill` reaches the workers too, and the supervisor acts on these signals for all of them.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    from tailrace.gateway.server.workers.worker import run_worker

    run_worker(*map(int, sys.argv[1:]))
