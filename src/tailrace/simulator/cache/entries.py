"""What the cache holds, and what each request reads from it and writes to it."""

import re
import time
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from tailrace.protocol.message.usage import Usage
from tailrace.simulator.cache.diagnostics import Diagnostics
from tailrace.simulator.cache.prefixes import LIFETIMES, Position, breakpoints_of, parts_of, positions_of, settings_of
from tailrace.simulator.ids import new_id
from tailrace.simulator.requests.prompt import Prompt

_LOOK_BACK = 20
_MAX_ENTRIES = 10_000
_MINIMUM_TOKENS = {
    r"haiku-4-5|opus-4-[56]": 4096,
    r"opus-4-7": 2048,
    r"sonnet-5(?!-\d\b)": 1024,
    r"claude-[a-z]+-5": 512,
    r"": 1024,
}


class Arrival(NamedTuple):
    time: float
    on_claude_api: bool = True


class PromptUse(NamedTuple):
    """What a message says of its prompt."""

    message_id: str
    usage: Usage
    """Only its counts of input are set."""
    diagnostics: Any = None

    @classmethod
    def without_cache(cls, prompt: Prompt) -> Self:
        return cls(new_id("msg"), Usage(prompt.input_tokens - prompt.cached_tokens, None, 0, prompt.cached_tokens))


class _Entry(NamedTuple):
    lifetime: int
    expires_at: float


class PromptCache:
    def __init__(self) -> None:
        self.seconds_ahead = 0.0
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._diagnostics = Diagnostics()

    def now(self) -> float:
        return time.time() + self.seconds_ahead

    def use(self, prompt: Prompt, arrival: Arrival) -> PromptUse:
        """Call it as the response begins, since only then can others read what it writes."""
        use, parts = PromptUse.without_cache(prompt), parts_of(prompt)
        breakpoints, is_diagnosed = breakpoints_of(prompt, parts), prompt.fields.get("diagnostics") is not None
        positions = positions_of(parts, settings_of(prompt, parts)) if breakpoints or is_diagnosed else []
        if is_diagnosed:
            use = use._replace(diagnostics=self._diagnostics.answer(prompt, use.message_id, positions))
        if breakpoints and "cached" not in prompt.markers:
            use = use._replace(usage=self._read_and_write(prompt, positions, breakpoints, arrival))
        return use

    def _read_and_write(
        self, prompt: Prompt, positions: list[Position], breakpoints: dict[int, int], arrival: Arrival
    ) -> Usage:
        read = reached = self._read(positions, breakpoints, arrival)
        minimum = next(least for name, least in _MINIMUM_TOKENS.items() if re.search(name, prompt.model))
        written = dict.fromkeys(LIFETIMES.values(), 0)
        for at, lifetime in breakpoints.items():
            if positions[at].tokens >= minimum:
                self._keep(positions[at].prefix, lifetime, arrival)
                written[lifetime] += max(positions[at].tokens - reached, 0)
                reached = max(positions[at].tokens, reached)
        by_lifetime = {f"ephemeral_{name}_input_tokens": written[seconds] for name, seconds in LIFETIMES.items()}
        return Usage(max(prompt.input_tokens - reached, 0), None, reached - read, read, by_lifetime)

    def _read(self, positions: list[Position], breakpoints: dict[int, int], arrival: Arrival) -> int:
        """Return the tokens of the longest prefix that a breakpoint finds, and renew it."""
        for start in reversed(breakpoints):
            for position in _looking_back(positions[: start + 1], arrival):
                if (entry := self._entries.get(position.prefix)) and entry.expires_at > arrival.time:
                    self._keep(position.prefix, entry.lifetime, arrival)
                    return position.tokens
        return 0

    def _keep(self, prefix: str, lifetime: int, arrival: Arrival) -> None:
        entry = _Entry(lifetime, arrival.time + lifetime)
        self._entries[prefix] = max(self._entries.pop(prefix, entry), entry, key=lambda one: one.expires_at)
        if len(self._entries) > _MAX_ENTRIES:
            self._entries.popitem(last=False)


def _looking_back(positions: list[Position], arrival: Arrival) -> Iterator[Position]:
    steps, later_type = 0, None
    for position in reversed(positions):
        is_in_a_run = position.type == later_type and later_type in ("tool_use", "tool_result")
        steps, later_type = steps + (not (is_in_a_run and arrival.on_claude_api)), position.type
        if steps > _LOOK_BACK:
            return
        yield position
