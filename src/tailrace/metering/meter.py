"""What one call to an upstream used: as reported, or else as estimated from what crossed the wire."""

import re
import time
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from tailrace.metering.attempt import Attempt, RecordedError, as_name
from tailrace.prices.billable import ADVISOR, Billable
from tailrace.prices.outline import Outline
from tailrace.protocol.api_error import APIError
from tailrace.protocol.blocks import RedactedThinkingBlock, ThinkingBlock
from tailrace.protocol.deltas import CompactionDelta, InputJSONDelta, TextDelta, ThinkingDelta
from tailrace.protocol.document import read_envelope
from tailrace.protocol.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageStart,
)
from tailrace.protocol.fold import fold_envelope
from tailrace.protocol.message import Message
from tailrace.protocol.named_models import UNNAMED, advisor_models
from tailrace.protocol.usage import BYTES_PER_TOKEN, Iteration, Tokens, Usage, estimate_tokens
from tailrace.recovery.fault import Ending
from tailrace.recovery.machine import Send

UNSEEN_TOKENS_PER_SECOND = 50
TOKENS_PER_ATTACHMENT = 1600
TOKENS_PER_ADVICE = 1500

_ATTACHMENT = re.compile(rb'"data": ?"[A-Za-z0-9+/]{64}[^"]*+')
_NEVER_RAN = {Ending.UNREACHABLE, Ending.HTTP_ERROR, Ending.ERROR_EVENT}


class Meter:
    def __init__(self, attempt: Send) -> None:
        self.request_id: str | None = None
        self.status: int | None = None
        self.message: Message | None = None
        """Its model, stop reason and usage; not its content."""
        self.upstream, self._method, self._body = attempt.upstream, attempt.method, attempt.body
        self._error: RecordedError | None = None
        self.ending: Ending | None = None
        self._outline = Outline()
        self._output_is_reported = False
        self._unreported_bytes = self._bytes_before_block = 0
        # Thinking may be hidden or summarised, and a non-streaming call shows nothing, so their time counts too.
        self._unseen_since = None if attempt.body.stream else (time.monotonic(), 0)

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
            self._unreported_bytes += len(text) if text.isascii() else len(text.encode(errors="replace"))
            return
        if type(event) is MessageStart and event.message.content:
            self._outline = Outline([block.to_dict() for block in event.message.content])
        self.message = fold_envelope(self.message, event)
        match event:
            case MessageStart(message=Message(stop_reason=str(), usage=usage)) | MessageDelta(usage=usage):
                if usage and usage.output_tokens is not None:
                    self._output_is_reported = bool(self.message and self.message.stop_reason)
                    self._unreported_bytes, self._unseen_since = 0, None
            case ContentBlockStart(content_block=block):
                self._output_is_reported, self._bytes_before_block = False, self._unreported_bytes
                self._outline.add(block.to_dict())
                if isinstance(block, ThinkingBlock | RedactedThinkingBlock):
                    self._unseen_since = time.monotonic(), self._unreported_bytes
            case ContentBlockStop():
                self._outline.has_output |= self._unreported_bytes > self._bytes_before_block
                self._count_unseen_time()

    def add_document(self, fields: dict[str, Any], size: int) -> None:
        """A message that was not streamed. Raises a StreamError if it is malformed."""
        message = read_envelope(fields)
        self._unreported_bytes, self._outline = size, Outline(fields.get("content"))
        self.add(MessageStart(message))

    def stop(self, ending: Ending, error: APIError | None = None) -> None:
        self.ending, self._error = ending, RecordedError.of(error)
        self._count_unseen_time()

    def reading(self) -> Attempt:
        """The attempt as it would be billed if it ended now."""
        reported = self.message.usage if self.message else None
        usage, estimated = self._completed(reported.billed() if reported else Tokens())
        return Attempt(
            upstream=self.upstream,
            request_id=as_name(self.request_id),
            method=self._method,
            status=self.status,
            ending=self.ending,
            error=self._error,
            usage=usage,
            estimated=estimated,
            reported_usage=reported.to_dict() if reported else None,
        )

    def billable(self, tokens_ahead: int = 0) -> Billable:
        """What there is to pay if it ended now, or after up to that many more tokens of output."""
        message = self.message or Message(usage=self._usage_asked_for())
        if not message.model:
            message = replace(message, model=self._body.model)
        if self._never_ran:
            return Billable(message, self._outline)
        reported = (message.usage or Usage()).billed()
        unknown_input = reported.input_tokens is None
        unreported_input = self._input_estimate if unknown_input else 0
        if self._output_is_reported:
            return Billable(message, self._outline, unknown_input, unreported_input)
        output = estimate_tokens(self._output_bytes())
        if self.ending is None:
            left = (self._body.max_tokens or tokens_ahead) - output - (reported.output_tokens or 0)
            output += max(min(tokens_ahead, left), 0)
        return Billable(message, self._outline, True, unreported_input, output, self._unreported_advice(message))

    @property
    def _never_ran(self) -> bool:
        return self.message is None and self.ending in _NEVER_RAN

    def _usage_asked_for(self) -> Usage:
        speed, geo = (str(self._body.value(name)) for name in ("speed", "inference_geo"))
        return Usage(speed=speed, inference_geo=geo)

    def _unreported_advice(self, message: Message) -> list[Iteration]:
        """An advisor reads the whole conversation."""
        iterations = (message.usage and message.usage.iterations) or []
        calls = self._outline.advisor_calls - sum(iteration.type == ADVISOR for iteration in iterations)
        if calls <= 0:
            return []
        return [Iteration(self._input_estimate * calls, TOKENS_PER_ADVICE * calls, type=ADVISOR, model=self._advisor)]

    @cached_property
    def _advisor(self) -> str:
        return next(iter(advisor_models(self._body)), UNNAMED)

    def _completed(self, usage: Tokens) -> tuple[Tokens, bool]:
        if self._never_ran:
            return Tokens(0, 0, 0, 0), False
        reported = usage
        if usage.input_tokens is None and self.ending is not Ending.COMPLETE:
            usage = replace(usage, input_tokens=self._input_estimate)
        if not self._output_is_reported:
            unreported = estimate_tokens(self._output_bytes())
            usage = replace(usage, output_tokens=(usage.output_tokens or 0) + unreported)
        return usage, usage is not reported

    def _output_bytes(self) -> int:
        if self._unseen_since is None:
            return self._unreported_bytes
        since, bytes_before = self._unseen_since
        tokens = int((time.monotonic() - since) * UNSEEN_TOKENS_PER_SECOND)
        if self._body.max_tokens is not None:
            tokens = min(tokens, self._body.max_tokens)
        return max(self._unreported_bytes, bytes_before + tokens * BYTES_PER_TOKEN)

    def _count_unseen_time(self) -> None:
        self._unreported_bytes, self._unseen_since = self._output_bytes(), None

    @cached_property
    def _input_estimate(self) -> int:
        sizes = [match.end() - match.start() for match in _ATTACHMENT.finditer(self._body.data)]
        return estimate_tokens(len(self._body.data) - sum(sizes)) + len(sizes) * TOKENS_PER_ATTACHMENT
