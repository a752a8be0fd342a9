"""Asks the backend what other nodes did: added to a stream that is read here, or cancelled or took over ours.

One call covers all streams, so no reader needs a connection. A notice from the backend only says when to ask. A stream
that gets notices is still polled now and then, so a lost one costs a short delay.
"""

import asyncio
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from time import monotonic
from typing import TypeVar
from weakref import WeakValueDictionary

from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.store.errors import StoreError
from tailrace.gateway.streams.backend import ReadRange, StreamBackend
from tailrace.gateway.streams.stream import Stream

_T = TypeVar("_T")
_GROUP_SIZE = 500
_SECONDS_BETWEEN_READS = 0.05
_SECONDS_UNTIL_SILENT, _SECONDS_BETWEEN_SILENT_READS = 2.0, 0.25
_SECONDS_BETWEEN_CANCELS = 0.2
_SECONDS_BETWEEN_CHECKS = 1.0


def in_groups(items: Sequence[_T]) -> Iterator[Sequence[_T]]:
    return (items[start : start + _GROUP_SIZE] for start in range(0, len(items), _GROUP_SIZE))


class StreamPoller:
    def __init__(self, backend: StreamBackend, configuration: Current[Configuration]) -> None:
        self.produced: dict[str, Stream] = {}
        self.followed: WeakValueDictionary[str, Stream] = WeakValueDictionary()
        """The streams that run on other nodes, for as long as a request here refers to them."""
        self._backend, self._timeout = backend, configuration.now.settings.lease_timeout
        self._configuration = configuration
        self._noticed: set[str] = set()
        self._woken, self._has_streams = asyncio.Event(), asyncio.Event()
        self._due: dict[str, float] = {}
        self._last_answer_at = self._checked_at = monotonic()

    @property
    def _seconds_between_marks(self) -> float:
        return min(self._configuration.now.settings.unread_timeout / 4, 30)

    @property
    def _seconds_between_checks(self) -> float:
        return min(_SECONDS_BETWEEN_CHECKS, self._seconds_between_marks, self._timeout / 4)

    async def receive_notices(self) -> None:
        await self._backend.receive_notices(self._note)

    async def run(self) -> None:
        call_later = asyncio.get_running_loop().call_later
        while True:
            await self.wait_for_streams()
            timer = call_later(
                _SECONDS_BETWEEN_READS if self.followed else _SECONDS_BETWEEN_CANCELS / 2, self._woken.set
            )
            await self._woken.wait()
            self._woken.clear()
            timer.cancel()
            try:
                await self._poll()
            except StoreError:
                await asyncio.sleep(_SECONDS_BETWEEN_CANCELS)
            else:
                self._last_answer_at = monotonic()

    async def wait_for_streams(self) -> None:
        if not (self.produced or self.followed):
            self._has_streams.clear()
            await self._has_streams.wait()

    def produce(self, stream_id: str, stream: Stream) -> None:
        if not self.produced:
            # The backend has just given it to this node, and there is no other to check.
            self._checked_at = monotonic()
        self.produced[stream_id] = stream
        self._has_streams.set()

    def follow(self, stream: Stream) -> None:
        """Start polling a stream that the backend has just shown to be running on another node."""
        self.followed[stream.row.id], stream.found_at = stream, monotonic()
        self._has_streams.set()

    async def catch_up(self) -> None:
        """Read what has been added to every followed stream, without waiting for a notice or a poll."""
        with suppress(StoreError):
            for group in in_groups(list(self.followed.values())):
                await self._read_followed(group)

    def unreachable_streams(self) -> list[Stream]:
        """Return the followed streams if polls have failed for too long, except those found since the outage."""
        cutoff = monotonic() - self._timeout
        return [one for one in self.followed.values() if one.found_at < cutoff] if self._last_answer_at < cutoff else []

    def reset_outage_clock(self) -> None:
        self._last_answer_at = monotonic()

    def has_checked_since(self, time: float) -> bool:
        return self._checked_at > time

    async def confirm(self, stream: Stream) -> None:
        """Check the stream unless a recent poll did. A node that was frozen may not know of a takeover yet."""
        if stream.produced_here and monotonic() - self._checked_at > self._timeout / 2:
            with suppress(StoreError, TimeoutError):
                await asyncio.wait_for(self.check_ownership([stream]), _SECONDS_BETWEEN_CHECKS)

    async def check_ownership(self, streams: Iterable[Stream]) -> None:
        """Stop producing each stream that another node has taken over, or that the backend has lost."""
        for group in in_groups([(stream, stream.row) for stream in streams]):
            statuses = await self._backend.statuses([row.id for _, row in group])
            for stream, row in group:
                if (status := statuses.get(row.id)) and status.epoch == row.epoch:
                    stream.note_read(status.read_at)
                elif stream.row is not row:
                    continue  # This node took it over again while the query ran.
                elif status and status.epoch > row.epoch:
                    self.hand_over(stream)
                else:
                    self.mark_lost(stream)

    def hand_over(self, stream: Stream) -> None:
        """Stop producing the stream, and read it from the backend from now on."""
        if stream.produced_here:
            del self.produced[stream.row.id]
            stream.stop_producing()
            self.followed[stream.row.id] = stream
        stream.notify()

    def mark_lost(self, stream: Stream) -> None:
        if stream.produced_here:
            del self.produced[stream.row.id]
            stream.stop_producing()
        self.followed.pop(stream.row.id, None)
        stream.mark_lost()
        stream.notify()

    def _note(self, stream_id: str) -> None:
        if stream_id in self.followed:
            self._noticed.add(stream_id)
            self._woken.set()

    async def _poll(self) -> None:
        noticed, self._noticed, now = self._noticed, set(), monotonic()
        for group in in_groups([one for one in self.followed.values() if one.poll_at <= now or one.row.id in noticed]):
            await self._read_followed(group)
        if self.produced and self._is_due("cancels", _SECONDS_BETWEEN_CANCELS):
            for stream_id in await self._backend.cancelled() & self.produced.keys():
                self.produced[stream_id].cancelled = True
                self.produced[stream_id].notify()
        if self._is_due("marks", self._seconds_between_marks):
            streams = (*self.produced.values(), *self.followed.values())
            for ids in in_groups([stream.row.id for stream in streams if stream.readers]):
                await self._backend.mark_read(ids)
        if self._is_due("checks", self._seconds_between_checks):
            began = monotonic()
            await self.check_ownership(self.produced.values())
            self._checked_at = began

    async def _read_followed(self, streams: Sequence[Stream]) -> None:
        known = {stream.row.id: stream.last_id for stream in streams}
        statuses, notified = await self._backend.follow(known)
        ranges = [
            ReadRange(stream.row, stream.last_id, stored.last_id)
            for stream in streams
            if stream.readers and (stored := statuses.get(stream.row.id)) and stored.last_id > stream.last_id
        ]
        pages = {page.stream.id: page for page in await self._backend.read(ranges)} if ranges else {}
        for stream in (stream for stream in streams if not stream.produced_here):
            if not (status := statuses.get(stream_id := stream.row.id)) or status.last_id < known[stream_id]:
                self.mark_lost(stream)
            else:
                self._plan_next_poll(stream, changed=status.last_id > stream.last_id, notified=stream_id in notified)
                stream.catch_up(status, page if (page := pages.get(stream_id)) and page.events else None)
                if stream.outcome:
                    self.followed.pop(stream_id, None)

    def _plan_next_poll(self, stream: Stream, *, changed: bool, notified: bool) -> None:
        now = self._last_answer_at = monotonic()
        if changed:
            stream.changed_at = now
        if notified:
            seconds = self._seconds_between_checks
        elif now - max(stream.changed_at, stream.found_at) > _SECONDS_UNTIL_SILENT:
            seconds = min(_SECONDS_BETWEEN_SILENT_READS, self._seconds_between_checks)
        else:
            seconds = _SECONDS_BETWEEN_READS
        # At a multiple of the interval, so that streams fall due together and share a call.
        stream.poll_at = (now // seconds + 1) * seconds

    def _is_due(self, job: str, seconds: float) -> bool:
        if due := monotonic() >= self._due.get(job, -math.inf):
            self._due[job] = monotonic() + seconds
        return due
