"""The relays that are running on this node, each in a task of its own."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from tailrace.gateway.relay.faults import shutting_down
from tailrace.gateway.relay.relay import FirstAttempt, Relay

_SECONDS_BETWEEN_CHECKS = 0.05


class RunningRelays:
    """Leaving the `async with` block waits until every record is settled."""

    def __init__(self) -> None:
        self.draining = self.stopping = False
        self._handlers = 0
        self._running: dict[str, tuple[Relay, asyncio.Task[None]]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(task for _, task in self._running.values()))

    def __len__(self) -> int:
        return len(self._running)

    def __contains__(self, request_id: str) -> bool:
        return request_id in self._running

    @property
    def is_busy(self) -> bool:
        return bool(self._running or self._handlers)

    def start(self, relay: Relay, first_attempt: FirstAttempt, on_end: Callable[[], None]) -> None:
        task = asyncio.create_task(relay.run(first_attempt))
        self._running[relay.request_id] = relay, task

        def end(_: object) -> None:
            del self._running[relay.request_id]
            on_end()

        task.add_done_callback(end)
        if self.stopping:
            relay.interrupt(shutting_down())

    @contextmanager
    def delaying_drain(self) -> Iterator[None]:
        """Have `drain` wait for a request's handler, which runs before its relay starts and may outlast it."""
        self._handlers += 1
        try:
            yield
        finally:
            self._handlers -= 1

    async def drain(self, seconds: float) -> None:
        """Take no more requests, and give the running ones that long to finish."""
        self.draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.is_busy:  # noqa: ASYNC110
                    await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)

    def stop(self) -> None:
        self.draining = self.stopping = True
        for relay, _ in self._running.values():
            relay.interrupt(shutting_down())

    async def wait_for_abandoned(self, request_ids: Iterable[str]) -> bool:
        """Wait until those of the requests whose callers have left are settled. Return whether there were any.

        A caller that has just disconnected may be back with a new request before its relay has noticed.
        """
        running = filter(None, map(self._running.get, request_ids))
        if abandoned := [task for relay, task in running if relay.sink.caller_has_left()]:
            await asyncio.wait(abandoned)
        return bool(abandoned)
