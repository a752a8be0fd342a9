"""The parts of a node, with the settings of one moment, and how a relay is put together from them.

Only the places where work begins take all of `Services`: the routes and takeover. The rest take the parts they use.
A reload makes a new `Services`, and a running request keeps the one that it began with.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import msgspec
from aiohttp import web

from tailrace.billing.metering.upstream_pricing import UpstreamPricing
from tailrace.gateway.accounts.authenticator import Authenticator
from tailrace.gateway.accounts.keys import Key
from tailrace.gateway.accounts.limits.admission import Admission
from tailrace.gateway.accounts.limits.seat_limits import Limits
from tailrace.gateway.accounts.principal import Principal
from tailrace.gateway.cache.tracker import CacheTracker, PromptCaches, Scope
from tailrace.gateway.capacity.node import Capacity
from tailrace.gateway.captures.store import CaptureStore
from tailrace.gateway.http.caller_connection import counted_connection_of
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.objects.made import MadeObjects
from tailrace.gateway.objects.ownership import Ownership, references_in, upstream_of
from tailrace.gateway.relay.accounting import RequestAccounting
from tailrace.gateway.relay.relay import FirstAttempt, Relay, RelayPlan
from tailrace.gateway.relay.running import RunningRelays
from tailrace.gateway.relay.sink import Sink
from tailrace.gateway.settings.current import Configuration
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.gateway.streams.log import StreamLog
from tailrace.gateway.upstream.client import UpstreamClient
from tailrace.platforms.call import Call
from tailrace.protocol.request.body import RequestBody
from tailrace.recovery.machine import Recovery
from tailrace.recovery.policy import Mode, Policy


@dataclass(frozen=True)
class Services:
    settings: Settings
    store: Store
    authenticator: Authenticator
    admission: Admission
    pricing: Mapping[str, UpstreamPricing]
    """The keys are the upstreams' names."""
    ledger: LedgerWriter
    streams: StreamLog
    upstreams: UpstreamClient
    captures: CaptureStore
    relays: RunningRelays
    ownership: Ownership
    prompt_caches: PromptCaches
    capacity: Capacity

    def reloaded(self, configuration: Configuration) -> "Services":
        settings = configuration.settings
        upstreams = self.upstreams.reloaded(configuration.upstreams, settings.rest_time, settings.retries_per_minute)
        return replace(self, settings=settings, pricing=configuration.pricing(), upstreams=upstreams)

    @cached_property
    def _policy_with(self) -> Callable[..., Policy]:
        # Every request needs a policy, and there are only a few different ones.
        return cache(partial(replace, self.settings.policy()))

    def policy_for(self, key: Key, mode: Mode, *, rewind: bool = False) -> Policy:
        rules = key.rules
        void_thinking = self.settings.void_thinking if rules.void_thinking is None else rules.void_thinking
        return self._policy_with(
            mode=mode, rewind=rewind, void_thinking=void_thinking, user_turn=rules.allows_user_turn
        )

    def count_connection(self, request: web.Request, principal: Principal) -> None:
        """Count a request that may stay open for long against its seat's share, or raise OverCapacity."""
        self.capacity.seat_names[principal.key.seat_id] = principal.key.seat
        if connection := counted_connection_of(request):
            connection.take_for(principal.key.seat_id)

    async def limits_for(self, body: RequestBody, seat_id: int, limits: Limits) -> Limits:
        """Return the limits, pinned to the upstream of the objects that the body names. Raise a 404 for another's."""
        named = await references_in(body)
        owned = await self.ownership.check(seat_id, named, refuse_unknown=self.settings.refuse_unknown_objects)
        if not owned:
            return limits
        return msgspec.structs.replace(limits, upstreams=(upstream_of(owned, self.upstreams.access, limits.upstreams),))

    async def track_cache(self, body: RequestBody, scope: Scope) -> CacheTracker | None:
        if not self.settings.cache_diagnosis:
            return None
        return await self.prompt_caches.track(body, scope, self.settings.max_fingerprints_size, self.capacity.parser)

    def plan_relay(
        self,
        call: Call,
        body: RequestBody,
        policy: Policy,
        key: Key,
        limits: Limits,
        fallbacks: tuple[str, ...],
        *,
        is_aliased: bool = False,
        cache: CacheTracker | None = None,
    ) -> RelayPlan:
        """Raise an APIError if no upstream can take the request."""
        able = self.upstreams.able(call, body, limits.upstreams)
        recovery = Recovery(
            body,
            policy,
            self.upstreams.shared,
            asyncio.get_running_loop().time(),
            upstreams=cache.warm_first(able) if cache else able,
            upstreams_without_thread=partial(self.upstreams.able_without_thread, call, body, limits.upstreams),
            fallbacks=self.upstreams.fallbacks(call, body, limits.upstreams, fallbacks) if fallbacks else None,
            is_aliased=is_aliased,
            betas=",".join(call.betas),
            max_event_size=self.settings.max_event_size,
        )
        return RelayPlan(call, recovery, key.capture, fallbacks, cache)

    def start_relay(
        self, plan: RelayPlan, accounting: RequestAccounting, sink: Sink, first_attempt: FirstAttempt
    ) -> Relay:
        made = MadeObjects(self.ownership, accounting.record.seat_id, plan.recovery.attempt.body)
        relay = Relay(plan, accounting, sink, self.settings, self.upstreams, self.captures, made)
        # The body is kept for as long as another attempt may need it.
        room = self.capacity.room_for_body(accounting.record.seat_id)
        room.resize(len(plan.recovery.attempt.body.data))
        self.relays.start(relay, first_attempt, room.release)
        return relay
