"""What follows a fault: which plan, on which upstream and model and after what delay, or else which error."""

from typing import NamedTuple

from tailrace.protocol.request import threads
from tailrace.protocol.request.body import RequestBody
from tailrace.protocol.stream.sequence import Sequence
from tailrace.recovery.delivered import Delivered
from tailrace.recovery.fallbacks import Fallbacks
from tailrace.recovery.fault import DO_NOT_RETRY, LOST_CONNECTION, OUR_OWN_ENDINGS, Ending, Fault, RetryScope
from tailrace.recovery.planner import Plan, Planner
from tailrace.recovery.policy import Mode, Policy
from tailrace.recovery.request import RecoverableRequest
from tailrace.recovery.retries import GiveUpReason, Retries, is_about_the_request
from tailrace.recovery.shared.refusals import MethodRefusals
from tailrace.recovery.table import CONTINUATIONS, RecoveryMethod, Step
from tailrace.recovery.thread_turn import ThreadTurn
from tailrace.recovery.tools_seen import ToolsSeen

_FROM_THE_START = Plan(RecoveryMethod.RETRY, [], 0)


class Decision(NamedTuple):
    """Carry out `plan` after `delay` seconds. The request's body and its retries' upstream have been set for it."""

    plan: Plan
    delay: float = 0


