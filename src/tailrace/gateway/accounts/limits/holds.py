"""The part of a budget that a running request keeps for itself, by each rule."""

from decimal import Decimal
from functools import cached_property
from time import monotonic

from msgspec.structs import replace

from tailrace.billing.metering.meter import Meter
from tailrace.billing.metering.worst_case import MOST_OUTPUT, worst_case
from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.money import EXACT, ZERO, total
from tailrace.gateway.ledger.open_record import OpenRecord
from tailrace.protocol.message.usage import Tokens
from tailrace.protocol.request.named_models import advisor_models, fallback_models
from tailrace.recovery.machine import AttemptPlan

TOKENS_AHEAD = 4096
"""Agents ask for a `max_tokens` that they hardly ever reach, so an estimate does not count all of it."""


class Hold:
    """It covers what the request has used so far, and the rest of one attempt. Nothing is priced until it is asked."""

    def __init__(self, record: OpenRecord, attempt: AttemptPlan) -> None:
        self.record, self.attempt = record, attempt
        self.made_at = monotonic()
        self.is_paused = False
        """True while the request has no attempt at work, and may make none until it is admitted again."""
        self._earlier_attempts = record.attempt_count
        self._earlier_cost = record.cost() if self._earlier_attempts else ZERO
        self._last_worst_case = ZERO

    def for_attempt(self, attempt: AttemptPlan) -> "Hold":
        hold = Hold(self.record, attempt)
        # A further attempt is estimated like the first, unless it is a fallback, which has other prices.
        if attempt.body.model == self.attempt.body.model:
            hold._estimated = self._estimated
        return hold

    @cached_property
    def other_models(self) -> list[str]:
        body = self.attempt.body
        return [*dict.fromkeys([*fallback_models(body), *advisor_models(body)])]

    def estimate(self) -> Decimal:
        """The hold by the loose rule, which stays `TOKENS_AHEAD` of output ahead of the request."""
        next_attempt = ZERO if self.record.has_unfinished_attempt else self._estimated.of_own_model
        return total([self.record.cost(TOKENS_AHEAD), next_attempt, self._estimated.of_other_models])

    def estimate_if_cached(self) -> Decimal:
        """The estimate if a prompt that asks for the cache is found there. This differs only before any cost."""
        if not self.attempt.body.contains(b'"cache_control"') or self.record.cost():
            return self.estimate()
        expected = self._estimated.usage.unreported or Tokens()
        cached = replace(self._estimated.usage, unreported=Tokens(0, expected.output_tokens, 0, expected.input_tokens))
        return total([self._estimated.cost_of(cached), self._estimated.of_other_models])

    def worst_case(self) -> Decimal:
        """The hold by the strict rule. It shrinks once the upstream has reported the input."""
        record, has_begun = self.record, self.record.attempt_count > self._earlier_attempts
        if self.is_paused:
            return record.cost()
        if has_begun and not record.has_unfinished_attempt:
            # A further attempt may need these dollars, so they are not given back yet.
            return max(record.cost(), self._last_worst_case)
        if has_begun and record.input_is_reported:
            own = record.cost(MOST_OUTPUT)
        else:
            own = EXACT.add(self._earlier_cost, self._worst.of_own_model)
        self._last_worst_case = EXACT.add(own, self._worst.of_other_models)
        return self._last_worst_case

    @cached_property
    def _estimated(self) -> "_AttemptCost":
        return _AttemptCost(self, Meter(self.attempt).billable(TOKENS_AHEAD))

    @cached_property
    def _worst(self) -> "_AttemptCost":
        return _AttemptCost(self, worst_case(self.attempt.body))


class _AttemptCost:
    """What an attempt costs if each model that it names has this usage."""

    def __init__(self, hold: Hold, usage: Billable) -> None:
        self.usage, self._model = usage, hold.attempt.body.model
        self._pricing = hold.record.pricing[hold.attempt.upstream]
        self.of_own_model = self.cost_of(usage)
        self.of_other_models = ZERO
        for name in hold.other_models:
            of_other = self.cost_of(replace(usage, message=replace(usage.message, model=name)))
            self.of_other_models = EXACT.add(self.of_other_models, of_other)

    def cost_of(self, usage: Billable) -> Decimal:
        return self._pricing.cost_of(usage, self._model).usd
