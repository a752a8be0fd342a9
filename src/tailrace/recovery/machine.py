"""One request's recovery. Bytes, faults and times go in; events to deliver and requests to send come out."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from tailrace.protocol.errors import ProtocolError, StreamError, UnreadableBody
from tailrace.protocol.message.blocks import TextBlock
from tailrace.protocol.message.events import (
    ContentBlockDelta,
    ContentBlockStart,
    ErrorEvent,
    Event,
    MessageStart,
    MessageStop,
    Ping,
    RawEvent,
    Rewind,
    UnknownEvent,
    encode_event,
)
from tailrace.protocol.repairs import Repair
from tailrace.protocol.request.body import RequestBody
from tailrace.protocol.stream.fast_path import DeltaFastPath
from tailrace.protocol.stream.reader import EventReader
from tailrace.protocol.wire.sse import DEFAULT_MAX_EVENT_SIZE
from tailrace.protocol.wire.strict_json import objects_in
from tailrace.recovery.continuation.builder import AttemptBuilder
from tailrace.recovery.continuation.splice import Splice, StartOver
from tailrace.recovery.delivered import Delivered
from tailrace.recovery.failover import Decision, Failover
from tailrace.recovery.fallbacks import Fallback, Fallbacks
from tailrace.recovery.fault import LOST_CONNECTION, CannotSplice, Ending, Fault, OutOfTokens, RetryScope
from tailrace.recovery.hold import Hold, Room
from tailrace.recovery.planner import Plan
from tailrace.recovery.policy import Mode, Policy, TimeLimit
from tailrace.recovery.request import RecoverableRequest
from tailrace.recovery.retries import GiveUpReason, Retries
from tailrace.recovery.shared.state import SharedState
from tailrace.recovery.table import RecoveryMethod, Step
from tailrace.recovery.thread_turn import ThreadTurn
from tailrace.recovery.tools_seen import ToolsSeen

SECONDS_TO_LINGER = 0.25
"""How long to read on after `message_stop`. Seeing the body's end lets the connection be used again."""


class AttemptPlan(msgspec.Struct, frozen=True):
    """Send `body` to `upstream` after `delay` seconds."""

    body: RequestBody
    upstream: str
    method: RecoveryMethod
    delay: float
    voids_thinking: bool = False
    rewinds_to: int | None = None


