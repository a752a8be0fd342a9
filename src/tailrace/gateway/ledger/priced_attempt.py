"""An attempt with its cost, as the ledger keeps it. The rates are kept too, so later prices change nothing."""

import math
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import asdict

from tailrace.billing.metering.attempt import Attempt, as_name
from tailrace.billing.prices.cost import Cost, CostLine
from tailrace.billing.prices.money import exact, exact_total
from tailrace.gateway.ledger.timing import Timing
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.wire.strict_json import object_in
from tailrace.recovery.fault import Fault
from tailrace.recovery.retries import GiveUpReason
from tailrace.text import one_line

_MAX_WITHHELD = 1000


class RecordedLine(msgspec.Struct, frozen=True, omit_defaults=True):
    model: str | None
    item: str
    count: int
    rate: str
    usd: str
    estimated: bool
    fallback_rate: bool
    multipliers: dict[str, str] = {}
    long_prompt_above: int | None = None

    @classmethod
    def of(cls, line: CostLine) -> Self:
        factors = {name: exact(factor) for name, factor in line.multipliers} if line.multipliers else {}
        counted = as_name(line.model), line.item, line.count, exact(line.rate), exact(line.usd)
        return cls(*counted, line.estimated, line.fallback_rate, factors, line.long_prompt_above)


class FaultDetails(NamedTuple):
    """The fields of a `PricedAttempt` that only an attempt with a fault has."""

    retry_after: float | None
    withheld_error: str | None
    give_up_reason: GiveUpReason | None

    @classmethod
    def of(cls, fault: Fault, give_up_reason: GiveUpReason | None) -> Self:
        withheld = fault.withheld
        words = str(withheld or "")
        if isinstance(withheld, APIError) and withheld.foreign_body and not object_in(withheld.foreign_body):
            words = withheld.foreign_body.decode(errors="replace").strip()
        wait = round(fault.retry_after, 3) if 0 < fault.retry_after < math.inf else None
        return cls(wait, one_line(words, _MAX_WITHHELD) or None, give_up_reason)


class PricedAttempt(Attempt, frozen=True, kw_only=True):
    cost_usd: str | None = None
    cost_lines: list[RecordedLine] = msgspec.field(default_factory=list)
    timing: Timing | None = None
    retry_after: float | None = None
    withheld_error: str | None = None
    """The upstream's own words, if the caller was told something else. Only the operator may see them."""
    give_up_reason: GiveUpReason | None = None

    @classmethod
    def of(cls, attempt: Attempt, cost: Cost, timing: Timing | None) -> Self:
        lines = [*map(RecordedLine.of, cost.lines)]
        fields = asdict(attempt)
        fields["estimated"] |= cost.estimated
        return cls(**fields, cost_usd=exact_total([line.usd for line in lines]), cost_lines=lines, timing=timing)
