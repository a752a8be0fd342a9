"""The rule by which seats share a cap.

A seat may hold `max_seat_share` of what the other seats leave. So something is always left for the next seat, however
many are greedy, and the seat that holds the most is refused first.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tailrace.protocol.message.api_error import APIError

SECONDS_TO_RETRY = 2


class OverCapacity(APIError):
    """A refusal that does not last. Its response says when to try again."""


class Cap(NamedTuple):
    name: str
    """As metrics and error codes have it."""
    setting: str
    things: str


class Shares:
    """What each seat holds under one cap, by the seat's id."""

    def __init__(self, cap: Cap, limit: Callable[[], int], seat_share: Callable[[], float]) -> None:
        self.cap, self.limit, self.seat_share = cap, limit, seat_share
        self.held: dict[int, int] = {}
        self.total = 0
        self.refusals: Counter[tuple[int, str]] = Counter()
        """By the seat, and by whether its share or the node was full."""

    def add(self, seat_id: int, amount: int) -> None:
        """Count an amount without a check. A negative one gives it back."""
        self.total += amount
        if held := self.held.pop(seat_id, 0) + amount:
            self.held[seat_id] = held

    def replace(self, held: Mapping[int, int]) -> None:
        self.held, self.total = dict(held), sum(held.values())

    def take(self, seat_id: int, amount: int) -> None:
        if not self.fits(seat_id, amount, self.limit()):
            raise self.refusal(seat_id)
        self.add(seat_id, amount)

    def fits(self, seat_id: int, amount: int, limit: float) -> bool:
        return self.held.get(seat_id, 0) + amount <= self.share_of(seat_id, limit)

    def share_of(self, seat_id: int, limit: float) -> float:
        return self.seat_share() * (limit - self.total + self.held.get(seat_id, 0))

    def refusal(self, seat_id: int) -> OverCapacity:
        """Count a refusal, and return it. A seat that holds less than the others do on average is not to blame."""
        cap, held = self.cap, self.held.get(seat_id, 0)
        if held and held * len(self.held) >= self.total and self.seat_share() < 1:
            status, full = 429, "seat"
            message = f"This seat has its whole share of the room for {cap.things} (max_seat_share of {cap.setting})."
        else:
            status, full = 503, "node"
            message = f"This gateway has no more room for {cap.things} ({cap.setting})."
        self.refusals[seat_id, full] += 1
        return OverCapacity.new(status, message, details={"error_code": f"{full}_{cap.name}_limit"})
