"""One call and all its attempts, with no I/O. The sync and the async driver both run it."""

import logging
import ssl
from concurrent.futures import Future
from enum import Enum, auto
from typing import Any, TypeVar

import httpx2

from tailrace.client.calls.attempt import ClientAttempt
from tailrace.client.calls.call import ClientCall
from tailrace.client.calls.output import CallOutput
from tailrace.client.calls.resumption import ResumableSource
from tailrace.client.calls.sources import BedrockSource, DocumentSource, EventSink, Source, SSESource
from tailrace.client.calls.timeouts import StallClock, as_read_timeout, expect_pings
from tailrace.client.options import Options
from tailrace.client.upstream_transports import UPSTREAM
from tailrace.protocol.errors import IncompleteStream, ProtocolError, StreamError
from tailrace.protocol.gateway_headers import IDEMPOTENCY_KEY, LAST_EVENT_ID, REPLAY, RESUMABLE
from tailrace.protocol.message.document import check_finished
from tailrace.protocol.message.events import RawEvent
from tailrace.protocol.wire.structs import Wire
from tailrace.recovery.fault import WORTH_RETRYING, Ending, Fault
from tailrace.recovery.policy import Mode, TimeLimit
from tailrace.text import one_line

CLOSED_EARLY = "the stream was closed before its message had ended"

_DISCONNECTS = (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError, ConnectionError, ssl.SSLError)

_log = logging.getLogger("tailrace.client")
_W = TypeVar("_W", bound=Wire)


class State(Enum):
    """An exchange goes through the first three or four states for each request, and ends in one of the last three."""

    WAITING = auto()
    SENT = auto()
    READING_DOCUMENT = auto()
    STREAMING = auto()
    COMPLETE = auto()
    FAILED = auto()
    ABANDONED = auto()