class Failover:
    """Each method that returns a Decision raises the Fault to report if there is no way to go on."""

    def __init__(
        self,
        request: RecoverableRequest,
        policy: Policy,
        refusals: MethodRefusals,
        fallbacks: Fallbacks,
        turn: ThreadTurn,
        delivered: Delivered,
        tools: ToolsSeen,
    ) -> None:
        self._request, self._policy, self._refusals = request, policy, refusals
        self._fallbacks, self._turn, self._delivered, self._tools = fallbacks, turn, delivered, tools
        self.planner = Planner(request, policy, delivered)

    @property
    def takeover_must_not_resend(self) -> bool:
        return self._policy.mode is Mode.OFF or not self._tools.may_run_again(self._tools.class_that_could_run())

    def after_fault(
        self, fault: Fault, method: RecoveryMethod, body: RequestBody, sequence: Sequence, now: float
    ) -> Decision:
        """`method`, `body` and `sequence` are those of the attempt that failed."""
        tool_class = self._tools.class_that_may_have_run(fault, saw_stop_reason=bool(sequence.stop_reason))
        is_safe = self._tools.may_run_again(tool_class) and not self._turn_may_go_on_unseen(fault, sequence)
        if self._can_leave_fallback and is_safe and fault.ending not in OUR_OWN_ENDINGS:
            # Even a refusal is passed over, since the caller never asked for this model.
            self._retries.failed(fault, now)
            return self._leave_fallback(now)
        self._note_failure(fault, method, body, now)
        if not is_safe:
            self._retries.give_up_reason = GiveUpReason.TOOL_MAY_HAVE_RUN
        plan = self._plan(now, may_stay=not self._had_better_start_over(fault)) if is_safe else None
        if plan is None or (plan.choice is Step.FINISH and _casts_doubt_on_blocks(fault)):
            if tool_class or not is_safe:
                self._retries.forbid_resend()
            raise self._retries.fault_to_report()
        if plan.choice is Step.FINISH:
            return Decision(plan)
        if self._retries.has_tried_every_upstream(now) and (decision := self._fall_back(now)):
            return decision
        return self._retry(plan, now)

    def after_skip(self, refusal: Fault, now: float) -> Decision:
        if not self._can_leave_fallback:
            raise refusal
        return self._leave_fallback(now)

    def after_takeover(self, fault: Fault, now: float) -> Decision:
        self._retries.note_takeover(fault)
        if (plan := self.plan_for_successor(now)) is None:
            raise fault
        if plan.choice is Step.FINISH:
            return Decision(plan)
        if plan.kept and self._delivered.upstream:
            self._retries.upstream = self._delivered.upstream
        # A short random delay spreads out the streams of a node that died, which all come here at once.
        return Decision(plan, self._retries.short_delay())

    def plan_for_successor(self, now: float) -> Plan | None:
        if self.takeover_must_not_resend or not self._tools.may_run_again(self._tools.class_seen()):
            return None
        return self._plan(now)

    @property
    def _retries(self) -> Retries:
        return self._fallbacks.retries

    def _plan(self, now: float, *, may_stay: bool = True) -> Plan | None:
        may_stay = may_stay and self._retries.may_use(self._delivered.upstream)
        model = self._request.body.model
        return self.planner.plan(lambda method: may_stay and not self._refusals.is_resting(model, method, now))

    def _retry(self, plan: Plan, now: float) -> Decision:
        if (delay := self._retries.next_delay(now, self._delivered.upstream if plan.kept else None)) is not None:
            return Decision(plan, delay)
        if decision := self._fall_back(now):
            return decision
        reported = self._retries.fault_to_report()
        if code := self._turn.code_for_replay(now):
            reported.error, reported.headers = reported.error.with_code(code), reported.headers | DO_NOT_RETRY
        raise reported

    @property
    def _can_leave_fallback(self) -> bool:
        return self._fallbacks.one_is_in_use and self._delivered.start is None

    def _leave_fallback(self, now: float) -> Decision:
        return self._fall_back(now) or self._retry(_FROM_THE_START, now)

    def _fall_back(self, now: float) -> Decision | None:
        """The next try of another model. After the last, the request's own model has its retries again."""
        if self._delivered.start is None and self._fallbacks.move_to_next(now):
            return Decision(_FROM_THE_START)
        return None

    def _note_failure(self, fault: Fault, method: RecoveryMethod, body: RequestBody, now: float) -> None:
        """Raises the Fault to report if this one is final, whatever the caller has."""
        policy = self._policy
        if fault.ending is Ending.UNJOINABLE:
            self.planner.failed_joins[method] += 1
            if method in CONTINUATIONS and (policy.rewind or policy.mode is Mode.AUTO):
                self._retries.failed_to_join(fault)
                self._retries.note_failed_continuation()
                return
        if self._retries.failed(fault, now) is not RetryScope.NOWHERE:
            return
        if method in CONTINUATIONS and fault.refuses_continuation:
            self.planner.refused.add(method)
            self._retries.note_failed_continuation()
            # A prompt that has grown too long says nothing of the method.
            if fault.error.status != 413 and "prompt is too long" not in fault.error.message:
                self._refusals.note_refusal(self._request.body.model, method, now)
            return
        if fault.ending is Ending.ERROR_EVENT:
            # Before the headers it becomes a status, and a type that has none becomes 500, which SDKs retry.
            self._retries.forbid_resend()
        self._retries.give_up_reason = GiveUpReason.NOT_TRANSIENT
        if self._turn.is_mismatch_of_our_making(fault):
            # The SDKs replay a lost thread, but give up on a mismatch, which is none of the caller's doing.
            fault.error = fault.error.with_code(threads.NOT_FOUND)
        is_the_callers = body is self._request.body
        raise fault if is_the_callers and is_about_the_request(fault) else self._retries.fault_to_report()

    def _had_better_start_over(self, fault: Fault) -> bool:
        """A reader that can rewind need not wait for a busy upstream, or stake its last attempt on a doubtful join."""
        retries, planner = self._retries, self.planner
        can_leave = fault.never_started and retries.has_several_upstreams
        is_last_chance = retries.attempts_left == 1 and bool(planner.failed_joins or planner.refused)
        return self._policy.rewind and (can_leave or is_last_chance)

    def _turn_may_go_on_unseen(self, fault: Fault, sequence: Sequence) -> bool:
        """A retry would find the thread used up, and the SDK's replay would run the turn's tools a second time."""
        is_lost = sequence.message_id is not None and fault.ending in LOST_CONNECTION
        return is_lost and self._request.previous_message_id is not None and self._request.may_have_effects


def _casts_doubt_on_blocks(fault: Fault) -> bool:
    """Whether the attempt did more than break off: it ended in a final error, or took a turn such as a fallback."""
    return fault.ending is Ending.UNJOINABLE or fault.retry_scope is RetryScope.NOWHERE
