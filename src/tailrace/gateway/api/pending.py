"""A request for a message, from its arrival until a relay takes it: its admission, or the record of its refusal."""

from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Self

from aiohttp import web

from tailrace.gateway.accounts.limits.account import Account
from tailrace.gateway.accounts.limits.refusals import Refusal
from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.accounts.token_request_rules import check_start
from tailrace.gateway.accounts.token_streams import TokenStart
from tailrace.gateway.api.message_request import MessageRequest, attribution_for, call_for, check_thread, fallbacks_for
from tailrace.gateway.cache.tracker import Scope
from tailrace.gateway.capacity.parsing_process import size_to_parse
from tailrace.gateway.http.request_ids import RECORD_ID
from tailrace.gateway.http.requests import has_small_body
from tailrace.gateway.ledger.open_record import OpenRecord
from tailrace.gateway.ledger.record import ID_KIND, Outcome
from tailrace.gateway.relay.accounting import RequestAccounting
from tailrace.gateway.relay.faults import (
    caller_left,
    database_is_down,
    drop_tracebacks,
    internal_error,
    outcome_of,
    shutting_down,
)
from tailrace.gateway.relay.relay import Relay, RelayPlan
from tailrace.gateway.relay.services import Services
from tailrace.gateway.relay.sink import Sink
from tailrace.gateway.store.errors import StoreError, ValkeyError
from tailrace.gateway.store.ids import new_id
from tailrace.protocol.gateway_headers import IDEMPOTENCY_KEY, REQUEST_ID
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.attribution import end_user_in

_Refused = APIError | Refusal | StoreError
_SESSION_ID, _AGENT_ID = "x-claude-code-session-id", "x-claude-code-agent-id"
_ACCOUNT = web.RequestKey("account", Account)


async def add_rate_limit_headers(request: web.Request, response: web.StreamResponse) -> None:
    """Only a request that its seat has admitted or refused gets them, since only then are the figures fresh."""
    if account := request.get(_ACCOUNT):
        response.headers.update(account.rate_limit_headers())


