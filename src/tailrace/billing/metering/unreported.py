"""What a response has used beyond its last report, as estimated from what crossed the wire."""

import math
import re
import time
from functools import cached_property
from typing import Any

import stringzilla
from msgspec.structs import replace

from tailrace.billing.prices.billable import ADVISOR, Billable
from tailrace.billing.prices.content_facts import ContentFacts
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.models import bytes_per_token
from tailrace.protocol.message.usage import Iteration, Tokens, Usage, estimate_tokens, prompt_size
from tailrace.protocol.request.body import RequestBody, remembered
from tailrace.protocol.request.named_models import UNNAMED, advisor_models
from tailrace.protocol.request.tools import kinds_of_tools_in
from tailrace.protocol.wire.strict_json import dumps
from tailrace.recovery.server_tools import tool_named_by

UNSEEN_TOKENS_PER_SECOND = 50
TOKENS_PER_ATTACHMENT = 1600
TOKENS_PER_ADVICE = 1500

# PHP escapes each slash, and .NET each plus sign.
_ATTACHMENT = re.compile(rb'"data": ?"(?:[A-Za-z0-9+/]|\\/|\\u002[Bb]){64}[^"]*+')


@remembered
def text_and_attachments(body: RequestBody) -> tuple[int, int]:
    """The request's bytes of text, and its number of attachments."""
    # `find` gets through a body with no attachment many times as fast as the pattern does.
    first = stringzilla.find(body.data, b'"data":')
    sizes = [] if first < 0 else [one.end() - one.start() for one in _ATTACHMENT.finditer(body.data, first)]
    return len(body.data) - sum(sizes), len(sizes)


class Unreported:
    def __init__(self, body: RequestBody) -> None:
        self.output_bytes = 0
        self.model = ""
        """The model that is answering, once the response has named it."""
        self._body = body
        # Thinking may be hidden or summarised, and a non-streaming call shows nothing, so their time counts too.
        self._unseen_since = None if body.stream else (time.monotonic(), 0)
        self._result_bytes = self._rounds = self._bytes_read_again = self._bytes_read_last = 0
        self._awaiting_model = False
        self._declined: list[tuple[str, int]] = []

    @property
    def _prompt(self) -> tuple[int, int]:
        return text_and_attachments(self._body)

    @cached_property
    def unseen_searches(self) -> int:
        """The searches to assume while nothing of the response has come. A stream would have shown them."""
        if self._body.stream or not self._body.contains(b'"web_search_'):
            return 0
        return int(any(tool_named_by(tool["type"]) == "web_search" for tool in kinds_of_tools_in(self._body)))

    @property
    def has_later_input(self) -> bool:
        """Whether a model has read the conversation again since the input was last reported."""
        return bool(self._rounds or self._declined)

    def note_output_report(self) -> None:
        self.output_bytes, self._unseen_since = 0, None

    def note_input_report(self) -> None:
        self._rounds = self._bytes_read_again = self._bytes_read_last = 0
        self._declined = []

    def start_block(self, block: dict[str, Any]) -> None:
        kind = str(block.get("type"))
        if kind in ("thinking", "redacted_thinking"):
            self._unseen_since = time.monotonic(), self.output_bytes
        if kind == "fallback" and self.output_bytes:
            self._declined.append((self.model, self.output_bytes))
            self.output_bytes = 0
        is_result = kind.endswith("_tool_result")
        # After a server tool's results, the model reads the whole conversation again.
        if is_result:
            self._result_bytes += len(dumps(block))
            self._rounds += not self._awaiting_model
            self._bytes_read_again -= self._bytes_read_last if self._awaiting_model else 0
            self._bytes_read_last = self._result_bytes + self.output_bytes
            self._bytes_read_again += self._bytes_read_last
        self._awaiting_model = is_result

    def stop_the_clock(self) -> None:
        self.output_bytes, self._unseen_since = self.bytes_so_far(), None

    def added_to(self, message: Message, content_facts: ContentFacts, tokens_ahead: int) -> Billable:
        """The message with an estimate added for whatever its reports have left out so far."""
        usage = message.usage or Usage()
        reported, output = usage.billed(), self._tokens_in(self.bytes_so_far())
        allowed = math.inf if self._body.max_tokens is None else self._body.max_tokens
        output += int(max(min(tokens_ahead, allowed - output - (reported.output_tokens or 0)), 0))
        cached = reported.cache_read_input_tokens or reported.cache_creation_input_tokens
        # Some servers send zeros, and count only at the end or never.
        first_read = 0 if prompt_size(reported) else self.prompt_tokens()
        prompt = first_read + prompt_size(reported)
        again = prompt * self._rounds + self._tokens_in(self._bytes_read_again)
        fresh = self._tokens_in(self._bytes_read_last) if cached else again
        unreported = Tokens(first_read + fresh, output, 0, again - fresh)
        declined = [
            replace(
                _counts_of(reported, first_read),
                output_tokens=estimate_tokens(size, model, self._body.model),
                model=model,
            )
            for model, size in self._declined
        ]
        return Billable(message, content_facts, unreported, [*declined, *self._advice(usage, content_facts, prompt)])

    def _tokens_in(self, size: int) -> int:
        return estimate_tokens(size, self.model, self._body.model)

    def prompt_tokens(self) -> int:
        size, attachments = self._prompt
        return self._tokens_in(size) + attachments * TOKENS_PER_ATTACHMENT

    def _advice(self, usage: Usage, content_facts: ContentFacts, prompt: int) -> list[Iteration]:
        calls = content_facts.advisor_calls - sum(iteration.type == ADVISOR for iteration in usage.iterations or ())
        if calls <= 0:
            return []
        return [Iteration(prompt * calls, TOKENS_PER_ADVICE * calls, type=ADVISOR, model=self._advisor)]

    @cached_property
    def _advisor(self) -> str:
        return next(iter(advisor_models(self._body)), UNNAMED)

    def bytes_so_far(self) -> int:
        if self._unseen_since is None:
            return self.output_bytes
        since, bytes_before = self._unseen_since
        tokens = int((time.monotonic() - since) * UNSEEN_TOKENS_PER_SECOND)
        if self._body.max_tokens is not None:
            tokens = min(tokens, self._body.max_tokens)
        return max(self.output_bytes, bytes_before + tokens * bytes_per_token(self.model, self._body.model))


def _counts_of(reported: Tokens, more_input: int) -> Iteration:
    fresh = (reported.input_tokens or 0) + more_input
    return Iteration(fresh, None, reported.cache_creation_input_tokens, reported.cache_read_input_tokens)
