"""Splitting one response into the model calls that are paid for."""

import operator
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

import msgspec
from msgspec.structs import astuple, replace

from tailrace.billing.prices.content_facts import ContentFacts, text_at
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Counts, Iteration, Tokens, Usage, count_at

ADVISOR = "advisor_message"
_ANSWERS = (None, "message", "fallback_message")
# A refusal that has no content still reports a few tokens of output.
_LARGEST_PLACEHOLDER = 16


class ModelCall(msgspec.Struct, frozen=True):
    """One model's part in a response."""

    model: str
    kind: str | None
    counts: tuple[int, ...]
    """They are in the same order as the fields of `Rates`, where the output comes last."""

    @property
    def prompt(self) -> int:
        return sum(self.counts[:-1])

    @property
    def output(self) -> int:
        return self.counts[-1]


class Billable(msgspec.Struct, frozen=True):
    message: Message
    """Only its model, stop reason and usage are read."""
    content_facts: ContentFacts
    unreported: Tokens | None = None
    """Estimated tokens to add to the last answer's counts. If it is set, the cost is an estimate."""
    unreported_calls: Sequence[Iteration] = ()
    unseen_searches: int = 0

    @property
    def estimated(self) -> bool:
        return self.unreported is not None

    @property
    def usage(self) -> Usage:
        return self.message.usage or Usage()

    @property
    def searches(self) -> int:
        reported = count_at(self.usage.server_tool_use, "web_search_requests") or 0
        if not self.estimated:
            return reported
        # A search starts when its call is whole, so it has probably run even if its result was cut off.
        cut_off = 0 if self.message.stop_reason else len(self.content_facts.unanswered_searches)
        return max(reported, self.content_facts.searches + cut_off + self.unseen_searches)

    def calls(self, billed_refusals: Collection[str]) -> list[ModelCall]:
        usage = self.usage
        if usage.iterations:
            calls = self._iterations(usage.iterations)
            answers = [index for index, call in enumerate(calls) if call.kind in _ANSWERS]
        else:
            calls, answers = [_call(self.message.model, None, usage)], [0]
        if not answers:
            answers.append(len(calls))
            calls.append(_call(self.message.model, None, Usage()))
        if self.unreported:
            last, more = calls[answers[-1]], _call("", None, Usage(*astuple(self.unreported)))
            calls[answers[-1]] = ModelCall(last.model, last.kind, tuple(map(operator.add, last.counts, more.counts)))
        if self.content_facts.declines or self.message.stop_reason == "refusal":
            free = set(self._free_among(calls, answers, billed_refusals))
            calls = [call for index, call in enumerate(calls) if index not in free]
        for one in self.unreported_calls:
            calls.append(_call(one.model or self.message.model, one.type, one))
        return calls

    def _iterations(self, iterations: list[Iteration]) -> list[ModelCall]:
        """An iteration that names no model takes the next one named, or the requested one if it is before them all."""
        calls, model = [], self.message.model
        if len(iterations) == 1 and not iterations[0].cache_creation:
            iterations = [replace(iterations[0], cache_creation=self.usage.cache_creation)]
        first_named = next((index for index, one in enumerate(iterations) if one.model and one.type in _ANSWERS), 0)
        requested = self.content_facts.declines[0].model if self.content_facts.declines else None
        for index, one in reversed(list(enumerate(iterations))):
            if one.type in _ANSWERS:
                model = one.model or model
            calls.append(_call(one.model or (index < first_named and requested) or model, one.type, one))
        return calls[::-1]

    def _free_among(self, calls: list[ModelCall], answers: list[int], billed: Collection[str]) -> Iterator[int]:
        """The indexes of the calls that are free. A refusal before any output reports its tokens even if it is free."""
        *declined, final = [list(turn) for _, turn in groupby(answers, lambda index: calls[index].model)]
        for turn, decline in zip(declined, self.content_facts.declines, strict=False):
            # A response that is not streamed leaves out the content of such a turn, so only the count can tell.
            if decline.category not in billed and not any(calls[index].output for index in turn):
                yield from turn
        has_output = self.content_facts.has_output or sum(calls[index].output for index in final) > _LARGEST_PLACEHOLDER
        refused = self.message.stop_reason == "refusal" and not has_output
        if refused and text_at(self.message.stop_details, "category") not in billed:
            yield from final


def _call(model: str, kind: str | None, counts: Counts) -> ModelCall:
    short = long = 0
    if breakdown := counts.cache_creation:
        short = count_at(breakdown, "ephemeral_5m_input_tokens") or 0
        long = count_at(breakdown, "ephemeral_1h_input_tokens") or 0
    written = short + long if counts.cache_creation_input_tokens is None else counts.cache_creation_input_tokens
    # The breakdown comes from message_start. What server tools cache later has the five-minute lifetime.
    long = min(long, written)
    fresh, read, output = counts.input_tokens, counts.cache_read_input_tokens, counts.output_tokens
    return ModelCall(model, kind, (fresh or 0, written - long, long, read or 0, output or 0))
