"""From a plan to its attempt: the body to send, and the splice that joins the response to the caller's message."""

from tailrace.protocol.message.blocks import CompactionBlock
from tailrace.protocol.message.events import Event, MessageChanges, MessageDelta, MessageStop
from tailrace.protocol.message.usage import Usage
from tailrace.protocol.request.body import RequestBody
from tailrace.recovery.continuation import bodies
from tailrace.recovery.continuation.ending import TextEnding, is_in_code
from tailrace.recovery.continuation.fence import FenceCheck
from tailrace.recovery.continuation.join import ExactJoin, OverlapJoin
from tailrace.recovery.continuation.repeat import RepeatCheck
from tailrace.recovery.continuation.splice import Splice, StartOver, TextJoin, spliced_usage
from tailrace.recovery.delivered import Delivered, DeliveredBlock
from tailrace.recovery.planner import Plan, text_at_end
from tailrace.recovery.policy import CONTINUE_PROMPT, Mode, Policy
from tailrace.recovery.request import RecoverableRequest
from tailrace.recovery.table import RecoveryMethod


class AttemptBuilder:
    def __init__(self, request: RecoverableRequest, policy: Policy, delivered: Delivered) -> None:
        self._request, self._policy, self._delivered = request, policy, delivered
        self._repeat_checks: list[RepeatCheck] = []

    def build(
        self, plan: Plan, *, call_had_begun: bool, after_user_turn: bool
    ) -> tuple[RequestBody, Splice | StartOver | None]:
        request, delivered = self._request, self._delivered
        if plan.starts_over or delivered.start is None:
            return request.body, StartOver() if plan.starts_over else None
        blocks, spent = plan.blocks, delivered.tokens_in(plan.kept)
        text, why_more_is_due = text_at_end(blocks), _why_more_is_due(plan, call_had_begun)
        join: TextJoin | None
        match plan.choice:
            case RecoveryMethod.PREFILL:
                body = bodies.for_prefill(request, blocks, spent)
                join = TextJoin(ExactJoin(text))
            case RecoveryMethod.USER_TURN:
                ending = TextEnding(text)
                why_more_is_due = why_more_is_due or self._why_a_repeat_is_no_ending(ending, plan.kept[-1])
                prompt, join = self._user_turn(ending, plan.kept[-1])
                body = bodies.for_user_turn(request, blocks, prompt, spent)
            case RecoveryMethod.PAUSED_TURN:
                body, join = bodies.for_paused_turn(request, blocks, spent), None
            case _:
                body, join = bodies.for_retry(request, spent), TextJoin(ExactJoin(text)) if blocks else None
        # A user turn breaks the chain from each thinking block to the one before it.
        keeps_thinking = join is None and not after_user_turn
        return body, Splice(
            delivered.start, plan, self._earlier_tokens(plan), join, why_more_is_due, keeps_thinking=keeps_thinking
        )

    def finishing_events(self, plan: Plan) -> list[Event]:
        assert self._delivered.start is not None
        reason = "compaction" if type(plan.kept[-1].start) is CompactionBlock else "tool_use"
        usage = spliced_usage(self._delivered.start, plan, Usage(), max(self._earlier_tokens(plan), 1))
        return [
            *plan.opening,
            MessageDelta(MessageChanges(reason, extra={"stop_sequence": None}), usage),
            MessageStop(),
        ]

    def _earlier_tokens(self, plan: Plan) -> int:
        return self._delivered.tokens_in(self._delivered.blocks[: plan.next_index])

    def _why_a_repeat_is_no_ending(self, ending: TextEnding, last: DeliveredBlock) -> str:
        second_try_agrees = any(check.only_repeated for check in self._repeat_checks[-1:])
        if self._policy.mode is Mode.AUTO and last.is_open and not (ending.can_end_an_answer and second_try_agrees):
            return "it only repeated the end of a block that was still open"
        return ""

    def _user_turn(self, ending: TextEnding, last: DeliveredBlock) -> tuple[str, TextJoin]:
        request, policy = self._request, self._policy
        asking_to_repeat = bodies.prompt_to_repeat(request, ending.words, len(self._repeat_checks))
        if policy.mode is Mode.AUTO:
            self._repeat_checks.append(check := RepeatCheck(ending))
            checks = (check, FenceCheck()) if last.is_open and is_in_code(ending.text) else (check,)
            return asking_to_repeat, TextJoin(ExactJoin(ending.text), checks, last.is_open and ending.looks_unfinished)
        # Text that repeats itself can be joined only at words that we have named.
        names_words = ending.recurs and policy.continue_prompt == CONTINUE_PROMPT and not request.offers_web_fetch
        prompt = asking_to_repeat if names_words else policy.continue_prompt
        return prompt, TextJoin(OverlapJoin(ending, words_were_named=names_words))


def _why_more_is_due(plan: Plan, call_had_begun: bool) -> str:
    """The fault of a reply that adds nothing, or an empty string if the answer may have ended with the kept blocks."""
    if plan.choice is RecoveryMethod.RETRY:
        return ""
    if call_had_begun:
        return "it ended without the tool call that had begun"
    return "it added nothing, though the answer had gone on" if plan.kept[-1].was_followed else ""
