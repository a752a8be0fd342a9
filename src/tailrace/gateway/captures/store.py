"""Saves a node's captures, and deletes those that have expired or no longer fit. The SQL is in `queries.py`."""

import asyncio
import logging
import math
from functools import partial
from time import monotonic

from tailrace.gateway.captures import queries
from tailrace.gateway.captures.recorder import Recorder
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.errors import StoreError

# Other nodes and commands change the total size too, but counting it reads every row.
_SECONDS_BETWEEN_COUNTS = 5

_log = logging.getLogger("tailrace.captures")


class CaptureStore:
    def __init__(self, store: Store, configuration: Current[Configuration]) -> None:
        self._store, self._configuration = store, configuration
        self._size, self._counted_at = 0, -math.inf

    async def save(self, seat_id: int, recorder: Recorder) -> None:
        """A capture that cannot be stored is only logged, so that the answer does not fail."""
        recording = await asyncio.to_thread(recorder.recording)
        file, retention = await asyncio.to_thread(recording.to_file), self._configuration.now.settings.capture_retention
        try:
            await self._store.write(
                lambda connection: queries.add_capture(connection, seat_id, recording, file, retention)
            )
        except StoreError as error:
            _log.warning("%s: attempt %d was not captured: %s", recording.request, recording.attempt, error)
        else:
            self._size += len(file)

    async def delete_expired(self, *, any_expired: bool) -> bool:
        """Delete some expired captures, or else the oldest if all are too large. Return whether more may be due."""
        store, limit = self._store, self._configuration.now.settings.max_captures_size
        due = await store.read(queries.some_expired) if any_expired else []
        if not due and (self._size > limit or monotonic() > self._counted_at + _SECONDS_BETWEEN_COUNTS):
            expected, self._size, self._counted_at = self._size, await store.report(queries.stored_size), monotonic()
            store.needs_erasing |= self._size < expected
            if self._size > limit:
                due = await store.read(partial(queries.some_oldest, size=self._size - limit))
        if due:
            await store.write(partial(queries.delete_captures, which=due))
            store.needs_erasing = True
        else:
            await store.erase_deleted()
        return bool(due)
