"""Ends an upstream call that stalls or is no longer wanted, wherever it is waiting."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tailrace.protocol.message.api_error import APIError
from tailrace.recovery.fault import Ending, Fault
from tailrace.recovery.policy import TimeLimit

_T = TypeVar("_T")
_LEAST_SECONDS_BETWEEN_CHECKS = 0.01


class Watchdog:
    """It times both the last bytes and the last progress. An event only notes the time, and one timer checks both."""

    def __init__(self, progress_timeout: float, progress_limit: Callable[[], TimeLimit] | None = None) -> None:
        """`progress_limit` may allow more than `progress_timeout`, depending on what the model is doing."""
        self._idle_timeout, self._progress_timeout = math.inf, progress_timeout
        self._progress_limit = progress_limit or (lambda: TimeLimit(progress_timeout, "progress_timeout"))
        self._loop = asyncio.get_running_loop()
        self._bytes_at = self._progress_at = 0.0
        self._paused = False
        self._scope: asyncio.Timeout | None = None
        self._stall: Fault | None = None
        self._interruption: Fault | None = None

    async def guard(self, attempt: Callable[[], Awaitable[_T]], idle_timeout: float = math.inf) -> _T:
        """Run one attempt. If it stalls or is interrupted, cancel it and raise that Fault."""
        self._paused, self._idle_timeout, self._stall = False, idle_timeout, None
        self.note_progress(self._loop.time())
        self._timer = self._loop.call_later(min(idle_timeout, self._progress_timeout), self._check)
        try:
            return await self.interruptibly(attempt)
        finally:
            self._timer.cancel()

    async def sleep(self, seconds: float) -> None:
        await self.interruptibly(lambda: asyncio.sleep(seconds))

    def interrupt(self, fault: Fault) -> None:
        """End the present wait, and any later one."""
        self._interruption = self._interruption or fault
        self._cancel_work()

    def seconds_without_progress(self) -> float:
        return self._now() - self._progress_at

    def note_bytes(self, now: float) -> None:
        self._bytes_at = now

    def note_progress(self, now: float) -> float:
        """Return the seconds since the answer last made progress."""
        waited, self._bytes_at, self._progress_at = now - self._progress_at, now, now
        return waited

    def pause(self) -> None:
        """Stop both clocks at the last bytes. The upstream is not to blame for time in which we do not read."""
        self._paused = True

    def resume(self) -> None:
        now = self._loop.time()
        self._progress_at += now - self._bytes_at
        self._bytes_at, self._paused = now, False

    async def interruptibly(self, work: Callable[[], Awaitable[_T]]) -> _T:
        if self._interruption:
            raise self._interruption
        try:
            async with asyncio.timeout(None) as self._scope:
                return await work()
        except TimeoutError as error:
            raise self._interruption or self._stall or error from None
        finally:
            self._scope = None

    def _now(self) -> float:
        return self._bytes_at if self._paused else self._loop.time()

    def _cancel_work(self) -> None:
        if self._scope and self._scope.when() is None:
            self._scope.reschedule(0)

    def _check(self) -> None:
        now, limit = self._now(), self._progress_limit()
        idle_left = self._bytes_at + self._idle_timeout - now
        # The limit may fall back to progress_timeout before the next check.
        progress_left = min(self._progress_at + limit.seconds - now, self._progress_timeout)
        if (left := min(idle_left, progress_left)) > 0:
            self._timer = self._loop.call_later(max(left, _LEAST_SECONDS_BETWEEN_CHECKS), self._check)
            return
        if idle_left <= 0:
            how = f"sent nothing for {self._idle_timeout:g} s (idle_timeout)"
        else:
            how = f"made no progress for {limit.seconds:g} s ({limit.setting})"
        self._stall = Fault(Ending.STALL, APIError.new(504, f"The upstream stalled: it {how}."))
        self._cancel_work()
