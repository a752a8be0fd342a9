"""One node's caps, with the limits that the settings now give them."""

import asyncio
import sys
from collections import Counter, defaultdict

from tailrace.gateway.capacity.bodies import BodyRoom
from tailrace.gateway.capacity.connections import Connections
from tailrace.gateway.capacity.memory import usable_memory
from tailrace.gateway.capacity.parsing_process import ParsingProcess
from tailrace.gateway.capacity.shares import Cap, Shares
from tailrace.gateway.settings.current import Configuration, Current

_CONNECTIONS = Cap("connections", "max_connections", "connections")
_BODIES = Cap("bodies", "max_bodies_size", "request bodies")
_STORED = Cap("stored_streams", "max_stored_size", "resumable streams")
# The rest is for health checks, the operator, and connections that have yet to say whose they are.
_CONNECTIONS_FOR_SEATS = 0.9
# A body is copied when it is changed or stored, and the gateway needs memory for other things too.
_MEMORY_FOR_BODIES = 1 / 3
# The default cap must not rule out a body that the size limits allow, so one body counts as no more than this part of
# it. That leaves room for small bodies, but not for a second one like it.
_MOST_COUNTED_FOR_BODY = 0.6


class Capacity:
    def __init__(self, configuration: Current[Configuration]) -> None:
        self._configuration = configuration
        self.parser = ParsingProcess()
        self.has_several_seats = False
        """A job keeps this up to date."""
        self.seat_names: dict[int, str] = {}
        self.token_refusals: Counter[int] = Counter()
        """By the seat's id, the requests that a token's `max_streams` refused."""
        of_seats = Shares(_CONNECTIONS, self._connections_for_seats, self.seat_share)
        self.connections = Connections(of_seats, lambda: configuration.now.settings.max_connections)
        self.bodies = Shares(_BODIES, self._bytes_for_bodies, self.seat_share)
        self.stored_streams = Shares(_STORED, lambda: configuration.now.settings.max_stored_size, self.seat_share)
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.all_shares = of_seats, self.bodies, self.stored_streams

    def room_for_body(self, seat_id: int) -> BodyRoom:
        if self._configuration.now.settings.max_bodies_size:
            most_counted = sys.maxsize
        else:
            most_counted = int(self.bodies.limit() * min(self.seat_share(), _MOST_COUNTED_FOR_BODY))
        return BodyRoom(self.bodies, seat_id, most_counted, self._turns[seat_id])

    def seat_share(self) -> float:
        return self._configuration.now.settings.max_seat_share if self.has_several_seats else 1

    def _connections_for_seats(self) -> int:
        return int(self._configuration.now.settings.max_connections * _CONNECTIONS_FOR_SEATS)

    def _bytes_for_bodies(self) -> int:
        settings = self._configuration.now.settings
        return settings.max_bodies_size or int(usable_memory() * _MEMORY_FOR_BODIES / settings.workers)