class PendingRequest:
    """If its `async with` block raises before `start_relay` or `withdraw`, it settles the record and frees the slot."""

    def __init__(self, request: web.Request, principal: Principal, services: Services) -> None:
        self.request, self.principal, self.id = request, principal, new_id(ID_KIND)
        request[RECORD_ID] = self.id
        self._services, self._ledger, self._relays = services, services.ledger, services.relays
        key, by_token = principal.key, bool(principal.token)
        blank = principal.new_record(self.id, request.headers.get(_SESSION_ID))
        self.record = OpenRecord(blank, key.seat_id, services.pricing, request.headers.get("traceparent"))
        self.accounting = RequestAccounting(
            self.record, principal.spending, services.admission, self._ledger, by_token=by_token
        )
        self.claim = self.accounting.claim
        self.body_room = services.capacity.room_for_body(key.seat_id)
        self._relay: Relay | None = None
        self._committed = self._withdrawn = self._abandoned = False
        self._token_start: TokenStart | None = None

    async def __aenter__(self) -> Self:
        # A request with an idempotency key may turn out to be a repeat, which has no record of its own.
        if IDEMPOTENCY_KEY not in self.request.headers:
            self._ledger.track(self.record)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.body_room.release()
        if isinstance(error, _Refused):
            drop_tracebacks(error)
        try:
            if error and not (self._relay or self._withdrawn):
                await self._settle_after(error)
        finally:
            if self._token_start and not self._relay:
                await self._token_start.take_back()

    def read_attribution(self) -> None:
        """Put the end user and the tags of the headers on the record, or raise a 400."""
        self.record.note_attribution(attribution_for(self.request, self.principal))

    async def refusal_before_reading(self) -> Refusal | None:
        """Return the refusal that the seat would give any body, so that a large one need not be read.

        A small body is read all the same, so that the record can say what was asked for.
        """
        return None if has_small_body(self.request) else await self._ask_seat(self.accounting.refusal_of_any_request)

    async def check_and_plan(self, message: MessageRequest) -> RelayPlan:
        """Raise an APIError if the caller's token or key, the upstreams or a shutdown rule the request out."""
        services, key, token = self._services, self.principal.key, self.principal.token
        self.record.note_request(
            message.requested_model, message.mode, stream=message.body.stream, resumable=message.resumable
        )
        if not (token or self.record.end_user):
            self.record.note_end_user(end_user_in(message.body))
        if token:
            asked = token.permissions, message.requested_model, message.body
            await services.capacity.parser.call(key.seat_id, size_to_parse(message.body.data), check_start, *asked)
        check_thread(message.body, key, services.settings)
        await services.admission.accounts.refresh([self.claim.seat])
        seat = self.claim.seat.spending.seat
        policy = services.policy_for(key, message.mode, rewind=message.rewind)
        limits = await services.limits_for(message.body, key.seat_id, seat.limits)
        call, body = call_for(self.request), message.body
        fallbacks = fallbacks_for(body.model, self.principal, seat, services.settings)
        is_aliased = body.model != message.requested_model
        agent = map(self.request.headers.get, (_SESSION_ID, _AGENT_ID))
        cache = await services.track_cache(body, Scope(key.seat_id, self.record.end_user, *agent))
        plan = services.plan_relay(call, body, policy, key, limits, fallbacks, is_aliased=is_aliased, cache=cache)
        if self._relays.stopping:
            raise shutting_down().error
        return plan

    async def admit(self, plan: RelayPlan, repeat_digest: str | None = None) -> None:
        """Take a slot and a part of each budget, or raise a Refusal. This may wait for running requests to end.

        Requests with the same `repeat_digest` are one stream to a token's `max_streams`.
        """
        deadline = monotonic() + self._services.settings.budget_wait
        if refusal := await self._ask_seat(partial(self.accounting.admit, plan.recovery.attempt, deadline)):
            raise refusal
        if (token := self.principal.token) and token.permissions.max_streams:
            self._token_start = TokenStart(self._services.store, token, self.id)
            if refusal := await self._token_start.count(repeat_digest):
                self._services.capacity.token_refusals[self.principal.key.seat_id] += 1
                raise refusal

    async def open_record(self, plan: RelayPlan) -> None:
        """Commit the request's row. No call may go upstream before this."""
        self._committed = await self.accounting.commit_plan(plan.recovery.attempt)
        if not self._committed:
            raise StoreError("the ledger cannot be written")

    def start_relay(self, plan: RelayPlan, sink: Sink) -> None:
        """From here on the relay owns the body and the record, and settles that."""
        self.body_room.release()
        self._relay = self._services.start_relay(plan, self.accounting, sink, lambda: plan.recovery.attempt)
        if self._abandoned:
            self._relay.interrupt(caller_left())

    def abandon(self) -> None:
        """Interrupt the relay, now or as soon as it starts, because nobody can read its answer."""
        self._abandoned = True
        if self._relay:
            self._relay.interrupt(caller_left())

    async def withdraw(self) -> None:
        """Leave no record of the request, and count it against no limit."""
        self._withdrawn = True
        self.request.pop(RECORD_ID, None)
        await self.accounting.withdraw()

    async def _ask_seat(self, ask: Callable[[], Awaitable[Refusal | None]]) -> Refusal | None:
        """Ask a second time if requests whose callers have left were taking up the seat."""
        refusal = await ask()
        # The public holds browser tokens, and is not told how busy the application is.
        if not self.principal.token:
            self.request[_ACCOUNT] = self.claim.seat
        return await ask() if refusal and await self._relays.wait_for_abandoned(self.claim.seat.holds) else refusal

    async def _settle_after(self, error: BaseException) -> None:
        if isinstance(error, _Refused):
            raise await self._refuse(error)
        if isinstance(error, Exception):
            self.accounting.settle_without_attempt(Outcome.FAILED, internal_error().error)
        else:
            fault = shutting_down() if self._relays.stopping else caller_left()
            self.accounting.settle_without_attempt(outcome_of(fault), fault.error)

    async def _refuse(self, cause: _Refused) -> Refusal:
        """Record the refusal, and return it as the caller is to get it."""
        if isinstance(cause, StoreError):
            if not (self._committed or isinstance(cause, ValkeyError)):
                # It gets no record, like the requests that come once the database is known to be down.
                await self.withdraw()
                return Refusal(database_is_down().error)
            cause = database_is_down(cause.store_name).error
        refusal = cause if isinstance(cause, Refusal) else Refusal(cause)
        await self.accounting.refuse(refusal.error)
        return Refusal(refusal.error, {REQUEST_ID: self.id, **refusal.headers})
