"""Chooses the reply to each request: a queued one, the rest of one that was cut, or the default."""

from collections import OrderedDict, deque
from dataclasses import replace
from typing import NamedTuple

from tailrace.protocol.message.api_error import APIError
from tailrace.simulator.answers.continuation import continues_after_user_turn
from tailrace.simulator.cuts import MAX_REMEMBERED, conversation_of
from tailrace.simulator.received import Received
from tailrace.simulator.reply import Reply
from tailrace.simulator.requests.platforms import parse_request
from tailrace.simulator.requests.prompt import Prompt
from tailrace.simulator.requests.threads import without_history


class Choice(NamedTuple):
    reply: Reply
    to_finish: Reply | None = None
    """The queued answer that is still owed if this response breaks."""
    conversation: str | None = None
    """It is set if the request recovers from an earlier cut."""


class ReplyQueue:
    def __init__(self, default: Reply) -> None:
        self.queued: deque[Reply] = deque()
        self._default = default
        # By conversation, with the oldest first.
        self._unfinished: OrderedDict[str, Reply] = OrderedDict()

    def choose(self, received: Received) -> Choice:
        conversation = self._recovered_by(received) if self._unfinished else None
        owed = self._unfinished.pop(conversation) if conversation else None
        # After any fault but `cut`, the next in the queue may be the test's own continuation.
        if owed and (not self.queued or _has_cut(owed)):
            return Choice(replace(owed, fault=""), owed, conversation)
        if not self.queued:
            return Choice(self._default)
        reply = self.queued.popleft()
        can_be_finished = (reply.has_answer or _has_cut(reply)) and not reply.is_verbatim
        return Choice(reply, reply if can_be_finished else owed, conversation)

    def note_broken(self, choice: Choice, received: Received) -> None:
        if choice.to_finish and (prompt := _prompt_in(received)):
            self._unfinished[choice.conversation or conversation_of(prompt)] = choice.to_finish
            if len(self._unfinished) > MAX_REMEMBERED:
                self._unfinished.popitem(last=False)

    def _recovered_by(self, received: Received) -> str | None:
        """Return the conversation whose cut answer the request retries or continues."""
        if not (prompt := _prompt_in(received)):
            return None
        if (conversation := conversation_of(prompt)) in self._unfinished:
            return conversation
        if (last := prompt.last_turns) and (owed := self._unfinished.get(earlier := conversation_of(last.before))):
            return earlier if continues_after_user_turn(owed, prompt) else None
        return None


def _has_cut(reply: Reply) -> bool:
    return any(fault.kind == "cut" for fault in reply.faults)


def _prompt_in(received: Received) -> Prompt | None:
    """Return None unless the request is a valid one for a message."""
    try:
        prompt = parse_request(received, without_history).prompt
    except APIError:
        return None
    return prompt if prompt and prompt.max_tokens is not None else None
