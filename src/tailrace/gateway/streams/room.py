"""Which streams may start and grow under `max_stored_size`."""

from collections.abc import Mapping

from tailrace.gateway.capacity.shares import Shares
from tailrace.gateway.streams.backend import UNKNOWN_SEAT

# The rest of `max_stored_size` is left for the streams that are running.
_SHARE_FOR_NEW_STREAMS = 0.9


class StreamRoom:
    def __init__(self, sizes: Shares) -> None:
        self.sizes, self._excess = sizes, 0.0

    @property
    def largest_share(self) -> float:
        return self.sizes.limit() * self.sizes.seat_share()

    def share_of(self, seat_id: int) -> float:
        return self.sizes.share_of(seat_id, self.sizes.limit() + self._excess)

    def may_start(self, seat_id: int, size: int) -> bool:
        return self.sizes.fits(seat_id, size, self.sizes.limit() * _SHARE_FOR_NEW_STREAMS + self._excess)

    def may_grow(self, seat_id: int, size: int, share_at_start: float) -> bool:
        """A seat's share shrinks as others grow, so a stream keeps the one that it started with.

        Such shares can add up to more than the cap. Past it, the seat that holds the most is stopped at once, and a
        smaller one later, the smaller it is. The total so stays under twice the cap.
        """
        sizes = self.sizes
        own, total, limit = sizes.held.get(seat_id, 0) + size, sizes.total + size, sizes.limit() + self._excess
        if sizes.seat_share() == 1 or own > share_at_start:
            return sizes.fits(seat_id, size, limit)
        if total <= limit:
            return True
        if_none_were_larger = size + sum(min(held, own) for held in sizes.held.values())
        return total + if_none_were_larger <= 2 * limit

    def recount(self, sizes: Mapping[int, int]) -> None:
        self.sizes.replace(sizes)
        # Nodes do not see each other's running streams, so a seat can pass its share. Others must not pay for that.
        share = self.largest_share
        self._excess = sum(max(size - share, 0) for seat_id, size in sizes.items() if seat_id != UNKNOWN_SEAT)
