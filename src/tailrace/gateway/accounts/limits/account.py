"""The running requests of one end user, seat or team, or of the whole gateway, against its limits."""

import math
from collections import deque
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from time import monotonic, time
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from tailrace.billing.prices.money import EXACT, ZERO
from tailrace.gateway.accounts.limits import refusals
from tailrace.gateway.accounts.limits.holds import Hold
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.accounts.limits.spending import Load, Spending
from tailrace.gateway.accounts.limits.waiting import Waiter, wake_first
from tailrace.platforms.headers import REQUEST_LIMIT_HEADERS

MINUTE = 60
# All holds are measured again only after this long for each running request, which bounds the CPU that it takes.
_SECONDS_PER_HOLD = 0.001
# Holds that are this many times smaller than what is left cannot change a decision soon, and wait that much longer.
_FAR_FROM_BUDGET = 50
_FRESH_FOR = timedelta(seconds=1.5)

_S = TypeVar("_S", bound=Spending)


class RemoteLoad(NamedTuple):
    """What the account's requests take up on the other nodes, as they last reported it."""

    running: int = 0
    held: Decimal = ZERO
    recent: int = 0
    """The requests of the last minute."""
    frees_at: float = math.inf
    """When the first of those will be a minute old, in Unix time."""
    refills_at: float = 0
    """When the last of them will be."""
    paused: int = 0
    waiting: int = 0
    first_ticket: str = ""
    held_by_batches: Decimal = ZERO
    """A figure that a node has read since it changed, for as long as this node's own reading may be older."""
    spent: Decimal = ZERO
    """What has been spent on all nodes."""
    period_start: datetime | None = None

    def added_to(self, own: Load) -> Load:
        return Load(own.running + self.running, EXACT.add(own.held, self.held), own.waiting + self.waiting)


