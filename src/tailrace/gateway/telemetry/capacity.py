"""The metrics of a node's caps, which are read from its counts at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tailrace.gateway.capacity.node import Capacity


class CapacityCollector(Collector):
    def __init__(self, capacity: Capacity, seat_label: Callable[[str | None], str]) -> None:
        self._capacity, self._seat_label = capacity, seat_label

    def collect(self) -> Iterator[Metric]:
        """This runs in a thread, so it copies each dictionary before it reads it."""
        connections = self._capacity.connections
        yield GaugeMetricFamily("tailrace_connections", "Callers' open connections.", connections.open)
        yield CounterMetricFamily(
            "tailrace_closed_idle_connections_total", "Idle connections closed for room.", connections.closed_for_room
        )
        share = self._capacity.seat_share()
        yield GaugeMetricFamily("tailrace_seat_share", "The part of a cap that one seat may hold.", share)
        limits = GaugeMetricFamily("tailrace_capacity", "What all seats may hold under a cap.", labels=["cap"])
        used = GaugeMetricFamily("tailrace_capacity_used", "What they hold.", labels=["cap"])
        of_seats = GaugeMetricFamily("tailrace_seat_capacity_used", "What one seat holds.", labels=["cap", "seat"])
        refusals = CounterMetricFamily(
            "tailrace_capacity_refusals_total", "Requests that a cap refused or ended.", labels=["cap", "seat", "full"]
        )
        refused = Counter[tuple[str, str, str]]()
        for seat_id, count in dict(self._capacity.token_refusals).items():
            refused["token_streams", self._label_of(seat_id), "token"] += count
        for shares in self._capacity.all_shares:
            cap, held = shares.cap.name, Counter[str]()
            limits.add_metric([cap], shares.limit())
            used.add_metric([cap], shares.total)
            for seat_id, amount in shares.held.copy().items():
                held[self._label_of(seat_id)] += amount
            for (seat_id, full), count in dict(shares.refusals).items():
                refused[cap, self._label_of(seat_id), full] += count
            for seat, amount in held.items():
                of_seats.add_metric([cap, seat], amount)
        for labels, count in refused.items():
            refusals.add_metric(labels, count)
        yield from (limits, used, of_seats, refusals)

    def _label_of(self, seat_id: int) -> str:
        return self._seat_label(self._capacity.seat_names.get(seat_id))
