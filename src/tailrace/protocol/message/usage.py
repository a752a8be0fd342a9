"""Token counts: how a stream reports them, and which of them are billed."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Annotated, Any

import msgspec
from msgspec.structs import astuple

from tailrace.protocol.message.models import bytes_per_token
from tailrace.protocol.wire.structs import Wire

# The bound keeps every sum of counts inside a database's 64-bit integer.
MOST_TOKENS = 10**11
Count = Annotated[int, msgspec.Meta(ge=0, le=MOST_TOKENS)]


def estimate_tokens(size: int, *model_names: str) -> int:
    """Estimate the tokens in `size` bytes of text, for when the upstream reported no count."""
    return math.ceil(size / bytes_per_token(*model_names)) if size else 0


class Tokens(msgspec.Struct, frozen=True):
    """The four counts that are billed. None means unknown, which is not zero."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None

    @staticmethod
    def total(parts: Iterable["Tokens"]) -> "Tokens":
        rest = iter(parts)
        return reduce(Tokens._plus, rest, next(rest, None) or Tokens())

    def _plus(self, other: "Tokens") -> "Tokens":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Tokens(*[one if more is None else more + (one or 0) for one, more in pairs])


class Counts(Wire):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation: dict[str, Any] | None = None

    def _tokens(self) -> Tokens:
        # A report of the input that leaves the cache out says that no cache was used.
        no_cache = None if self.input_tokens is None else 0
        written, read = self.cache_creation_input_tokens, self.cache_read_input_tokens
        return Tokens(
            self.input_tokens,
            self.output_tokens,
            no_cache if written is None else written,
            no_cache if read is None else read,
        )


class Iteration(Counts):
    """One model call within a request: a message, a compaction, an advisor's or a fallback model's turn."""

    type: str | None = None
    model: str | None = None


class Usage(Counts):
    output_tokens_details: dict[str, Any] | None = None
    server_tool_use: dict[str, Any] | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list[Iteration] | None = None
    fallback_credit: dict[str, Any] | None = None

    def billed(self) -> Tokens:
        """The sum over every model call. The top-level counts leave out compactions and advisors."""
        if self.iterations:
            return Tokens.total(iteration._tokens() for iteration in self.iterations)
        return self._tokens()


def prompt_size(counts: Counts | Tokens) -> int:
    """All input, cached or not. No prompt is empty, so 0 means that it was not counted."""
    cached = (counts.cache_creation_input_tokens or 0) + (counts.cache_read_input_tokens or 0)
    return (counts.input_tokens or 0) + cached


def count_at(fields: object, name: str) -> int | None:
    """Read a count from a breakdown such as `cache_creation`, which is kept as plain JSON."""
    count = fields.get(name) if isinstance(fields, dict) else None
    return count if type(count) is int and 0 <= count <= MOST_TOKENS else None
