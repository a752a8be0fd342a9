"""The resumable streams that this node produces or follows, and the task that stores their events.

New events of all streams are committed to the backend together, a few times a second. A commit that fails is tried
again, and streams are marked unreachable once that has taken longer than `lease_timeout`.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import Self
from weakref import WeakValueDictionary

from tailrace.gateway.capacity.shares import Shares
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.errors import SECONDS_FOR_LOCK, StoreError
from tailrace.gateway.store.leases import Leases
from tailrace.gateway.streams.backend import Batch, ReadRange, StreamBackend, StreamIdentity, StreamRow
from tailrace.gateway.streams.poller import StreamPoller, in_groups
from tailrace.gateway.streams.room import StreamRoom
from tailrace.gateway.streams.stream import Stream
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.events import RawEvent

_SECONDS_BETWEEN_BATCHES = 0.05
_SECONDS_AFTER_FAILURE = 0.25
_LONGEST_BETWEEN_SWEEPS, _SHORTEST_BETWEEN_SWEEPS = 5.0, 0.1
# Other seats' events wait for a commit, and on SQLite so do their records.
_BYTES_OF_SEAT_IN_COMMIT = 512 * 1024

_log = logging.getLogger("tailrace.streams")


class StreamLog:
    def __init__(
        self, backend: StreamBackend, leases: Leases, node: str, configuration: Current[Configuration], sizes: Shares
    ) -> None:
        self.backend, self._leases, self._node, self._configuration = backend, leases, node, configuration
        self._poller = StreamPoller(backend.for_polling(), configuration)
        self.readers = 0
        self._produced, self._followed = self._poller.produced, self._poller.followed
        self._creating: dict[str, tuple[int, int]] = {}
        """The seat and the request's size of each stream that is being created."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changed: dict[Stream, None] = {}
        """The streams that wait for a commit, with the longest wait first."""
        self._due = asyncio.Event()
        self._closing = self._failing = self._node_stopping = False
        self._waiting_since: float | None = None
        self._sizes, self._room = sizes, StreamRoom(sizes)

    @property
    def _settings(self) -> Settings:
        return self._configuration.now.settings

    def sweep_interval(self) -> float:
        return min(max(self._settings.stream_retention / 4, _SHORTEST_BETWEEN_SWEEPS), _LONGEST_BETWEEN_SWEEPS)

    async def __aenter__(self) -> Self:
        await self._sweep()
        jobs = self._write_when_due(), self._detect_outages(), self._poller.run(), self._poller.receive_notices()
        self._tasks = [asyncio.create_task(job) for job in jobs]
        return self

    async def __aexit__(self, *_: object) -> None:
        writing, *others = self._tasks
        for task in others:
            task.cancel()
        self._closing = True
        self._due.set()
        await writing

    @property
    def up(self) -> bool:
        return self._leases.up and not self._failing

    async def open(self, identity: StreamIdentity, request: bytes) -> Stream:
        """Return the stream that has the same idempotency key, or else a new one that this node produces."""
        seat_id = identity.seat_id
        has_room, share = self.has_room_for(seat_id, 1), self._room.share_of(seat_id)
        # It counts already, or any number of requests that come together would all find room.
        self._creating[identity.id] = seat_id, (size := len(request) if has_room else 0)
        self._sizes.add(seat_id, size)
        try:
            row = await self.backend.create(identity, self._node, request if has_room else None)
        except StoreError as error:
            _log.error("cannot store a new resumable stream: %s", error, extra={"request_id": identity.id})
            raise
        finally:
            del self._creating[identity.id]
            self._sizes.add(seat_id, -size)
        if row is None:
            raise self._sizes.refusal(seat_id)
        return self._start_producing(row, request, share) if row.id == identity.id else self._stream_of(row)

    def has_room_for(self, seat_id: int, size: int) -> bool:
        return self._room.may_start(seat_id, size)

    def lock_for(self, identity: StreamIdentity) -> asyncio.Lock:
        """Requests with one idempotency key hold this in turn, so each sees whether the last one opened a stream."""
        return self._locks.setdefault(identity.idempotency_digest or identity.id, asyncio.Lock())

    async def find_repeated(self, identity: StreamIdentity) -> Stream | None:
        """Return the stream that has the same idempotency key, if there is one."""
        row = await self.backend.find_repeated(identity) if identity.idempotency_digest else None
        return self._stream_of(row) if row else None

    async def find(self, stream_id: str) -> Stream | None:
        if stream := self._produced.get(stream_id):
            return stream
        return self._stream_of(row) if (row := await self.backend.find(stream_id)) else None

    async def last_stored_id(self, stream: Stream) -> int:
        """Ask the backend, since a reader that comes from another node may be ahead of this node's last poll."""
        status = (await self.backend.statuses([stream.row.id])).get(stream.row.id)
        return status.last_id if status else stream.last_id

    async def orphans(self) -> dict[str, str]:
        """Map each stream that nobody produces to its last node, which is this one if a `create` timed out."""
        producers = await self.backend.producers()
        orphans: dict[str, str] = {}
        for node in await self._leases.dead_among(producers - {self._node}) | (producers & {self._node}):
            running = await self.backend.running_on(node)
            orphans |= dict.fromkeys(running - self._produced.keys() - self._creating.keys(), node)
        return orphans

    async def take_over(self, stream_id: str, from_node: str) -> tuple[Stream, bytes | None] | None:
        taken = await self.backend.take_over(stream_id, from_node, self._node)
        # The share that it started with is not stored, so it gets the largest that it can have had.
        return taken and (self._start_producing(*taken, self._room.largest_share), taken[1])

    def has_expired(self, row: StreamRow) -> bool:
        cutoff = datetime.now(UTC) - timedelta(seconds=self._settings.stream_retention)
        return bool(row.deleted_at or (row.ended_at and row.ended_at <= cutoff))

    def size_error(self, stream: Stream, size: int) -> APIError | None:
        """Return the error to report if the stream has no room for that many more bytes."""
        if stream.size + size > (limit := self._settings.max_stream_size):
            return APIError.new(502, f"The answer is over this gateway's limit of {limit:,} bytes (max_stream_size).")
        seat_id = stream.row.seat_id
        return None if self._room.may_grow(seat_id, size, stream.share_at_start) else self._sizes.refusal(seat_id)

    def add(self, stream: Stream, raw_events: list[RawEvent], outcome: str | None = None) -> None:
        """Queue events for the next commit. With an outcome, they are the stream's last."""
        if stream.produced_here and (growth := stream.add(raw_events, outcome)):
            self._sizes.add(stream.row.seat_id, growth)
            self._changed[stream] = None
            self._due.set()

    async def confirm_ownership(self, stream: Stream) -> None:
        """Update `stream.produced_here` before its record is settled. During an outage this waits for the backend."""
        began = monotonic()
        while stream.backlog and self._is_delayed and not stream.unreachable:
            # A backend that answers may be full, and then only endings make room.
            if self._poller.has_checked_since(began):
                return
            await asyncio.wait([stream.next_change()], timeout=_SECONDS_BETWEEN_BATCHES)
        if not stream.unreachable:
            await self._poller.confirm(stream)

    def replace_ending(self, stream: Stream, error: RawEvent, outcome: str) -> None:
        """Replace an ending that was not stored in time, so that later readers get the error that others got."""
        if stream.produced_here and not stream.outcome:
            stream.withdraw_ending()
            self.add(stream, [error], outcome)

    async def read(self, stream: Stream, after_id: int) -> tuple[int, bytes]:
        """Return the last id and the bytes of the next page of events. It is empty if they have been deleted."""
        if not ((page := stream.latest) and page.after_id == after_id):
            (page,) = await self.backend.read([ReadRange(stream.row, after_id, stream.last_id)])
        return page.last_id, page.events

    async def delete_expired(self) -> None:
        try:
            await self._sweep()
        except StoreError as error:
            _log.error("cannot delete expired streams: %s", error)

    async def catch_up(self) -> None:
        await self._poller.catch_up()

    def disconnect_remote_readers(self) -> None:
        """As this node stops, make the readers of other nodes' streams reconnect elsewhere."""
        self._node_stopping = True
        for stream in list(self._followed.values()):
            stream.node_stopping = True
            stream.wake()

    @property
    def _is_delayed(self) -> bool:
        return self._failing or self._seconds_waited > _SECONDS_AFTER_FAILURE

    @property
    def _seconds_waited(self) -> float:
        return 0 if self._waiting_since is None else asyncio.get_running_loop().time() - self._waiting_since

    def _stream_of(self, row: StreamRow) -> Stream:
        if stream := self._produced.get(row.id) or (None if row.outcome else self._followed.get(row.id)):
            return stream
        stream = Stream(row)
        if not row.outcome:
            stream.node_stopping = self._node_stopping
            self._poller.follow(stream)
        return stream

    def _start_producing(self, row: StreamRow, request: bytes | None, share: float) -> Stream:
        self._poller.produce(row.id, stream := self._followed.pop(row.id, None) or Stream(row))
        stream.start_producing(row, len(request or b""))
        stream.share_at_start = share
        self._sizes.add(row.seat_id, stream.size + stream.request_size)
        return stream

    async def _sweep(self) -> None:
        sizes = Counter(await self.backend.sweep())
        for stream in self._produced.values():
            sizes[stream.row.seat_id] += stream.size + stream.request_size
        for seat_id, size in self._creating.values():
            sizes[seat_id] += size
        self._room.recount(+sizes)

    async def _detect_outages(self) -> None:
        """Mark streams unreachable. This has its own task, since those that use the backend may be stuck in it."""
        now, timeout = asyncio.get_running_loop().time, self._settings.lease_timeout
        while True:
            await self._poller.wait_for_streams()
            before = now()
            await asyncio.sleep(min(_SECONDS_AFTER_FAILURE, timeout / 4))
            if now() - before > _SECONDS_AFTER_FAILURE + timeout / 2:
                # This node was frozen, so the time that passed does not count against the backend.
                self._waiting_since = self._waiting_since and now()
                self._poller.reset_outage_clock()
            # A node that is stopping waits for its streams' endings.
            stuck = self._seconds_waited > (min(timeout, SECONDS_FOR_LOCK) if self._node_stopping else timeout)
            blocked = [stream for stream in self._produced.values() if stream.backlog] if stuck else []
            for stream in (*blocked, *self._poller.unreachable_streams()):
                stream.unreachable = True
                stream.notify()

    async def _write_when_due(self) -> None:
        while not self._closing:
            await self._due.wait()
            await asyncio.sleep(_SECONDS_BETWEEN_BATCHES if await self._write_all() else _SECONDS_AFTER_FAILURE)
        await self._write_all()

    async def _write_all(self) -> bool:
        """Seats take turns, so what one seat adds meanwhile does not wait for all of another's backlog."""
        while True:
            self._due.clear()
            chosen, self._changed = _next_turn(self._changed)
            is_last, began = not self._changed, monotonic()
            if not await self._write(chosen):
                return False
            if is_last:
                return True
            # The pause leaves the store to others, and slows the streams of a seat that floods it.
            await asyncio.sleep(min(monotonic() - began, _SECONDS_BETWEEN_BATCHES))

    async def _write(self, streams: list[Stream]) -> bool:
        try:
            for group in in_groups(streams):
                self._waiting_since = self._waiting_since or asyncio.get_running_loop().time()
                await self._append(group)
                self._waiting_since = None
        except Exception as error:
            # This task must survive any error, since every reader waits on it.
            if not self._failing:
                _log.error("cannot store the events of resumable streams: %s", error)
            self._failing = True
            self._changed |= dict.fromkeys(streams)
            self._due.set()
            return False
        self._failing, self._waiting_since = False, None
        return True

    async def _append(self, streams: Sequence[Stream]) -> None:
        due = {stream: stream.next_batches() for stream in streams if stream.backlog}
        refused = await self.backend.append([batch for of_one in due.values() for batch in of_one])
        for stream, committed in due.items():
            if stream.produced_here and stream.row is committed[0].stream and stream.row.id not in refused:
                self._publish(stream, committed)
        if others := [stream for stream in due if stream.row.id in refused]:
            await self._poller.check_ownership(others)
            # A batch that is refused without a takeover means that the backend has lost earlier ones.
            for stream in (stream for stream in others if stream.produced_here):
                self._poller.mark_lost(stream)

    def _publish(self, stream: Stream, committed: list[Batch]) -> None:
        if not stream.ending_in_doubt:
            stream.publish(committed)
            if stream.outcome:
                del self._produced[stream.row.id]
                self._sizes.add(stream.row.seat_id, -stream.request_size)
        elif committed[-1].outcome and not committed[-1].withdrawn:
            # Only the backend knows which ending it stored, so readers must get it from there.
            self._poller.hand_over(stream)


def _next_turn(waiting: Iterable[Stream]) -> tuple[list[Stream], dict[Stream, None]]:
    """Return the streams for the next commit, and those that are left for a later one."""
    chosen, left, sizes = [], dict[Stream, None](), dict[int, int]()
    for stream in waiting:
        if (size := sizes.get(seat_id := stream.row.seat_id, 0)) >= _BYTES_OF_SEAT_IN_COMMIT:
            left[stream] = None
        elif stream.backlog:
            chosen.append(stream)
            sizes[seat_id] = size + stream.size_of_next_commit
    return chosen, left
