"""Ends a call that stalls, or that is no longer wanted, wherever it is waiting."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tailrace.gateway.faults import Fault
from tailrace.ledger.record import Ending
from tailrace.protocol.api_error import APIError

_SHORTEST_NAP = 0.01


class Watchdog:
    """One clock for bytes and one for progress. An event only notes the time; a single timer looks at both."""

    def __init__(self, progress_timeout: float, idle_timeout: float = math.inf) -> None:
        self._idle_timeout, self._progress_timeout = idle_timeout, progress_timeout
        self._loop = asyncio.get_running_loop()
        self._heard_at = self._progress_at = self._loop.time()
        self._paused_at: float | None = None
        self._scope: asyncio.Timeout | None = None
        self._fault: Fault | None = None

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Raises the Fault that interrupted the block."""
        if self._fault:
            raise self._fault
        self._timer = self._loop.call_later(min(self._idle_timeout, self._progress_timeout), self._check)
        try:
            async with asyncio.timeout(None) as self._scope:
                yield
        except TimeoutError:
            if self._fault:
                raise self._fault from None
            raise
        finally:
            self._timer.cancel()
            self._scope = None

    def interrupt(self, fault: Fault) -> None:
        if self._fault is None:
            self._fault = fault
            if self._scope:
                self._scope.reschedule(0)

    def pause(self, progressed: bool) -> None:
        """Bytes came. Both clocks stand still until we read again."""
        self._paused_at = self._heard_at = self._loop.time()
        if progressed:
            self._progress_at = self._heard_at

    def resume(self) -> None:
        now = self._loop.time()
        self._progress_at += now - self._heard_at
        self._heard_at, self._paused_at = now, None

    def _check(self) -> None:
        now = self._paused_at or self._loop.time()
        idle_left = self._heard_at + self._idle_timeout - now
        progress_left = self._progress_at + self._progress_timeout - now
        if idle_left <= 0:
            self._stall(f"sent nothing for {self._idle_timeout:g} s (idle_timeout)")
        elif progress_left <= 0:
            self._stall(f"made no progress for {self._progress_timeout:g} s (progress_timeout)")
        else:
            self._timer = self._loop.call_later(max(min(idle_left, progress_left), _SHORTEST_NAP), self._check)

    def _stall(self, how: str) -> None:
        self.interrupt(Fault(Ending.STALL, APIError.new(504, f"The upstream stalled: it {how}.")))