class Account(Generic[_S]):
    """Nothing here waits, so a check and its hold are one step."""

    def __init__(self, spending: _S) -> None:
        self.in_ledger = spending
        self._set_spending(spending)
        self.remote_load = RemoteLoad()
        self.unshared = ZERO
        """What has been spent on this node since `remote_load` was fetched."""
        self.holds: dict[str, Hold] = {}
        """The running requests, by their ids."""
        self.paused: set[str] = set()
        self.line: list[Waiter] = []
        self._amounts: dict[str, Decimal] = {}
        self._held = ZERO
        self._measured_at = -math.inf
        self._admitted: deque[tuple[float, str]] = deque()

    def update(self, read: _S) -> None:
        """Merge in what the database says. It lags behind this node's own count, but knows of the other nodes."""
        known = self.spending
        if not read.read_at < self.in_ledger.read_at <= datetime.now(UTC):
            self.in_ledger = read
        # A time in the future means that the clock has been put back.
        newer = known if read.read_at < known.read_at <= datetime.now(UTC) else read
        if read.period_start == known.period_start:
            newer = replace(newer, spent=max(read.spent, known.spent))
        if newer.limits != known.limits:
            self._measured_at = -math.inf
        self._set_spending(newer)

    def _set_spending(self, spending: _S) -> None:
        # Each request asks for these many times.
        self.spending, self.limits, self._period_start = spending, spending.limits, spending.period_start
        self._fresh_until = min(spending.read_at + _FRESH_FOR, spending.resets_at)

    @property
    def is_fresh(self) -> bool:
        return self.spending.read_at <= datetime.now(UTC) < self._fresh_until

    @property
    def spent_by_valkey(self) -> Decimal:
        """What Valkey's counter would say now, if no other node had added to it."""
        is_current = self.remote_load.period_start == self._period_start
        return EXACT.add(self.remote_load.spent, self.unshared) if is_current else ZERO

    @property
    def spending_in_all(self) -> _S:
        """The spending on all nodes, as far as this one knows it."""
        own = self.spending
        batches = max(own.held_by_batches, self.remote_load.held_by_batches)
        return replace(own, spent=max(own.spent, self.spent_by_valkey), held_by_batches=batches)

    def recent(self) -> Sequence[tuple[float, str]]:
        """Return the time and id of each request that this node admitted in the last minute."""
        now = monotonic()
        while self._admitted and self._admitted[0][0] <= now - MINUTE:
            self._admitted.popleft()
        return self._admitted

    def rate_limit_headers(self) -> dict[str, str]:
        """The API's headers for the account's own `rpm`. As there, the reset is the time of a full refill."""
        if not (rpm := self.limits.rpm):
            return {}
        own, others, now = self.recent(), self.remote_load, time()
        refills_here_in = own[-1][0] + MINUTE - monotonic() if own else 0
        reset = _rfc_3339(math.ceil(max(now + refills_here_in, others.refills_at)))
        figures = str(rpm), str(max(rpm - len(own) - others.recent, 0)), reset
        return dict(zip(REQUEST_LIMIT_HEADERS, figures, strict=True))

    def refusal_if_used_up(self, *, with_figures: bool) -> Refusal | None:
        if (budget := self.limits.budget) is not None and (spending := self.spending_in_all).spent >= budget:
            return refusals.over_budget(spending, self.load().held, ZERO, with_figures=with_figures)
        return None

    def refusal_of_traffic(self) -> Refusal | None:
        limits = self.limits
        if limits.concurrency and len(self.holds) + self.remote_load.running >= limits.concurrency:
            return refusals.too_many_at_once(limits.concurrency)
        own, others = self.recent(), self.remote_load.recent
        if limits.rpm and len(own) + others >= limits.rpm:
            frees_here_in = own[max(len(own) - limits.rpm, 0)][0] + MINUTE - monotonic() if own else MINUTE
            seconds = min(frees_here_in, self.remote_load.frees_at - time())
            return refusals.too_many_a_minute(self.spending.spender.level, limits.rpm, seconds)
        return None

    def count_request(self, request_id: str) -> None:
        self._admitted.append((monotonic(), request_id))

    def place(self, hold: Hold) -> None:
        """Give a request a slot and this hold, in place of any that it had."""
        request_id = hold.record.id
        self.holds[request_id] = hold
        (self.paused.add if hold.is_paused else self.paused.discard)(request_id)
        # Measuring prices the request, which an account without a budget has no need of.
        if self.limits.budget_usd is not None:
            self._resize(request_id, self._measure(hold))

    def charge(self, request_id: str, created_at: datetime, cost: Decimal) -> None:
        """Free a settled request's slot and hold, and add its cost to what has been spent."""
        self._release(request_id)
        if created_at >= self._period_start:
            self.spending = replace(self.spending, spent=EXACT.add(self.spending.spent, cost))
            self.unshared = EXACT.add(self.unshared, cost)

    def withdraw(self, request_id: str) -> None:
        """Undo the admission of a request that never reached an upstream, or that another node will finish."""
        if request_id in self.holds:
            self._release(request_id)
            if admission := next((one for one in reversed(self._admitted) if one[1] == request_id), None):
                self._admitted.remove(admission)

    def held_for(self, request_id: str) -> Decimal:
        return self._amounts.get(request_id, ZERO)

    def load(self) -> Load:
        return self.remote_load.added_to(self.own_load())

    def own_load(self) -> Load:
        self._measure_holds(_SECONDS_PER_HOLD)
        return Load(len(self.holds), self._held, len(self.line))

    def own_held(self) -> Decimal:
        """What is held on this node, as exactly as an admission needs it."""
        budget, own, others = self.limits.budget, self.spending, self.remote_load
        taken = max(own.spent, others.spent) + own.held_by_batches + (self._held + others.held) * _FAR_FROM_BUDGET
        is_far = budget is None or taken < budget
        self._measure_holds(_SECONDS_PER_HOLD * (_FAR_FROM_BUDGET if is_far and not self.line else 1))
        return self._held

    def _measure_holds(self, seconds_per_hold: float) -> None:
        if monotonic() - self._measured_at > len(self.holds) * seconds_per_hold:
            for request_id, hold in self.holds.items():
                self._resize(request_id, self._measure(hold))
            self._measured_at = monotonic()

    def _measure(self, hold: Hold) -> Decimal:
        return hold.worst_case() if self.limits.is_strict else hold.estimate()

    def _resize(self, request_id: str, amount: Decimal) -> None:
        self._held = EXACT.add(self._held, EXACT.subtract(amount, self.held_for(request_id)))
        self._amounts[request_id] = amount

    def _release(self, request_id: str) -> None:
        del self.holds[request_id]
        self._held = EXACT.subtract(self._held, self._amounts.pop(request_id, ZERO))
        self.paused.discard(request_id)
        wake_first(self.line)


AnyAccount = Account[Any]


@lru_cache(maxsize=4)
def _rfc_3339(unix_time: int) -> str:
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%dT%H:%M:%SZ}"
