"""The part of a budget that a running request keeps for itself."""

from decimal import Decimal
from functools import cached_property

from msgspec.structs import replace

from tailrace.ledger.entry import Entry
from tailrace.metering.meter import Meter
from tailrace.prices.money import ZERO, total
from tailrace.protocol.named_models import advisor_models, fallback_models
from tailrace.recovery.machine import Send

TOKENS_AHEAD = 4096
"""Agents ask for a `max_tokens` that they hardly ever reach. Holding all of it would lock them out."""


class Hold:
    """What the request has used, and the next stretch of its output."""

    def __init__(self, entry: Entry, first_attempt: Send) -> None:
        self.entry, self._attempt = entry, first_attempt
        self.amount = ZERO
        """As last measured."""

    @cached_property
    def other_models(self) -> list[str]:
        body = self._attempt.body
        return [*dict.fromkeys([*fallback_models(body), *advisor_models(body)])]

    def measure(self) -> Decimal:
        next_attempt = ZERO if self.entry.calling else self._start_of_attempt
        return total([self.entry.cost(TOKENS_AHEAD), next_attempt, self._start_of_others])

    @cached_property
    def _start_of_attempt(self) -> Decimal:
        return self._start_of([self._attempt.body.model])

    @cached_property
    def _start_of_others(self) -> Decimal:
        return self._start_of(self.other_models) if self.other_models else ZERO

    def _start_of(self, models: list[str]) -> Decimal:
        tariff, start = self.entry.tariffs[self._attempt.upstream], Meter(self._attempt).billable(TOKENS_AHEAD)
        return total(tariff.cost_of(replace(start, message=replace(start.message, model=name))).usd for name in models)
