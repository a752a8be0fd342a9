"""Runs the simulator in a thread of its own, so that sync and async tests can both use it."""

import asyncio
import socket
import sys
from contextlib import ExitStack
from functools import partial
from typing import Self

from anyio.from_thread import start_blocking_portal
from yarl import URL

from tailrace.hosting import listening
from tailrace.simulator.api import SimulatedAPI
from tailrace.simulator.received import Received
from tailrace.simulator.reply import Reply

_LOOPBACK = "127.0.0.1"


class Simulator:
    """Serves a fake Claude API while its `with` block runs."""

    url: str
    """The base URL to give a client."""

    def __init__(self, default: Reply | None = None, *, host: str = _LOOPBACK, port: int = 0) -> None:
        self.received: list[Received] = []
        self._new_api = partial(SimulatedAPI, default or Reply(), self.received.append)
        self._api = self._new_api()
        self._address = host, port
        self._serving = ExitStack()

    def queue(self, *replies: Reply) -> None:
        """Answer the next requests with these, one each."""
        self._api.replies.queued.extend(replies)

    @property
    def stalled(self) -> int:
        """How many replies are waiting in a `wait`, `stall` or `pings` fault."""
        return self._api.stalls.waiting

    def release(self, timeout: float = 10) -> None:
        """Let the stalled replies continue. If there is none yet, wait for one, or raise TimeoutError."""
        self._portal.call(lambda: asyncio.wait_for(self._api.stalls.release_when_waiting(), timeout))

    def now(self) -> float:
        """The time in seconds, by the prompt cache's clock."""
        return self._api.cache.now()

    def advance(self, seconds: float) -> None:
        """Move the prompt cache's clock forward."""
        if not seconds >= 0:
            raise ValueError("seconds must be 0 or more: the clock does not go back")
        self._api.cache.seconds_ahead += seconds

    def hold_batches(self) -> None:
        """From now on, a message batch ends only when `end_batch` says so."""
        self._api.resources.batches.are_held = True

    def end_batch(self, batch_id: str, finished: int | None = None) -> None:
        """End a batch with its first `finished` requests answered. The default is all, or none after a cancel."""
        self._portal.call(lambda: self._api.resources.batches.get(batch_id).end(finished))

    def reset(self) -> None:
        """Start afresh at the same URL: close every connection, and forget all replies, requests and objects."""
        self._serving.close()
        self.received.clear()
        self._api = self._new_api()
        self._serve(self._address[0], URL(self.url).port or 0)

    def _serve(self, host: str, port: int) -> None:
        serving = self._portal.wrap_async_context_manager(listening(self._api.app(), host, port))
        self.url = self._serving.enter_context(serving)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            host, port = self._address
            if (host, port) == (_LOOPBACK, 0) and sys.platform == "linux":
                port = _reserve_port(stack.enter_context(socket.socket()))
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._serving)
            self._serve(host, port)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()


def _reserve_port(holder: socket.socket) -> int:
    """Nothing listens in the middle of a reset, when Linux could otherwise give the port to another program."""
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((_LOOPBACK, 0))
    return int(holder.getsockname()[1])
