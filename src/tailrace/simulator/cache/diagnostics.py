"""Answers a request's `diagnostics`, by comparing it with the request that it names."""

from collections import OrderedDict
from typing import Any, NamedTuple

from tailrace.simulator.cache.prefixes import Position, speed_of
from tailrace.simulator.requests.prompt import Prompt, refusal

_MAX_REMEMBERED = 1000


class _Request(NamedTuple):
    model_and_speed: tuple[str, Any]
    positions: list[Position]

    def contents(self, level: str) -> list[str]:
        return [position.content for position in self.positions if position.level == level]


class Diagnostics:
    def __init__(self) -> None:
        self._by_message_id: OrderedDict[str, _Request] = OrderedDict()

    def answer(self, prompt: Prompt, message_id: str, positions: list[Position]) -> dict[str, Any] | None:
        """Return the message's `diagnostics`, which is None if the request only adds to the one that it names."""
        asked = prompt.fields["diagnostics"]
        if not (isinstance(asked, dict) and isinstance(previous_id := asked.get("previous_message_id"), str | None)):
            raise refusal("diagnostics.previous_message_id: Input should be a string or null")
        request = self._by_message_id[message_id] = _Request((prompt.model, speed_of(prompt)), positions)
        if len(self._by_message_id) > _MAX_REMEMBERED:
            self._by_message_id.popitem(last=False)
        if previous_id is None:
            return None
        previous = self._by_message_id.get(previous_id)
        reason = _divergence(request, previous) if previous else {"type": "previous_message_not_found"}
        return reason and {"cache_miss_reason": reason}


def _divergence(request: _Request, previous: _Request) -> dict[str, Any] | None:
    pairs = zip(request.positions, previous.positions, strict=False)
    kept = [ours.tokens for ours, theirs in pairs if ours.prefix == theirs.prefix]
    if len(kept) == len(previous.positions):
        return None
    missed = {"cache_missed_input_tokens": previous.positions[-1].tokens - max(kept, default=0)}
    if request.model_and_speed != previous.model_and_speed:
        return {"type": "model_changed", **missed}
    for level in ("tools", "system"):
        if request.contents(level) != previous.contents(level):
            return {"type": f"{level}_changed", **missed}
    earlier_messages = previous.contents("messages")
    if request.contents("messages")[: len(earlier_messages)] != earlier_messages:
        return {"type": "messages_changed", **missed}
    # The API has no word for a change of a setting such as `tool_choice`.
    return {"type": "unavailable"}
