"""The metrics of several workers, added up under the names and labels that one node has."""

import operator
from collections.abc import Callable, Iterable

import prometheus_client as prometheus
from prometheus_client import Metric
from prometheus_client.samples import Sample

from tailrace.gateway.telemetry.metrics import ReloadMetrics, new_registry

# All others are added up.
_COMBINED_BY: dict[str, Callable[[float, float], float]] = {
    "tailrace_database_up": min,
    "tailrace_stream_log_up": min,
    "tailrace_draining": max,
    "tailrace_upstream_rate_limit": max,
    "tailrace_upstream_rate_limit_remaining": min,
    "python_info": max,
    "process_start_time_seconds": min,
    # Each process is held to these limits by itself, so the fullest is the one that matters.
    "tailrace_capacity": min,
    "tailrace_capacity_used": max,
    "tailrace_seat_capacity_used": max,
    "tailrace_seat_share": min,
    "process_open_fds": max,
    "process_max_fds": min,
}


class PortMetrics:
    def __init__(self, count_workers: Callable[[], int]) -> None:
        self._registry = registry = new_registry()
        self.reloads = ReloadMetrics(registry)
        prometheus.Gauge("tailrace_workers", "Workers that are serving.", registry=registry).set_function(count_workers)
        self._exits = prometheus.Counter("tailrace_worker_exits_total", "Workers that were lost.", registry=registry)
        self._retired: list[Metric] = []

    def retire(self, metrics: list[Metric], *, replaced: bool) -> None:
        """Keep what a worker that has exited had counted, so that no counter falls."""
        self._retired = _combined([self._retired, [one for one in metrics if one.type in ("counter", "histogram")]])
        self._exits.inc(replaced)

    def total(self, of_workers: Iterable[list[Metric]]) -> list[Metric]:
        return _combined([*of_workers, self._retired, self._registry.collect()])


def _combined(sources: Iterable[Iterable[Metric]]) -> list[Metric]:
    families: dict[str, tuple[Metric, dict[object, Sample]]] = {}
    for family in (family for source in sources for family in source):
        _, samples = families.setdefault(family.name, (Metric(family.name, family.documentation, family.type), {}))
        combine = _COMBINED_BY.get(family.name, operator.add)
        for sample in family.samples:
            earlier = samples.get(series := (sample.name, *sample.labels.items()))
            samples[series] = sample._replace(value=combine(earlier.value, sample.value)) if earlier else sample
    for family, samples in families.values():
        family.samples = [*samples.values()]
    return [family for family, _ in families.values()]
