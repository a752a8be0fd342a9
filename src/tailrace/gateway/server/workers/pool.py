"""Keeps the workers running, and gives each new connection to one of them."""

import asyncio
import logging
import socket
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

from tailrace.gateway.server.workers.channel import Handlers
from tailrace.gateway.server.workers.process import WorkerProcess
from tailrace.gateway.server.workers.worker import Assignment
from tailrace.gateway.telemetry.logs import log_for_operator
from tailrace.hosting import first_of
from tailrace.problems import Problem

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 30.0
_SECONDS_TO_PROVE_ITSELF = 30
_MOST_FAILED_STARTS = 3
_SECONDS_AFTER_FAILURE = 0.1

_log = logging.getLogger("tailrace.server")


class WorkerPool:
    def __init__(
        self, assignment_for: Callable[[int], Assignment], handlers: Handlers, on_exit: Callable[[WorkerProcess], None]
    ) -> None:
        self._assignment_for, self._handlers, self._on_exit = assignment_for, handlers, on_exit
        self.workers: deque[WorkerProcess] = deque()
        """The one that last got a connection is at the end."""
        self.ending = asyncio.Event()
        """Once this is set, no worker is replaced."""
        self.has_started = False
        self._waiting: deque[socket.socket] = deque()
        self._changed = asyncio.Event()

    @property
    def serving(self) -> list[WorkerProcess]:
        return [worker for worker in self.workers if worker.is_serving]

    @property
    def running(self) -> list[WorkerProcess]:
        """These include a worker that is draining by itself."""
        return [worker for worker in self.workers if worker.is_running]

    async def wait_for(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def keep_running(self, number: int) -> None:
        """Run one worker and its replacements. Raise a Problem if the gateway cannot go on."""
        delay, failed_starts = 0.0, 0
        while not self.ending.is_set():
            worker, began = WorkerProcess(self._assignment_for(number), self._note_change), monotonic()
            how = await self._run(worker)
            if self.ending.is_set():
                return
            failed_starts = 0 if worker.node or worker.leaving else failed_starts + 1
            if failed_starts and not (self.has_started and (self.running or failed_starts < _MOST_FAILED_STARTS)):
                raise Problem(f"the workers cannot start: {how}")
            if worker.leaving or (worker.node and monotonic() - began > _SECONDS_TO_PROVE_ITSELF):
                delay = 0
            what = "could not start" if failed_starts else "has stopped"
            _log.warning("worker %d %s (%s). Another starts in %g s", number, what, how, delay)
            await first_of(asyncio.sleep(delay), self.ending.wait())
            delay = min(max(delay * 2, _FIRST_DELAY), _LONGEST_DELAY)

    async def accept_from(self, listeners: Sequence[socket.socket]) -> None:
        await asyncio.gather(*map(self._accept_from, listeners))

    def stop(self) -> None:
        self.ending.set()
        for worker in self.workers:
            worker.stop()

    async def _run(self, worker: WorkerProcess) -> str:
        try:
            await worker.start(self._handlers)
        except OSError as error:
            return str(error)
        self.workers.append(worker)
        if self.ending.is_set():
            worker.stop()
        announcing = asyncio.create_task(self._announce(worker))
        how = await worker.exit()
        announcing.cancel()
        self.workers.remove(worker)
        self._waiting += worker.connections.close()
        self._on_exit(worker)
        self._note_change()
        return how

    async def _announce(self, worker: WorkerProcess) -> None:
        await self.wait_for(lambda: worker.node)
        log_for_operator(f"Started {worker} as {worker.node}")

    async def _accept_from(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError:
                # The caller has left already, or the system is short of descriptors.
                await asyncio.sleep(_SECONDS_AFTER_FAILURE)
                continue
            self._waiting.append(connection)
            self._pass_connections()
            await self.wait_for(lambda: not self._waiting)

    def _note_change(self) -> None:
        self._pass_connections()
        self._changed.set()

    def _pass_connections(self) -> None:
        """The workers take turns, except that one which is slow to take its connections is passed over."""
        while self._waiting:
            # As the gateway stops, a worker that is draining can still say so, and serve readers.
            willing = self.running if self.ending.is_set() else self.serving
            for worker in sorted(willing, key=lambda worker: len(worker.connections.without_receipt)):
                if worker.connections.send(self._waiting[0]):
                    self._waiting.popleft()
                    self.workers.remove(worker)
                    self.workers.append(worker)
                    break
            else:
                return
