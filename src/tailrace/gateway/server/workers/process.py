"""One worker as its supervisor sees it, from its start to its exit."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from prometheus_client import Metric

from tailrace.gateway.server.workers.channel import Channel, Handlers
from tailrace.gateway.server.workers.connections import ConnectionSender
from tailrace.gateway.server.workers.worker import Assignment
from tailrace.problems import Problem

_SECONDS_TO_STOP = 60
# A worker imports from where the supervisor does. PYTHONPATH would also reach the programs that fetch its credentials.
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__package__}.start import main; main(*sys.argv[1:3])"

_log = logging.getLogger("tailrace.server")


class WorkerProcess:
    def __init__(self, assignment: Assignment, on_change: Callable[[], None]) -> None:
        self.assignment, self._on_change = assignment, on_change
        self.node: str | None = None
        """Its node's id, once that has started."""
        self.leaving = False
        self._silent_checks = 0
        self.failure: str | None = None
        self.metrics: list[Metric] = []
        """As they were last read."""

    async def start(self, handlers: Handlers) -> None:
        (channel, its_channel), (connections, its_connections) = socket.socketpair(), socket.socketpair()
        with its_channel, its_connections:
            ends = its_channel.fileno(), its_connections.fileno()
            command = sys.executable, "-P", "-c", _START, *map(str, ends), *sys.path
            # In a session of its own, it gets none of the terminal's signals.
            self._process = await asyncio.create_subprocess_exec(*command, pass_fds=ends, start_new_session=True)
        own: Handlers = {
            "assignment": self._give_assignment,
            "ready": self._note_ready,
            "leaving": self._note_leaving,
            "failed": self._note_failure,
            "stopped": self._keep_metrics,
        }
        self.connections = ConnectionSender(connections, self._on_change)
        self._channel = Channel(*await asyncio.open_connection(sock=channel), {**handlers, **own})

    def __str__(self) -> str:
        return f"worker {self.assignment.number} (pid {self._process.pid})"

    @property
    def is_running(self) -> bool:
        return bool(self.node) and not self._channel.closed.done()

    @property
    def is_serving(self) -> bool:
        return self.is_running and not self.leaving

    async def ask(self, name: str, *arguments: object, seconds: float | None = None) -> Any:
        """Return None if it dies, fails or does not answer in time."""
        with suppress(Problem, TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._channel.call(name, *arguments)
        return None

    async def exit(self) -> str:
        """Wait for its exit, and say how that came about."""
        await asyncio.shield(self._channel.closed)
        try:
            code = await asyncio.wait_for(self._process.wait(), _SECONDS_TO_STOP)
        except TimeoutError:
            self._kill(f"has not stopped in {_SECONDS_TO_STOP} s")
            code = await self._process.wait()
        return self.failure or (f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}")

    def kill_if_silent(self, most_checks: int) -> None:
        """This counts checks and not seconds, so that a machine which was suspended loses no worker."""
        self._silent_checks = 0 if self._channel.heard else self._silent_checks + 1
        self._channel.heard = False
        if self._silent_checks >= most_checks:
            self._kill("has stopped answering")

    def stop(self) -> None:
        self.leaving = True
        self._channel.close()
        if not self.node:
            # It has nothing to finish, and may be waiting for a store.
            with suppress(ProcessLookupError):
                self._process.terminate()

    def drain_and_stop(self) -> None:
        if not self.is_running:
            self.stop()
            return
        self.leaving = True
        with suppress(ProcessLookupError):
            self._process.terminate()

    def _kill(self, why: str) -> None:
        _log.error("%s %s, and is killed", self, why)
        with suppress(ProcessLookupError):
            self._process.kill()

    async def _give_assignment(self) -> Assignment:
        return self.assignment

    async def _note_ready(self, node: str) -> None:
        self.node = node
        self._on_change()

    async def _note_leaving(self) -> None:
        self.leaving = True

    async def _note_failure(self, failure: str) -> None:
        self.failure = failure

    async def _keep_metrics(self, metrics: list[Metric]) -> None:
        self.metrics = metrics
