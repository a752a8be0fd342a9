"""The fast path: plain deltas go from the upstream's socket to the sink without waking the relay's task."""

import asyncio

from tailrace.gateway.relay.attempt import AttemptTracker
from tailrace.gateway.relay.sink import Sink
from tailrace.gateway.relay.watchdog import Watchdog
from tailrace.gateway.upstream.response import UpstreamResponse
from tailrace.protocol.stream.fast_path import DeltaFastPath
from tailrace.recovery.machine import Recovery

# A fast path keeps each delta's text as an object until it is left. More than this at once are quicker as a batch.
_MOST_DELTAS_IN_A_ROW = 64


class DeltaForwarder:
    def __init__(self, recovery: Recovery, sink: Sink, tracker: AttemptTracker, watchdog: Watchdog) -> None:
        self._recovery, self._sink, self._tracker, self._watchdog = recovery, sink, tracker, watchdog
        self._meter, self._loop = tracker.meter, asyncio.get_running_loop()
        self._fast_path: DeltaFastPath | None = None
        self._room = 0

    async def read_past_deltas(self, response: UpstreamResponse) -> bytes:
        """Forward deltas as they arrive, and return the first bytes that the relay must handle itself."""
        connection = response.direct_connection
        if not (connection and connection.awaits_data and self._enter()):
            return await response.read_events()
        connection.chunk_consumer = self._forward
        try:
            return await response.read_events()
        finally:
            connection.chunk_consumer = None
            self._leave()

    def _enter(self) -> bool:
        if (last := self._sink.last_delta) and (fast_path := self._recovery.fast_path_after(last)):
            self._fast_path, self._room = fast_path, _MOST_DELTAS_IN_A_ROW
        return self._fast_path is not None

    def _leave(self) -> None:
        if self._fast_path and (total := self._fast_path.total()):
            self._recovery.leave_fast_path(total)
        self._fast_path = None

    def _forward(self, frames: list[bytes]) -> None:
        fast_path, taken = self._fast_path, 0
        if fast_path is None or len(frames) > _MOST_DELTAS_IN_A_ROW or not self._sink.can_write_now():
            return
        for frame in frames:
            if (fragment := fast_path.take_fragment(frame)) is not None:
                self._meter.add_output(fragment)
            elif deltas := fast_path.take(frame):
                self._meter.add(deltas[0][0])
            else:
                break
            taken += 1
        if taken:
            self._sink.write_deltas(b"".join(frames[:taken]), now := self._loop.time())
            del frames[:taken]
            self._tracker.note_progress(self._watchdog.note_progress(now))
            self._room -= taken
            if self._room <= 0:
                self._leave()
                self._enter()
