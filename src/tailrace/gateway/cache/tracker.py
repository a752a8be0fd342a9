"""Follows one request: finds its predecessor, says which upstream is warm, and diagnoses each attempt.

Nothing here raises, because no request may fail for the sake of a diagnosis.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import lru_cache, partial
from typing import NamedTuple

import msgspec

from tailrace.billing.metering.meter import Meter
from tailrace.billing.metering.upstream_pricing import UpstreamPricing
from tailrace.billing.prices.money import exact
from tailrace.gateway.cache.blocks import packed
from tailrace.gateway.cache.cost import cost_over_hit
from tailrace.gateway.cache.diagnosis import Circumstances, Sent, diagnose, with_verdict
from tailrace.gateway.cache.fingerprint import Fingerprint, fingerprint_of, model_digest
from tailrace.gateway.cache.hashing import Hasher
from tailrace.gateway.cache.history import History
from tailrace.gateway.cache.links import Link, Links, is_side_call
from tailrace.gateway.cache.reader import BlockReader
from tailrace.gateway.capacity.parsing_process import ParsingProcess
from tailrace.gateway.ledger.cache_miss import CacheMiss, MissReason
from tailrace.gateway.store.errors import StoreError
from tailrace.protocol.message.message import Message
from tailrace.protocol.message.models import LONGEST_ID, shortest_cached_prompt
from tailrace.protocol.message.usage import Counts, Usage, estimate_tokens
from tailrace.protocol.request.body import RequestBody

# The API takes no larger request.
_LARGEST_BODY = 32 * 1024 * 1024
_decode = msgspec.msgpack.Decoder(Sent).decode
_log = logging.getLogger("tailrace.gateway")


class Scope(NamedTuple):
    """A request follows only another with the same scope."""

    seat_id: int
    end_user: str | None
    session_id: str | None
    agent_id: str | None


class _Predecessor(NamedTuple):
    sent: Sent
    link: Link


class PromptCaches:
    """What this node knows of the upstreams' prompt caches."""

    def __init__(self, history: History, secret: bytes) -> None:
        self.history = history
        self.now: Callable[[], float] = time.time
        """A test's gateway goes by its simulator's clock."""
        self._reader, self._hasher_for = BlockReader(), lru_cache(maxsize=1024)(partial(Hasher, secret))

    async def track(
        self, body: RequestBody, scope: Scope, max_history_size: int, parser: ParsingProcess
    ) -> "CacheTracker | None":
        """Return None if there is nothing to diagnose."""
        if not _is_worth_tracking(body):
            return None
        with _never_failing():
            hasher = self._hasher_for(scope.seat_id)
            if fingerprint := await fingerprint_of(body, self._reader, hasher, parser):
                tracker = CacheTracker(self, fingerprint, body.model, scope, hasher, max_history_size)
                await tracker.find_predecessor()
                return tracker
        return None


class CacheTracker:
    def __init__(
        self,
        caches: PromptCaches,
        fingerprint: Fingerprint,
        model: str,
        scope: Scope,
        hasher: Hasher,
        max_history_size: int,
    ) -> None:
        self.miss: CacheMiss | None = None
        """The costliest miss of the attempts so far."""
        self._fingerprint, self._hasher, self._model = fingerprint, hasher, model_digest(model, hasher)
        self._history, self._now, self._max_history_size = caches.history, caches.now, max_history_size
        self._links = Links(fingerprint, self._model, hasher.digest(packed(scope)), hasher)
        self._predecessor: _Predecessor | None = None
        self._first_upstream, self._started_at = "", 0.0
        self._latest: Sent | None = None

    async def find_predecessor(self) -> None:
        with _never_failing():
            links = self._links.keys_to_try()
            if found := await self._history.find(list(links)):
                sent, link = _decode(found.entry), links[found.key]
                if not is_side_call(link, self._fingerprint, sent.fingerprint, same_model=sent.model == self._model):
                    self._predecessor = _Predecessor(sent, link)

    def warm_first(self, upstreams: Sequence[str]) -> Sequence[str]:
        """Move the upstream that holds this conversation's cache to the front."""
        self._first_upstream = upstreams[0]
        if not self._predecessor or self._predecessor.link is Link.PREFIX:
            return upstreams
        earlier = self._predecessor.sent
        if earlier.upstream not in upstreams[1:] or earlier.model != self._model:
            return upstreams
        is_warm = earlier.cached_part_of(self._fingerprint) and not earlier.has_expired_at(self._now())
        return sorted(upstreams, key=lambda name: name != earlier.upstream) if is_warm else upstreams

    def start_attempt(self) -> None:
        """A cache's lifetime counts from the start of the request that wrote or read it."""
        self._started_at = self._now()

    def note_attempt(self, meter: Meter, body: RequestBody, pricing: UpstreamPricing) -> bool:
        """Diagnose an attempt that sent the caller's own prompt. Return whether there is something to `save`."""
        with _never_failing():
            if (message := meter.message) and (counts := meter.first_counts):
                prompt = counts.input_tokens, counts.cache_creation_input_tokens, counts.cache_read_input_tokens
                model = model_digest(body.model, self._hasher)
                sent = Sent(
                    self._fingerprint, model, meter.upstream, self._started_at, *(count or 0 for count in prompt)
                )
                self._diagnose(sent, counts, message, body.model, pricing)
                if _counts_are_of_the_prompt(message, body):
                    self._latest = sent
                    return True
        return False

    async def save(self) -> None:
        with _never_failing():
            entry = msgspec.msgpack.encode(self._latest)
            await self._history.keep(self._links.own_keys(), entry, self._max_history_size)

    def _diagnose(self, sent: Sent, counts: Counts, message: Message, model: str, pricing: UpstreamPricing) -> None:
        finding = None
        if self._predecessor:
            on_claude_api = not (pricing.upstream and pricing.upstream.platform.cloud)
            was_edited = bool((message.context_management or {}).get("applied_edits"))
            finding = diagnose(sent, self._predecessor.sent, Circumstances(model, on_claude_api, was_edited))
            # A new conversation belongs on the first upstream, wherever an older one with its prefix has gone.
            is_back = self._predecessor.link is Link.PREFIX and sent.upstream == self._first_upstream
            if finding and finding.reason is MissReason.UPSTREAM_CHANGED and is_back:
                finding = None
        if finding := with_verdict(finding, message.diagnostics, sent):
            cost = cost_over_hit(finding.tokens, counts, message, pricing, model)
            if not self.miss or cost > Decimal(self.miss.cost_usd):
                self.miss = CacheMiss(*finding, exact(cost))


def _is_worth_tracking(body: RequestBody) -> bool:
    # A thread's prompt is at the upstream, and the request holds only its end.
    if body.has("thread") or len(body.data) > _LARGEST_BODY or len(body.model) > LONGEST_ID:
        return False
    is_long_enough = estimate_tokens(len(body.data)) >= shortest_cached_prompt(body.model)
    return is_long_enough or body.contains(b'"cache_control"')


def _counts_are_of_the_prompt(message: Message, body: RequestBody) -> bool:
    """An answer that is not streamed gives only sums, and with a server tool the model has read the prompt again."""
    usage = message.usage or Usage()
    if body.stream or usage.iterations:
        return True
    return not (any((usage.server_tool_use or {}).values()) or message.container or body.has("mcp_servers"))


@contextmanager
def _never_failing() -> Iterator[None]:
    try:
        yield
    except StoreError:
        # The node's lease reports a Valkey that is down.
        pass
    except Exception as error:
        # The error's own words might quote a prompt.
        _log.error("cannot diagnose a request's prompt cache: %s", type(error).__name__)