class Exchange:
    """A driver repeats these steps until the exchange is `over`:

    1. Wait for `delay` seconds, and then for the credential that `prepare` may return.
    2. Send the request that `begin` returns.
    3. Feed the body to the source that `opened` returns, until the body ends or the message has `stopped`.
    4. Call `end_attempt`, also if one of the PROBLEMS was raised on the way.
    """

    def __init__(self, call: ClientCall, options: Options) -> None:
        self.call, self.options = call, options
        self.state, self.over, self.delay = State.WAITING, False, 0.0
        self.attempts: list[ClientAttempt] = []
        self.failure: ClientAttempt | None = None
        """The attempt whose fault is to be reported."""
        self.resumable: ResumableSource | None = None
        """Set once a gateway has offered to resume. Every later request then only reconnects to that stream."""
        self.distrusts_pool = False
        """Set once a reused connection has died with no answer. Every later request then needs a fresh one."""
        self.position = 0
        """The id of the last event that the reader had before this call."""
        self.reports_ids = False
        """Set if the reader is to get a resumable stream's events as they come, each with its id."""
        self._clock, self.key_is_ours = options.clock, call.prepare_to_resume(options)
        self._recovery = call.new_recovery(options)
        self.output, self.stall_clock = CallOutput(self._recovery), StallClock()
        self._source: Source | None = None
        self._document: dict[str, Any] = {}
        self._interruption = ""

    def start_after(self, position: int) -> None:
        """Have the gateway refuse a position that the stream lacks. It still sends every event, for the message."""
        self.position = position
        self.call.request.headers.update({LAST_EVENT_ID: str(position), REPLAY: "true"})

    def prepare(self) -> Future[Any] | None:
        """Set up the next request. Returns its credential, if that has yet to be waited for."""
        self._next = self.call.new_attempt(self._recovery.attempt)
        return self._next.credential if self._next.credential and not self._next.credential.done() else None

    def begin(self) -> httpx2.Request:
        self._enter(State.SENT)
        if self.resumable:
            request = self.resumable.request()
        else:
            self.output.start(now := self._clock())
            self.stall_clock.reset(now)
            self.attempts.append(self._next)
            request = self._next.request()
        self._timeouts = dict(self.call.request.extensions.get("timeout", {}))
        if self._timeouts_follow_progress:
            self._timeouts["read"] = as_read_timeout(self.progress_limit().seconds)
        request.extensions = {**self.call.request.extensions, "timeout": self._timeouts}
        if self._next.upstream_name:
            request.extensions[UPSTREAM] = self._next.upstream_name
        if self.resumable:
            expect_pings(request, self.options)
        return request

    def opened(self, response: httpx2.Response) -> Source:
        (attempt := self._next).note_response(response)
        if self.resumable:
            self._enter(State.STREAMING)
            return self.resumable.reconnected(attempt)
        # A gateway has made every attempt that is worth making, unless the seat's own limit kept it from any.
        is_seats_limit = response.status_code == 429 and WORTH_RETRYING.items() <= attempt.headers.items()
        if attempt.is_from_gateway and not is_seats_limit:
            self._recovery.leave_to_gateway()
        if self.call.mode is Mode.OFF:
            self._recovery.note_headers_sent()
        if self.call.body.stream and not attempt.refused:
            self._enter(State.STREAMING)
            self._source = self._open_stream(attempt, response)
        else:
            self._enter(State.READING_DOCUMENT)
            self._source = DocumentSource(attempt)
        return self._source

    def end_attempt(self, problem: Exception | None, *, reused: bool) -> list[RawEvent]:
        """Return what the caller is to get now. `reused` says whether the connection came from the pool."""
        if self.over or (reused and self._repeats_on_fresh_connection(problem)):
            return []
        if self._source:
            self._source.close()
        attempt = self.attempts[-1]
        problem = attempt.classify(problem)
        if self.resumable:
            delay, problem = self.resumable.disconnected(problem)
            if delay is not None:
                _log.info("Lost the connection to %s. Resuming in %.1f s.", self.resumable.stream_id, delay)
                self._wait(delay)
                return []
        position = self._recovery.place if self.resumable or self.state is State.STREAMING else ""
        problem = problem or (None if attempt.refused else self._finish(attempt))
        raw_events = self.output.take(self._clock())
        if problem or attempt.refused:
            self._recover(attempt.fail(problem, position))
        else:
            self._enter(State.COMPLETE)
        if self.state is State.COMPLETE and not self._recovery.finished_early:
            attempt.meter.stop(Ending.COMPLETE)
        self._report(attempt)
        return raw_events + self.output.take(self._clock())

    def abandon(self, interruption: BaseException | None = None) -> None:
        if self.over:
            return
        self._interruption = type(interruption).__name__ if interruption else ""
        self._enter(State.ABANDONED)
        if self._source:
            self._source.close()
        if self.attempts and self.attempts[-1].meter.ending is None:
            self.attempts[-1].meter.stop(Ending.ABANDONED)
            self._report(self.attempts[-1])

    @property
    def stopped(self) -> bool:
        return self._recovery.stopped

    @property
    def approximate(self) -> bool:
        return self._recovery.approximate

    @property
    def limits_each_read(self) -> bool:
        """Whether the driver has to end each read of this body at `progress_limit`."""
        return self.state is State.STREAMING and self._timeouts_follow_progress

    def progress_limit(self) -> TimeLimit:
        return self._recovery.progress_limit

    def metered_attempts(self) -> list[ClientAttempt]:
        """Return the attempts, with their meters brought up to date."""
        if self._source:
            self._source.flush()
        return list(self.attempts)

    def answer(self, kind: type[_W]) -> _W:
        """Return the answer to a call that was not streamed, or raise its error. The exchange must be over."""
        if error := self.error():
            raise error
        try:
            return kind.from_dict(self._document)
        except ValueError as cause:
            raise ProtocolError(f"the answer is malformed: {cause}") from cause

    def error(self) -> StreamError | None:
        """Return the exception that a client raises, if the exchange has failed."""
        if self.failure is None:
            return None
        error, last = self.failure.error(), self.attempts[-1]
        if error.upstream:
            error.add_note(f'That was the upstream "{error.upstream}".')
        if last is not self.failure:
            error.last_error = last.error()
            where, how = f' on "{last.upstream_name}"' if last.upstream_name else "", one_line(str(error.last_error))
            error.add_note(f"Attempt {len(self.attempts)}, the last{where}, ended with: {how}")
        return error

    def closed_early(self) -> IncompleteStream:
        """Return the exception for an exchange that was abandoned."""
        cause = f", because {self._interruption} ended a read" if self._interruption else ""
        return IncompleteStream(CLOSED_EARLY + cause)

    @property
    def _timeouts_follow_progress(self) -> bool:
        """Where no pings come, how long a silence may last depends on where the answer stands."""
        call = self.call
        return call.has_default_timeout and not (call.body.stream and call.sends_pings(self._recovery.attempt.upstream))

    def _enter(self, state: State) -> None:
        # A response may still arrive after the exchange was abandoned.
        if not self.over:
            self.state, self.over = state, state in (State.COMPLETE, State.FAILED, State.ABANDONED)

    def _wait(self, delay: float) -> None:
        self.delay = delay
        self._enter(State.WAITING)

    def _open_stream(self, attempt: ClientAttempt, response: httpx2.Response) -> Source:
        self.stall_clock.count(self._clock())
        sink = EventSink(self._recovery, attempt.meter, self.output, self.stall_clock, self._clock)
        # httpx2 takes the read timeout for the whole body when that begins, so it can be changed until then.
        if self._timeouts_follow_progress:
            self._timeouts["read"] = as_read_timeout(self.options.longest_silence)
        if attempt.is_from_gateway and attempt.gateway_id and attempt.headers.get(RESUMABLE) == "true":
            expect_pings(response.request, self.options)
            self.resumable = ResumableSource(sink, response.request, attempt.gateway_id, self.options)
            if self.reports_ids:
                self.output.has_ids = True
                self._recovery.hold_nothing()
            return self.resumable
        if self.key_is_ours and not attempt.is_from_gateway:
            # Another kind of server might answer the same idempotency key with the same cut stream.
            self.call.request.headers.pop(IDEMPOTENCY_KEY, None)
        return BedrockSource(sink, attempt.translator) if attempt.translator else SSESource(sink)

    def _repeats_on_fresh_connection(self, problem: Exception | None) -> bool:
        """A pooled connection may have been dead before it was used. Once in a call, that counts as no attempt."""
        if self.state is not State.SENT or self.distrusts_pool or not isinstance(problem, _DISCONNECTS):
            return False
        self.distrusts_pool = True
        if not self.resumable:
            if self.call.generates and not self._recovery.may_resend_on_dead_connection:
                return False
            self.attempts.pop()
        _log.info("A reused connection died with no answer. Sending again on a fresh one.")
        self._wait(0)
        return True

    def _finish(self, attempt: ClientAttempt) -> StreamError | None:
        """Return what is wrong with a body that has ended, if anything is."""
        try:
            if self.state is State.READING_DOCUMENT:
                self._document = attempt.translated(self.call.read_body(bytes(attempt.document)))
                if self.call.generates:
                    attempt.meter.add_document(self._document, len(attempt.document))
                    check_finished(self._document)
            self._recovery.finish(self._document)
        except StreamError as error:
            return error
        return None

    def _recover(self, fault: Fault) -> None:
        self.output.keep_withheld()
        try:
            plan = self._recovery.fail(fault, self._clock())
        except Fault as reported:
            self.failure = next(attempt for attempt in self.attempts if attempt.fault is reported)
            self._enter(State.FAILED)
            return
        if plan:
            _log.info("%s Next: %s in %.1f s.", one_line(fault.error.message), plan.method, plan.delay)
            self._wait(plan.delay)
        else:
            self._enter(State.COMPLETE)

    def _report(self, attempt: ClientAttempt) -> None:
        if self.options.on_attempt and self.call.generates:
            try:
                self.options.on_attempt(attempt.meter.reading())
            except Exception:
                # The answer has been paid for, and an SDK would ask for it again if this were raised.
                _log.exception("on_attempt raised")
