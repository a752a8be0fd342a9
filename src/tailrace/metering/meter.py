"""What one call to an upstream used: as reported, or else as estimated from what crossed the wire."""

import re
import time

from msgspec.structs import replace

from tailrace.metering.attempt import Attempt, RecordedError, as_name
from tailrace.protocol.api_error import APIError
from tailrace.protocol.blocks import RedactedThinkingBlock, ThinkingBlock
from tailrace.protocol.deltas import CompactionDelta, InputJSONDelta, TextDelta, ThinkingDelta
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
from tailrace.protocol.usage import BYTES_PER_TOKEN, Tokens, estimate_tokens
from tailrace.recovery.fault import Ending
from tailrace.recovery.machine import Send

UNSEEN_TOKENS_PER_SECOND = 50
TOKENS_PER_ATTACHMENT = 1600

_ATTACHMENT = re.compile(rb'"data": ?"[A-Za-z0-9+/]{64}[^"]*+')
_NEVER_RAN = {Ending.UNREACHABLE, Ending.HTTP_ERROR, Ending.ERROR_EVENT}


class Meter:
    def __init__(self, attempt: Send) -> None:
        self.request_id: str | None = None
        self.status: int | None = None
        self.message: Message | None = None
        """Its model, stop reason and usage; not its content."""
        self._upstream, self._method, self._body = attempt.upstream, attempt.method, attempt.body
        self._error: RecordedError | None = None
        self.ending: Ending | None = None
        self._input_estimate: int | None = None
        self._output_is_reported = False
        self._unreported_bytes = 0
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
        self.message = fold_envelope(self.message, event)
        match event:
            case MessageStart(message=Message(stop_reason=str(), usage=usage)) | MessageDelta(usage=usage):
                if usage and usage.output_tokens is not None:
                    self._output_is_reported = bool(self.message and self.message.stop_reason)
                    self._unreported_bytes, self._unseen_since = 0, None
            case ContentBlockStart(content_block=block):
                self._output_is_reported = False
                if isinstance(block, ThinkingBlock | RedactedThinkingBlock):
                    self._unseen_since = time.monotonic(), self._unreported_bytes
            case ContentBlockStop():
                self._count_unseen_time()

    def add_document(self, message: Message, size: int) -> None:
        """A message that was not streamed."""
        self._unreported_bytes = size
        self.add(MessageStart(message))

    def stop(self, ending: Ending, error: APIError | None = None) -> None:
        self.ending, self._error = ending, RecordedError.of(error)
        self._count_unseen_time()

    def reading(self) -> Attempt:
        """The attempt as it would be billed if it ended now."""
        reported = self.message.usage if self.message else None
        usage, estimated = self._completed(reported.billed() if reported else Tokens())
        return Attempt(
            upstream=self._upstream,
            request_id=as_name(self.request_id),
            method=self._method,
            status=self.status,
            ending=self.ending,
            error=self._error,
            usage=usage,
            estimated=estimated,
            reported_usage=reported.to_dict() if reported else None,
        )

    def _completed(self, usage: Tokens) -> tuple[Tokens, bool]:
        if self.message is None and self.ending in _NEVER_RAN:
            return Tokens(0, 0, 0, 0), False
        reported = usage
        if usage.input_tokens is None and self.ending is not Ending.COMPLETE:
            usage = replace(usage, input_tokens=self._estimate_input())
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

    def _estimate_input(self) -> int:
        if self._input_estimate is None:
            sizes = [match.end() - match.start() for match in _ATTACHMENT.finditer(self._body.data)]
            text_tokens = estimate_tokens(len(self._body.data) - sum(sizes))
            self._input_estimate = text_tokens + len(sizes) * TOKENS_PER_ATTACHMENT
        return self._input_estimate
