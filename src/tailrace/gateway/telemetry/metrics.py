"""Prometheus metrics. A label's values come from a fixed list or from the operator, and never from a caller."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import prometheus_client as prometheus

from tailrace._version import __version__
from tailrace.gateway.capacity.node import Capacity
from tailrace.gateway.ledger.priced_attempt import PricedAttempt
from tailrace.gateway.ledger.record import Record, error_type_of
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.telemetry.capacity import CapacityCollector
from tailrace.gateway.telemetry.node_health import NodeHealth
from tailrace.gateway.upstream.rate_limits import RateLimit
from tailrace.platforms.model_ids import api_name

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_OTHER, _NONE = "other", "none"
_MAX_SEATS = 200
_SECONDS_BETWEEN_LAG_SAMPLES = 0.1
_WAITS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
_DURATIONS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600, 1800)
_LAGS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)
_TOKEN_TYPES = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_creation_input_tokens": "cache_creation",
    "cache_read_input_tokens": "cache_read",
}
_HEALTH_GAUGES: list[tuple[str, str, Callable[[NodeHealth], int]]] = [
    ("tailrace_open_streams", "Requests being answered, streamed or not.", lambda now: now.open_streams),
    ("tailrace_waiting_requests", "Requests that wait for room in a budget.", lambda now: now.waiting_requests),
    ("tailrace_readers", "Connections that follow a resumable stream.", lambda now: now.readers),
    ("tailrace_unwritten_records", "Records that wait for the database.", lambda now: now.unwritten_records),
    ("tailrace_database_up", "Whether the database can be written.", lambda now: now.database_up),
    ("tailrace_stream_log_up", "Whether the events of resumable streams can be stored.", lambda now: now.stream_log_up),
    ("tailrace_draining", "Whether the node is shutting down.", lambda now: now.draining),
]
_RATE_LIMIT_GAUGES = {
    "rate_limit": "An upstream's limit for a minute, as it last reported it.",
    "rate_limit_remaining": "What is left of that limit.",
}


def new_registry() -> prometheus.CollectorRegistry:
    """It starts with this process's own metrics."""
    registry = prometheus.CollectorRegistry()
    # The `_created` series would double the number of series.
    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
    for collector in (prometheus.ProcessCollector, prometheus.PlatformCollector, prometheus.GCCollector):
        collector(registry=registry)
    return registry


async def exposition(metrics: list[prometheus.Metric]) -> bytes:
    return await asyncio.to_thread(prometheus.generate_latest, _Collected(metrics))


class _Collected(NamedTuple):
    metrics: list[prometheus.Metric]

    def collect(self) -> list[prometheus.Metric]:
        return self.metrics


class ReloadMetrics:
    def __init__(self, registry: prometheus.CollectorRegistry) -> None:
        self._reloads = prometheus.Counter(
            "tailrace_reloads_total", "Reloads of the settings.", ["result"], registry=registry
        )
        for result in ("applied", "failed"):
            self._reloads.labels(result)
        gauge = partial(prometheus.Gauge, registry=registry)
        self._failed = gauge("tailrace_last_reload_failed", "Whether the latest reload of the settings failed.")
        self._needing_restart = gauge("tailrace_settings_needing_restart", "Changed settings that wait for a restart.")

    def count(self, needing_restart: int, *, failed: bool) -> None:
        self._reloads.labels("failed" if failed else "applied").inc()
        self._failed.set(failed)
        if not failed:
            self._needing_restart.set(needing_restart)


