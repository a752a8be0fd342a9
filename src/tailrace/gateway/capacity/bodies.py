"""The room that one request's body takes under `max_bodies_size`."""

import asyncio
from typing import Self

from tailrace.gateway.capacity.shares import Shares
from tailrace.protocol.message.api_error import APIError


class BodyRoom:
    """Leaving its `with` block gives the room back."""

    def __init__(self, bodies: Shares, seat_id: int, most_counted: int, turn: asyncio.Lock) -> None:
        self._bodies, self._seat_id, self._most_counted, self._size = bodies, seat_id, most_counted, 0
        self._turn = turn

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def grow_to(self, size: int) -> None:
        """Raise an APIError if there is no room for that many bytes in all."""
        if (size := min(size, self._most_counted)) <= self._size:
            return
        bodies = self._bodies
        # To try again would be of no use.
        if size > (most := int(bodies.limit() * bodies.seat_share())):
            bodies.refusals[self._seat_id, "seat"] += 1
            message = f"The request body is over the {most:,} bytes that a seat's bodies may take (max_bodies_size)."
            raise APIError.new(413, message)
        bodies.take(self._seat_id, size - self._size)
        self._size = size

    async def wait_for_turn(self) -> None:
        """Call this between the chunks of a large body. The event loop then reads one of a seat's bodies in a turn."""
        async with self._turn:
            await asyncio.sleep(0)

    def resize(self, size: int) -> None:
        """Count a body that is in memory already, and so cannot be refused."""
        size = min(size, self._most_counted)
        self._bodies.add(self._seat_id, size - self._size)
        self._size = size

    def release(self) -> None:
        self.resize(0)
