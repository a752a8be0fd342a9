"""The simulator in a thread of its own, so that sync and async tests can both use it."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any, Self, TypeVar

from tailrace.hosting import listening
from tailrace.simulator.api import SimulatedAPI
from tailrace.simulator.received import Received
from tailrace.simulator.reply import Reply

_T = TypeVar("_T")


class Simulator:
    """Serves a fake Claude API while its `with` block runs."""

    url: str
    """The base URL to give a client."""

    def __init__(self, default: Reply | None = None, *, host: str = "127.0.0.1", port: int = 0) -> None:
        self.received: list[Received] = []
        self._api = SimulatedAPI(default or Reply(), self.received.append)
        self._address = host, port

    def queue(self, *replies: Reply) -> None:
        """Answer the next requests with these, one each."""
        self._api.queued.extend(replies)

    @property
    def stalled(self) -> int:
        """How many replies are waiting in a `wait`, `stall` or `pings` fault."""
        return self._api.gate.waiting

    def release(self, timeout: float = 10) -> None:
        """Let the stalled replies go on. If there is none yet, wait for one, or raise TimeoutError."""
        self._run(asyncio.wait_for(self._api.gate.release_when_waiting(), timeout))

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tailrace-simulator", daemon=True)
        self._thread.start()
        self._serving = AsyncExitStack()
        try:
            self.url = self._run(self._serving.enter_async_context(listening(self._api.app(), *self._address)))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._run(self._serving.aclose())
        self._run(self._loop.shutdown_default_executor())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