class Metrics:
    def __init__(self, configuration: Current[Configuration], node: str) -> None:
        self._configuration = configuration
        self._seats: set[str] = set()
        self._one_at_a_time = asyncio.Lock()
        self._registry = registry = new_registry()
        prometheus.Info("tailrace", "This node.", registry=registry).info({"version": __version__, "node": node})

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"tailrace_{name}_total", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> prometheus.Gauge:
            return prometheus.Gauge(f"tailrace_{name}", meaning, registry=registry)

        def histogram(name: str, meaning: str, buckets: Sequence[float], *labels: str) -> prometheus.Histogram:
            return prometheus.Histogram(f"tailrace_{name}_seconds", meaning, labels, buckets=buckets, registry=registry)

        self._requests = counter("requests", "Settled requests.", "model", "outcome", "error")
        self._attempts = counter("attempts", "Calls to upstreams.", "upstream", "ending")
        self._account_errors = counter("account_errors", "Calls refused for the upstream's account.", "upstream")
        self._recoveries = counter(
            "recoveries", "Attempts after a request's first.", "cause", "method", "takes_back", "ending"
        )
        self._refusals = counter("refused_continuations", "Continuations that were refused.", "model", "method")
        self._fallbacks = counter("model_fallbacks", "Attempts with a fallback model.", "model", "fallback", "ending")
        self._early_finishes = counter("early_finishes", "Cut answers finished with no new attempt.", "stop_reason")
        self._tokens = counter("tokens", "Billed tokens.", "model", "type")
        self._spend = counter("spend_usd", "What all attempts cost.", "model")
        self._estimated_spend = counter("estimated_spend_usd", "The part of the spend that is an estimate.", "model")
        self._recovery_spend = counter("recovery_spend_usd", "The part spent before a last attempt.", "model")
        self._cache_misses = counter("cache_misses", "Requests that missed the prompt cache.", "model", "reason")
        self._miss_spend = counter("cache_miss_spend_usd", "What misses cost over hits.", "model", "reason")
        self._seat_requests = counter("seat_requests", "Settled requests of a seat.", "seat", "outcome")
        self._seat_spend = counter("seat_spend_usd", "What a seat spent.", "seat")
        self._spikes = counter("spending_spikes", "Days on which a seat spent far more than usual.", "seat")
        self._first_token = histogram("time_to_first_token", "From arrival to the first token.", _WAITS, "model")
        self._duration = histogram("request_duration", "From arrival to the end.", _DURATIONS, "model")
        self._gap = histogram("longest_gap", "An attempt's longest pause after its first token.", _WAITS, "upstream")
        self._lag = histogram("event_loop_lag", "How late the event loop runs a timer.", _LAGS)
        self._limit, self._remaining = (
            prometheus.Gauge(f"tailrace_upstream_{name}", meaning, ["upstream", "model", "kind"], registry=registry)
            for name, meaning in _RATE_LIMIT_GAUGES.items()
        )
        self._tasks = gauge("tasks", "Unfinished asyncio tasks.")
        self.reloads = ReloadMetrics(registry)
        self._sign_on_checks = counter("sign_on_checks", "Checks of people with the sign-on provider.", "result")
        self._health = [(prometheus.Gauge(name, text, registry=registry), read) for name, text, read in _HEALTH_GAUGES]

    def count_spike(self, seat: str) -> None:
        self._spikes.labels(self._seat_label(seat)).inc()

    def watch(self, capacity: Capacity) -> None:
        self._registry.register(CapacityCollector(capacity, lambda seat: self._seat_label(seat) if seat else _OTHER))

    def count(self, record: Record) -> None:
        sent = record.attempts[-1].model if record.attempts else None
        model = self._model_label(record.model, sent, record.requested_model)
        seat, outcome = self._seat_label(record.seat), record.outcome
        _series(self._requests, model, outcome, error_type_of(record.error) or _NONE).inc()
        _series(self._seat_requests, seat, outcome).inc()
        for field, kind in _TOKEN_TYPES.items():
            _add(self._tokens, getattr(record.usage, field), model, kind)
        _add(self._spend, record.cost_usd, model)
        _add(self._estimated_spend, record.estimated_cost_usd, model)
        _add(self._recovery_spend, record.recovery_cost_usd, model)
        _add(self._seat_spend, record.cost_usd, seat)
        _observe(self._first_token, record.first_token_ms, model)
        # Refusals take no time and batches take hours. Both would hide how long answers take.
        _observe(self._duration, record.duration_ms if record.attempts and not record.batch else None, model)
        for attempt in record.attempts:
            _series(self._attempts, attempt.upstream, attempt.ending or _NONE).inc()
            if attempt.error and (attempt.error.about_account or attempt.error.type == "billing_error"):
                _series(self._account_errors, attempt.upstream).inc()
            _observe(self._gap, attempt.timing.longest_gap_ms if attempt.timing else None, attempt.upstream)
        for failed, attempt in pairwise(record.attempts):
            cause, ending = failed.ending or _NONE, attempt.ending or _NONE
            _series(self._recoveries, cause, attempt.method, _takes_back(attempt), ending).inc()
            if attempt.continuation_refused:
                _series(self._refusals, model, attempt.method).inc()
            if (own := record.attempts[0].model) and attempt.model != own:
                _series(self._fallbacks, self._model_label(own), self._model_label(attempt.model), ending).inc()
        if miss := record.cache_miss:
            _series(self._cache_misses, model, miss.reason).inc()
            _add(self._miss_spend, miss.cost_usd, model, miss.reason)
        if record.finished_early:
            _series(self._early_finishes, record.stop_reason).inc()

    def count_sign_on_check(self, result: str) -> None:
        self._sign_on_checks.labels(result).inc()

    async def sample_lag(self) -> None:
        while True:
            due = time.monotonic() + _SECONDS_BETWEEN_LAG_SAMPLES
            await asyncio.sleep(_SECONDS_BETWEEN_LAG_SAMPLES)
            self._lag.observe(max(time.monotonic() - due, 0))

    async def collect(self, node_health: NodeHealth, rate_limits: Iterable[RateLimit]) -> list[prometheus.Metric]:
        self._limit.clear()
        self._remaining.clear()
        for one in rate_limits:
            labels = one.upstream, self._model_label(one.model), one.kind
            self._limit.labels(*labels).set(one.limit)
            self._remaining.labels(*labels).set(one.remaining)
        for gauge, read in self._health:
            gauge.set(read(node_health))
        self._tasks.set(len(asyncio.all_tasks()))
        # Going through thousands of series on the event loop would pause every stream.
        async with self._one_at_a_time:
            return await asyncio.to_thread(lambda: [*self._registry.collect()])

    def _model_label(self, *names: str | None) -> str:
        models = self._configuration.now.prices.models
        for name in names:
            if name and (name in models or (name := api_name(name)) in models):
                return name
        return _OTHER

    def _seat_label(self, seat: str) -> str:
        if len(self._seats) < _MAX_SEATS:
            self._seats.add(seat)
        return seat if seat in self._seats else _OTHER


def _takes_back(attempt: PricedAttempt) -> str:
    if attempt.rewinds_to is not None:
        return "rewind"
    return "void_thinking" if attempt.voids_thinking else _NONE


@lru_cache(maxsize=4096)
def _series(metric: prometheus.Counter | prometheus.Histogram, *labels: str) -> Any:
    # Finding a series takes the library longer than counting in it.
    return metric.labels(*labels)


def _add(counter: prometheus.Counter, amount: int | str | None, *labels: str) -> None:
    if amount and (number := float(amount)) > 0:
        _series(counter, *labels).inc(number)


def _observe(histogram: prometheus.Histogram, milliseconds: int | None, label: str) -> None:
    if milliseconds is not None:
        _series(histogram, label).observe(milliseconds / 1000)
