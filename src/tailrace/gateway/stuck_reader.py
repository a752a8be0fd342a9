"""Noticing a caller that has stopped reading, and so holds an upstream open for nothing."""

import asyncio
from collections.abc import Callable

from tailrace.gateway.caller import Caller
from tailrace.gateway.faults import caller_left
from tailrace.recovery.fault import Fault

_LOOKS_PER_TIMEOUT = 4


class StuckReaderWatch:
    """Drops the caller once nothing has left for it in `seconds`, though bytes were waiting."""

    def __init__(self, caller: Caller, seconds: float, interrupt: Callable[[Fault], None]) -> None:
        self._caller, self._seconds, self._interrupt = caller, seconds, interrupt

    def __enter__(self) -> None:
        self._look(0, 0)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def _look(self, sent_before: int, idle_looks: int) -> None:
        caller, seconds = self._caller, self._seconds
        idle_looks = idle_looks + 1 if caller.unsent and caller.sent == sent_before else 0
        if idle_looks < _LOOKS_PER_TIMEOUT:
            later = asyncio.get_running_loop().call_later
            self._timer = later(seconds / _LOOKS_PER_TIMEOUT, self._look, caller.sent, idle_looks)
        else:
            self._interrupt(caller_left(f"The caller's connection took no data for {seconds:g} s (caller_timeout)."))
            caller.hang_up()
