"""A node's open connections under `max_connections`.

A connection is busy while it has a request of a seat or of the operator, and is otherwise idle. A new connection is
never refused, since it might be a health check or the operator. The one that has been idle for longest makes way,
and strangers go first: those that have never been busy, and have no request whose key is being checked.
"""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic

from tailrace.file_limit import has_descriptors_to_spare, is_short_of_descriptors
from tailrace.gateway.capacity.shares import Shares

# However full the node is, a new connection has until this many more have come to say whose it is.
_LEAST_IDLE, _SHARE_FOR_STRANGERS = 32, 0.05
_MOST_UNCLAIMED_BYTES = 32 * 1024 * 1024
_SECONDS_BETWEEN_COUNTS = 1


class Connections:
    def __init__(self, of_seats: Shares, limit: Callable[[], int]) -> None:
        self.of_seats, self._limit = of_seats, limit
        self.open = self.closed_for_room = self._unclaimed_bytes = 0
        self._strangers: OrderedDict[Connection, None] = OrderedDict()
        self._other_idle: OrderedDict[Connection, None] = OrderedDict()
        self._unclaimed: OrderedDict[Connection, int] = OrderedDict()
        self._open_when_short, self._next_count_at = math.inf, -math.inf

    def add(self, transport: asyncio.Transport) -> "Connection":
        self.open += 1
        self._strangers[connection := Connection(self, transport.abort)] = None
        self._end_shortage_if_over()
        if (idle := self._next_to_close()) and self._is_short_of_descriptors(transport):
            self._close(idle)
        while self.open > self._limit() and (idle := self._next_to_close()):
            self._close(idle)
        return connection

    def mark_idle(self, connection: "Connection", *, is_stranger: bool) -> None:
        self.mark_busy(connection)
        (self._strangers if is_stranger else self._other_idle)[connection] = None

    def mark_busy(self, connection: "Connection") -> None:
        self._strangers.pop(connection, None)
        self._other_idle.pop(connection, None)
        self._unclaimed_bytes -= self._unclaimed.pop(connection, 0)

    def note_unclaimed(self, connection: "Connection", size: int) -> None:
        if connection in self._strangers or connection in self._other_idle:
            self._unclaimed[connection] = self._unclaimed.get(connection, 0) + size
            self._unclaimed_bytes += size
            while self._unclaimed_bytes > _MOST_UNCLAIMED_BYTES:
                self._close(next(iter(self._unclaimed)))

    def _is_short_of_descriptors(self, newest: asyncio.Transport) -> bool:
        if is_short_of_descriptors(_descriptor_of(newest)):
            self._open_when_short = self.open
        return self.open >= self._open_when_short

    def _end_shortage_if_over(self) -> None:
        """A freed descriptor hides a shortage from the quick check, so only a count can end one that was found."""
        if self._open_when_short < math.inf and (now := monotonic()) >= self._next_count_at:
            self._next_count_at = now + _SECONDS_BETWEEN_COUNTS
            if has_descriptors_to_spare():
                self._open_when_short = math.inf

    def _next_to_close(self) -> "Connection | None":
        if len(self._strangers) > max(_LEAST_IDLE, self.open * _SHARE_FOR_STRANGERS):
            return next(iter(self._strangers))
        return next(iter(self._other_idle)) if len(self._other_idle) > _LEAST_IDLE else None

    def _close(self, connection: "Connection") -> None:
        self.closed_for_room += 1
        connection.close()


class Connection:
    def __init__(self, connections: Connections, abort: Callable[[], None]) -> None:
        self._connections = connections
        self._abort: Callable[[], None] | None = abort
        self._seat_id: int | None = None
        self._has_been_busy = False

    def note_request(self) -> None:
        # The last request may still count, and may have been another seat's.
        self._release_seat()
        if self._abort:
            self._connections.mark_idle(self, is_stranger=False)

    def take_for(self, seat_id: int) -> None:
        """Count it for the seat until the request ends, or raise OverCapacity."""
        if self._abort and self._seat_id is None:
            self._connections.of_seats.take(seat_id, 1)
            self._seat_id = seat_id
            self.keep_open()

    def keep_open(self) -> None:
        """Keep it from being closed for room, until the request ends."""
        self._has_been_busy = True
        self._connections.mark_busy(self)

    def note_unclaimed(self, size: int) -> None:
        """Count bytes that are in memory but under no seat's share: unfinished headers, or a small form."""
        self._connections.note_unclaimed(self, size)

    def rest(self) -> None:
        """Make it the newest of the idle connections."""
        self._release_seat()
        if self._abort:
            self._connections.mark_idle(self, is_stranger=not self._has_been_busy)

    def close(self) -> None:
        if abort := self._abort:
            self.note_closed()
            abort()

    def note_closed(self) -> None:
        if self._abort:
            self._abort = None
            self.rest()
            self._connections.mark_busy(self)
            self._connections.open -= 1

    def _release_seat(self) -> None:
        if self._seat_id is not None:
            self._connections.of_seats.add(self._seat_id, -1)
            self._seat_id = None


def _descriptor_of(transport: asyncio.Transport) -> int:
    return 0 if transport.is_closing() else int(transport.get_extra_info("socket").fileno())
