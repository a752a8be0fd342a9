"""A queue for calls to a store, in which the waits for an outage do not add up."""

import asyncio
import math
from time import monotonic

from tailrace.gateway.store.errors import StoreError


class Turns:
    """An `async with` block waits for as long as the store answers the calls before it, and fails with them if not."""

    def __init__(self, at_once: int = 1, error_type: type[StoreError] = StoreError) -> None:
        self._slots, self._error_type = asyncio.Semaphore(at_once), error_type
        self._failed_at, self._reason = -math.inf, ""

    async def __aenter__(self) -> None:
        queued_at = monotonic()
        await self._slots.acquire()
        if self._failed_at > queued_at:
            self._slots.release()
            raise self._error_type(self._reason)

    async def __aexit__(self, *_: object) -> None:
        self._slots.release()

    def fail_waiting(self, reason: str) -> None:
        self._failed_at, self._reason = monotonic(), reason
