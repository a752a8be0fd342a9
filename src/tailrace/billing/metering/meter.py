"""What one call to an upstream used: as reported, or else as estimated."""

import math
from typing import Any

from msgspec.structs import replace

from tailrace.billing.metering.attempt import Attempt, RecordedError, as_name
from tailrace.billing.metering.unreported import Unreported
from tailrace.billing.prices.billable import Billable
from tailrace.billing.prices.content_facts import ContentFacts
from tailrace.platforms.betas import NOTHING_DROPPED
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.message.blocks import CompactionBlock
from tailrace.protocol.message.deltas import CompactionDelta, InputJSONDelta, TextDelta, ThinkingDelta
from tailrace.protocol.message.document import read_envelope
from tailrace.protocol.message.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageStart,
    Ping,
)
from tailrace.protocol.message.fold import fold_envelope
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.usage import Counts, Tokens, Usage, prompt_size
from tailrace.recovery.fault import Ending, Fault
from tailrace.recovery.machine import AttemptPlan
from tailrace.recovery.table import CONTINUATIONS

_MOST_BETAS = 50
_NEVER_RAN = {Ending.UNREACHABLE, Ending.HTTP_ERROR, Ending.ERROR_EVENT}


class Meter:
    """Give it an attempt's events, then `stop` it. `reading` reports the usage, and `billable` is what to price."""

    def __init__(self, attempt: AttemptPlan) -> None:
        self.upstream, self.requested_model = attempt.upstream, attempt.body.model
        self.request_id: str | None = None
        self.status: int | None = None
        self.sent = True
        """False if the request has not gone out, for example while it waits for credentials."""
        self.dropped = NOTHING_DROPPED
        self.message: Message | None = None
        """The message's model, stop reason and usage, without its content."""
        self.first_counts: Counts | None = None
        """The first report of the input. Later ones add what the model read again after a server tool."""
        self.ending: Ending | None = None
        self._plan, self._body = attempt, attempt.body
        self._error: RecordedError | None = None
        self._continuation_refused = False
        self._content_facts, self._unreported = ContentFacts(), Unreported(attempt.body)
        self._output_is_reported = self._last_input_was_zero = self._had_output = False
        self._bytes_before_block = math.inf
        self._other_events = 0

    @property
    def has_output(self) -> bool:
        return self._had_output or self._unreported.output_bytes > 0

    @property
    def input_is_reported(self) -> bool:
        return prompt_size(self._reported) > 0

    def progress(self) -> object:
        """A value that changes whenever `reading` would, and is cheaper to make."""
        return self.status, self.ending, self._other_events, self._unreported.bytes_so_far()

    def add(self, event: Event) -> None:
        if type(event) is ContentBlockDelta:
            delta = event.delta
            if type(delta) is TextDelta:
                text = delta.text
            elif type(delta) is InputJSONDelta:
                text = delta.partial_json
            elif type(delta) is ThinkingDelta:
                text = delta.thinking
            else:
                text = (delta.content or "") if type(delta) is CompactionDelta else ""
            self.add_output(text)
            return
        self._other_events += type(event) is not Ping
        self._content_facts.has_output |= self._unreported.output_bytes > self._bytes_before_block
        self._had_output = self.has_output
        if type(event) is ContentBlockStart:
            self._start_block(event)
        elif type(event) is ContentBlockStop:
            self._content_facts.close_block()
            self._unreported.stop_the_clock()
        elif type(event) is MessageStart:
            self._start_message(event)
        elif type(event) is MessageDelta:
            self._end_message(event)
        else:
            self.message = fold_envelope(self.message, event)
        self._unreported.model = self.message.model if self.message else ""

    def add_output(self, text: str) -> None:
        """This is all that `add` does with a delta."""
        self._unreported.output_bytes += len(text) if text.isascii() else len(text.encode(errors="replace"))

    def _start_message(self, event: MessageStart) -> None:
        self.message, started = fold_envelope(self.message, event), event.message
        self._note_first_counts()
        if started.content:
            self._content_facts = ContentFacts([block.to_dict() for block in started.content])
        if started.stop_reason is not None:
            self._note_report(started.usage or Usage())

    def _start_block(self, event: ContentBlockStart) -> None:
        self.message, self._output_is_reported = fold_envelope(self.message, event), False
        self._content_facts.add(fields := (block := event.content_block).to_dict())
        self._unreported.start_block(fields)
        self._bytes_before_block = math.inf if type(block) is CompactionBlock else self._unreported.output_bytes

    def _end_message(self, event: MessageDelta) -> None:
        if event.usage and self.input_is_reported:
            self._last_input_was_zero = event.usage.billed().input_tokens == 0
            event = replace(event, usage=_without_empty_prompt(event.usage))
        self.message = fold_envelope(self.message, event)
        self._note_first_counts()
        self._note_report(event.usage or Usage())

    def _note_first_counts(self) -> None:
        # Some servers report the input, or the cache's part in it, only at the end.
        is_known = self.first_counts and self.first_counts.cache_read_input_tokens is not None
        if not is_known and self.message and (usage := self.message.usage) and prompt_size(self._reported):
            self.first_counts = usage.iterations[0] if usage.iterations else usage

    def _note_report(self, usage: Usage) -> None:
        if prompt_size(usage.billed()):
            self._unreported.note_input_report()
        if usage.output_tokens is not None and self._content_facts.accepts_output(self._reported):
            self._output_is_reported = bool(self.message and self.message.stop_reason)
            self._unreported.note_output_report()

    @property
    def _reported(self) -> Tokens:
        return self.message.usage.billed() if self.message and self.message.usage else Tokens()

    def add_document(self, fields: dict[str, Any], size: int) -> None:
        """Meter a message that was not streamed. Raises a StreamError if it is malformed."""
        message = read_envelope(fields)
        self._unreported.output_bytes, self._content_facts = size, ContentFacts(fields.get("content"))
        self.add(MessageStart(message))

    def stop(self, ending: Ending, error: APIError | None = None) -> None:
        self.ending, self._error = ending, RecordedError.of(error)
        if error and self._plan.method in CONTINUATIONS:
            self._continuation_refused = Fault(ending, error).refuses_continuation
        self._unreported.stop_the_clock()

    def reading(self, billable: Billable | None = None) -> Attempt:
        """The attempt as it would be billed if it ended now. Pass `billable` if you have just made one."""
        reported = self.message.usage if self.message else None
        usage, estimated = self._tokens(self._reported, billable or self.billable())
        return Attempt(
            upstream=self.upstream,
            model=as_name(self.requested_model),
            request_id=as_name(self.request_id),
            message_id=as_name(self.message.id) if self.message else None,
            method=self._plan.method,
            status=self.status,
            ending=self.ending,
            error=self._error,
            usage=usage,
            estimated=estimated,
            reported_usage=reported.to_dict() if reported else None,
            dropped_betas=tuple([as_name(beta) or "" for beta in self.dropped.betas[:_MOST_BETAS]]),
            dropped_fields=self.dropped.fields,
            voids_thinking=self._plan.voids_thinking,
            rewinds_to=self._plan.rewinds_to,
            continuation_refused=self._continuation_refused,
        )

    def billable(self, tokens_ahead: int = 0) -> Billable:
        """What there is to pay if it ended now, or after up to that many more tokens of output."""
        message = self.message or Message(usage=self._usage_asked_for())
        if not message.model:
            message = replace(message, model=self.requested_model)
        if self._never_ran:
            return Billable(message, self._content_facts)
        if not self._output_is_reported:
            guess = self._unreported.added_to(message, self._content_facts, 0 if self.ending else tokens_ahead)
            return guess if self.message else replace(guess, unseen_searches=self._unreported.unseen_searches)
        lacks_later_input = self._last_input_was_zero and self._unreported.has_later_input
        if lacks_later_input or not self._content_facts.accepts_input(self._reported):
            return self._unreported.added_to(message, self._content_facts, 0)
        return Billable(message, self._content_facts)

    @property
    def _never_ran(self) -> bool:
        return self.message is None and (self.ending in _NEVER_RAN or (self.ending is not None and not self.sent))

    def _usage_asked_for(self) -> Usage:
        return Usage(speed=str(self._body.value("speed")), inference_geo=str(self._body.value("inference_geo")))

    def _tokens(self, reported: Tokens, billable: Billable) -> tuple[Tokens, bool]:
        if self._never_ran:
            return Tokens(0, 0, 0, 0), False
        if not (guess := billable.unreported):
            return reported, False
        # A whole answer's counts stay unknown where the upstream gave none. Only its cost has to guess.
        fresh = None if self.ending is Ending.COMPLETE and reported.input_tokens is None else guess.input_tokens
        output = None if self._output_is_reported else guess.output_tokens
        guess = Tokens(fresh, output, None, guess.cache_read_input_tokens or None)
        return Tokens.total([reported, guess]), guess != Tokens()


def _without_empty_prompt(usage: Usage) -> Usage:
    """Drop input counts that are all zero, so that a relay's zeros do not replace the counts that came before."""
    if usage.iterations and not prompt_size(usage.billed()):
        usage = replace(usage, iterations=None)
    if prompt_size(usage):
        return usage
    return replace(
        usage, input_tokens=None, cache_creation_input_tokens=None, cache_read_input_tokens=None, cache_creation=None
    )
