"""The fault `cut` and the marker `[cut]`, which cut an answer once and then let the next attempt through."""

from collections import OrderedDict
from collections.abc import Sequence

from tailrace.simulator.faults import InjectedFault
from tailrace.simulator.requests.prompt import Prompt
from tailrace.simulator.requests.signatures import context_of

MAX_REMEMBERED = 1000
# For each place that a cut can name, the deltas to cut among. The first kind that the response has is taken.
_DELTAS_IN = {
    "text": (b'"text_delta"',),
    "thinking": (b'"thinking_delta"', b'"signature_delta"', b'"text_delta"'),
    "tool": (b'"input_json_delta"', b'"text_delta"'),
}


class Cuts:
    def __init__(self) -> None:
        # The next request in each of these conversations is not cut. The oldest comes first.
        self._already_cut: OrderedDict[tuple[str, str], bool] = OrderedDict()

    def place_to_cut(self, prompt: Prompt, faults: list[InjectedFault], *, continues: bool) -> str | None:
        place: str | None = next((fault.value for fault in faults if fault.kind == "cut"), None)
        if not (place or self._already_cut):
            return None
        if last := prompt.last_turns:
            self._already_cut.pop((prompt.model, conversation_of(last.before)), None)
        conversation = prompt.model, conversation_of(prompt)
        if self._already_cut.pop(conversation, False) or continues or not place:
            return None
        self._already_cut[conversation] = True
        if len(self._already_cut) > MAX_REMEMBERED:
            self._already_cut.popitem(last=False)
        return place


def reset_in_middle(events: list[bytes], place: str) -> InjectedFault:
    """Return a reset in the middle of the place, or else of the text, or else of the whole response."""
    kinds = ([index for index, event in enumerate(events) if kind in event] for kind in _DELTAS_IN[place])
    positions: Sequence[int] = next((found for found in kinds if found), range(len(events)))
    if place == "tool":
        positions = _last_run(positions)
    middle = positions[len(positions) // 2] if positions else 0
    return InjectedFault("reset", None, middle + 0.5 if len(positions) == 1 else middle)


def _last_run(positions: Sequence[int]) -> Sequence[int]:
    """Return the last consecutive positions, which are those of one block."""
    gaps = (at for at in range(1, len(positions)) if positions[at] != positions[at - 1] + 1)
    return positions[max(gaps, default=0) :]


def conversation_of(prompt: Prompt) -> str:
    # This leaves out the prefill and max_tokens, because a continuation changes them.
    return context_of(prompt.split_last("assistant")[0]).fingerprint