class Recovery:
    """A driver sends `attempt`, and passes the response to `feed` until `stopped` is true or the body ends. It then
    calls `finish`, or if anything raised, `fail`. After any call, `take` gives what the caller is to get.
    """

    def __init__(
        self,
        body: RequestBody,
        policy: Policy,
        shared: SharedState,
        now: float,
        *,
        upstreams: Sequence[str] = (),
        upstreams_without_thread: Callable[[], Sequence[str]] = tuple,
        fallbacks: Iterable[Fallback] | None = None,
        is_aliased: bool = False,
        betas: str = "",
        signed: bool = False,
        max_event_size: int = DEFAULT_MAX_EVENT_SIZE,
        jitter: Callable[[], float] = random.random,
    ) -> None:
        """`upstreams` can take the request, and `upstreams_without_thread` could if it had no `thread`.

        `fallbacks` is read only once the model is overloaded. `is_aliased` says that the caller named another model.
        """
        self._request = RecoverableRequest(body, betas, signed, shared.threads)
        self._policy, self._max_event_size, self._began_at = policy, max_event_size, now
        retries = Retries(policy, shared, now, self._request, jitter, upstreams)
        self._fallbacks = Fallbacks(self._request, retries, policy.mode, fallbacks)
        self._turn = ThreadTurn(
            self._request, shared.threads, self._fallbacks, upstreams, upstreams_without_thread, is_aliased=is_aliased
        )
        self._hold = Hold(policy, self._request.streams_eagerly, now)
        self._delivered = Delivered(policy)
        self._outbox: list[RawEvent] = []
        self._tools = ToolsSeen(self._request, policy)
        self.approximate = False
        """Whether the caller has been given anything that a user turn asked for."""
        self.finished_early = False
        """Whether we added the stop reason after a whole tool call or compaction. The attempt itself was still cut."""
        self._is_last_attempt = self._thinking_chain_is_broken = False
        self._builder = AttemptBuilder(self._request, policy, self._delivered)
        self._refusals = shared.refusals
        self._splice: Splice | StartOver | None = None
        self._opening: list[Event] = []
        self._stop: RawEvent | None = None
        self._begin(AttemptPlan(self._request.body, retries.upstream, RecoveryMethod.FIRST, 0))

    @property
    def stopped(self) -> bool:
        """Whether the attempt's `message_stop` has come. It is kept back until `finish`."""
        return self._stop is not None

    @property
    def is_whole(self) -> bool:
        """Whether `message_stop` has come, and nothing since has put the message in doubt."""
        return self.stopped and not self._reader.failed

    @property
    def repairs(self) -> set[Repair]:
        """The repairs made to the present attempt's stream."""
        return self._reader.repairs

    @property
    def held(self) -> list[RawEvent]:
        """The events that are being held back, which a fault would drop."""
        return self._hold.raw_events

    @property
    def place(self) -> str:
        """Where the present attempt's stream stands, in words."""
        return self._reader.sequence.describe_position()

    @property
    def give_up_reason(self) -> GiveUpReason | None:
        """Why `fail` raised. It is None if the mode is off, or has no way to go on from what the caller has."""
        return None if self._policy.mode is Mode.OFF else self._fallbacks.retries.give_up_reason

    @property
    def takeover_must_not_resend(self) -> bool:
        """True if a node that takes over must not send it again: recovery is off, or a server tool may have run."""
        return self._failover.takeover_must_not_resend

    @property
    def may_resend_on_dead_connection(self) -> bool:
        """Whether the attempt may go again, as the same attempt, after a reused connection died with no answer."""
        return not self._request.may_have_effects

    @property
    def must_delay_headers(self) -> bool:
        """Whether a thread may yet be refused. The SDKs replay one only after an HTTP error, so no ping may go out."""
        return self._request.previous_message_id is not None and self._reader.sequence.message_id is None

    @property
    def progress_limit(self) -> TimeLimit:
        """How long the answer may now go without progress."""
        policy = self._policy
        if policy.server_timeout > policy.progress_timeout and self._works_unseen:
            return TimeLimit(policy.server_timeout, "server_timeout")
        return TimeLimit(policy.progress_timeout, "progress_timeout")

    @property
    def _works_unseen(self) -> bool:
        """Only text shows progress. Thinking may be hidden, and a tool's input comes a parameter at a time."""
        if not self._request.body.stream:
            return True
        open_blocks = self._reader.sequence.open_blocks.values()
        return any(type(block) is not TextBlock for block in open_blocks) or self._tools.server_tool_is_at_work

    @property
    def has_output(self) -> bool:
        return bool(self._outbox)

    def take(self) -> list[RawEvent]:
        raw_events, self._outbox = self._outbox, []
        return raw_events

    def feed(self, chunk: bytes, now: float, observe: Callable[[Event], None]) -> bool:
        """Returns whether the answer made progress. `observe` sees the events unspliced. Raises a StreamError."""
        raw_events = iter(self._reader.feed_batched(chunk))
        try:
            return self._feed(raw_events, now, observe)
        except CannotSplice as error:
            self._failover.planner.is_out_of_tokens |= isinstance(error, OutOfTokens)
            # The reply is thrown away, but the rest of the chunk may show that a tool has run.
            with suppress(StreamError):
                for event, _ in raw_events:
                    observe(event)
                    self._tools.add(event)
            raise
        except ProtocolError as error:
            raise self._explained(error) from error.__cause__

    def _feed(self, raw_events: Iterator[RawEvent], now: float, observe: Callable[[Event], None]) -> bool:
        advanced = False
        for raw_event in raw_events:
            event = raw_event[0]
            observe(event)
            kind = type(event)
            if kind is ContentBlockDelta and not (self._splice or self._hold.raw_events):
                self._delivered.add(event, len(raw_event[1]))
                self._outbox.append(raw_event)
            elif kind is ErrorEvent:
                self._reader.close()
            elif kind is MessageStop:
                self._stop = raw_event
            else:
                self._add(raw_event, now)
            advanced = advanced or not (kind is Ping or kind is UnknownEvent)
        return advanced

    def fast_path_after(self, taken: RawEvent) -> DeltaFastPath | None:
        """A short cut past `feed` while deltas go straight to the caller. Give its total to `leave_fast_path`."""
        live = not (self._splice or self._hold.raw_events or self._outbox)
        return self._reader.fast_path_after(taken) if live else None

    def leave_fast_path(self, total: ContentBlockDelta) -> None:
        self._delivered.add(total)

    def fast_path_in_hold(self) -> tuple[DeltaFastPath, Room] | None:
        """While deltas would only be held, a driver may gather those that this takes and has room for, and `feed` them
        together before it does anything else.
        """
        if self._splice or not self._hold.raw_events:
            return None
        last, raw = self._hold.raw_events[-1]
        if type(last) is not ContentBlockDelta or not (room := self._hold.room_for_deltas(last.index)):
            return None
        return (fast_path, room) if (fast_path := self._reader.fast_path_after((last, raw))) else None

    def note_headers_sent(self) -> None:
        # `message_start` names the model, so it waits for content while another model may yet answer.
        if not self._fallbacks.are_allowed:
            self._deliver(self._hold.note_headers_sent())

    def leave_to_gateway(self) -> None:
        """A gateway has answered, and its mode decides which blocks are held. No further attempt is made."""
        self._is_last_attempt, self._hold.holds_whole_blocks = True, False

    def hold_nothing(self) -> None:
        """Deliver each event as it comes. It is for a reader of a gateway's stored events, which are final."""
        self._hold.is_off = True

    def tick(self, now: float) -> float:
        """Ends a hold whose time is up. Returns when to tick next."""
        self._deliver(self._hold.tick(now))
        return self._hold.wake_at(now)

    def finish(self, document: dict[str, Any] | None = None) -> None:
        """The attempt's body has ended. Raises a StreamError if its message is not whole.

        `document` is the answer to a call that is not streamed.
        """
        if self._request.body.stream:
            try:
                self._end_message(self._reader.close())
            except ProtocolError as error:
                raise self._explained(error) from error.__cause__
            self._turn.remember(self._reader.sequence.message_id, self._tools.server_blocks, self.attempt.upstream)
        elif document:
            self._turn.remember(document.get("id"), objects_in(document.get("content")), self.attempt.upstream)
        self._fallbacks.retries.succeeded()
        self._refusals.note_success(self._request.body.model, self.attempt.method)

    def fail(self, fault: Fault, now: float) -> AttemptPlan | None:
        """Returns the next attempt, or None if the message is whole all the same. Raises the Fault to report."""
        if self._lost_nothing(fault):
            self._end_message([] if self.stopped else self._reader.add_stop())
            self._turn.remember(self._reader.sequence.message_id, self._tools.server_blocks, self.attempt.upstream)
            return None
        if self._policy.mode is Mode.AUTO and any(type(event) is ContentBlockStart for event, _ in self.held):
            self._delivered.note_later_block()
        self._hold.discard()
        if self._is_last_attempt:
            raise fault
        method, body = self.attempt.method, self.attempt.body
        return self._carry_out(self._failover.after_fault(fault, method, body, self._reader.sequence, now))

    def skip(self, refusal: Fault, now: float) -> AttemptPlan:
        """The driver may not send `attempt`. Returns the next if it was a fallback, or raises the Fault to report."""
        return self._begin_planned(*self._failover.after_skip(refusal, now))

    def restore(self, events: bytes, observe: Callable[[Event], None]) -> None:
        """Learn what the caller got from a node that has stopped. Call `take_over` next."""
        for event, raw in self._reader.feed(events):
            observe(event)
            self._tools.add(event)
            self._delivered.add(event, len(raw))
            self._hold.everything = False
        # The events do not show whether any text came from a user turn.
        self._thinking_chain_is_broken = any(type(block.start) is TextBlock for block in self._delivered.blocks)
        # Nor do they show a call that was being held, which is far likelier than a stop just before the answer's end.
        if self._policy.mode is Mode.AUTO and self._request.body.has("tools") and not self._reader.sequence.open_blocks:
            self._delivered.note_later_block()

    def can_be_taken_over(self) -> bool:
        """Whether another node could finish the answer from what the caller has."""
        return self._failover.plan_for_successor(self._began_at) is not None

    def take_over(self, fault: Fault, upstream: str | None) -> AttemptPlan | None:
        """Like `fail`, but `upstream` is not to blame, and the next attempt does not count against the retry budget."""
        if self._lost_nothing(fault):
            self._end_message(self._reader.add_stop())
            return None
        self._delivered.upstream = upstream
        return self._carry_out(self._failover.after_takeover(fault, self._began_at))

    @cached_property
    def _failover(self) -> Failover:
        return Failover(
            self._request, self._policy, self._refusals, self._fallbacks, self._turn, self._delivered, self._tools
        )

    def _carry_out(self, decision: Decision) -> AttemptPlan | None:
        if decision.plan.choice is not Step.FINISH:
            return self._begin_planned(*decision)
        self._finish_early(decision.plan)
        return None

    def _finish_early(self, plan: Plan) -> None:
        self.finished_early = True
        self.repairs.add(Repair.MISSING_STOP_REASON)
        self._outbox += [(event, encode_event(event)) for event in self._builder.finishing_events(plan)]

    def _begin_planned(self, plan: Plan, delay: float) -> AttemptPlan:
        method = plan.choice
        assert isinstance(method, RecoveryMethod)
        self._tools.start_attempt(continues_text=method in (RecoveryMethod.PREFILL, RecoveryMethod.USER_TURN))
        after_user_turn = self.approximate or self._thinking_chain_is_broken
        body, self._splice = self._builder.build(
            plan, call_had_begun=self._tools.call_is_unanswered, after_user_turn=after_user_turn
        )
        self._opening, voids = plan.opening, bool(plan.opening) and plan.rewinds_to is None
        self._begin(AttemptPlan(body, self._fallbacks.retries.upstream, method, delay, voids, plan.rewinds_to))
        return self.attempt

    def _explained(self, error: ProtocolError) -> ProtocolError:
        return UnreadableBody(*error.args) if self._reader.is_in_another_format else error

    def _begin(self, attempt: AttemptPlan) -> None:
        self.attempt, self._reader, self._stop = attempt, EventReader(self._max_event_size), None

    def _add(self, raw_event: RawEvent, now: float) -> None:
        if type(raw_event[0]) is Rewind and not self._policy.rewind:
            raise ProtocolError("a rewind event came, though the request did not ask for rewinds")
        self._tools.add(raw_event[0])
        for spliced in self._splice.add(raw_event) if self._splice else (raw_event,):
            self._deliver(self._hold.add(spliced, now))

    def _deliver(self, raw_events: list[RawEvent]) -> None:
        for event, raw in raw_events:
            self._delivered.add(event, len(raw))
            if type(event) in (ContentBlockStart, MessageStart, Rewind):
                self._delivered.upstream = self.attempt.upstream
            if type(event) is Rewind and event.message:
                self.approximate = self._thinking_chain_is_broken = False
            elif self.attempt.method is RecoveryMethod.USER_TURN and type(event) is not Ping:
                self.approximate |= event not in self._opening
        self._outbox += raw_events

    def _end_message(self, added: list[RawEvent]) -> None:
        self._deliver(self._hold.release())
        self._outbox += [(self._stop[0], self._stop[1] + self._reader.filler)] if self._stop else added

    def _lost_nothing(self, fault: Fault) -> bool:
        """Whether the fault came after the stop reason, and does not put the message in doubt."""
        passing = fault.retry_scope is RetryScope.ANYWHERE and self._policy.mode is not Mode.OFF
        harmless = fault.ending in LOST_CONNECTION or (fault.ending is Ending.ERROR_EVENT and passing)
        return harmless and (self.stopped or self._reader.sequence.whole)
