"""The requests that wait on this node for room in one strict budget, in order."""

import asyncio
from bisect import insort
from contextlib import suppress
from enum import IntEnum
from time import monotonic, time_ns

MOST_WAITING = 1000
# Nothing announces that a hold has shrunk, or has ended on another node, so the first in line looks this often.
_SECONDS_BETWEEN_LOOKS = 0.1


class Rank(IntEnum):
    FURTHER_ATTEMPT = 1
    """An answer that is half paid for comes before a new one."""
    NEW = 2
    ONLY_ALONE = 3
    """Its worst case is more than is left. If it came first, one such request would hold up all that do fit."""


class Waiter:
    """One admission. It stands in at most one line at a time."""

    def __init__(self) -> None:
        self.arrived_at = time_ns()
        self.ticket = ""
        self.line: list[Waiter] | None = None
        self._woken = asyncio.Event()
        self._was_woken_with_all = False

    def ticket_for(self, rank: Rank) -> str:
        """The lowest ticket goes first, on all nodes. Clocks that differ change only the order."""
        return f"{rank}{self.arrived_at:020}"

    def stand_in(self, line: list["Waiter"], ticket: str) -> None:
        if not (line is self.line and ticket == self.ticket):
            if line is self.line:
                self.wake_the_rest()
            self.leave()
            self.line, self.ticket = line, ticket
            insort(line, self, key=lambda waiter: waiter.ticket)
        self._woken.clear()

    def leave(self) -> None:
        if line := self.line:
            was_first, self.line = line[0] is self, None
            line.remove(self)
            if was_first:
                wake_first(line)

    def wake(self) -> None:
        self._woken.set()

    def wake_the_rest(self) -> None:
        """What has refused or demoted this one may do so to all, and they should not find that out one by one."""
        if self.line and not self._was_woken_with_all:
            for other in self.line:
                other._was_woken_with_all = True
                other.wake()

    async def wait(self, deadline: float) -> None:
        """Return when there may be room, and at the deadline at the latest."""
        seconds, self._was_woken_with_all = deadline - monotonic(), False
        if self.line and self.line[0] is self:
            seconds = min(seconds, _SECONDS_BETWEEN_LOOKS)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()


def wake_first(line: list[Waiter]) -> None:
    if line:
        line[0].wake()
