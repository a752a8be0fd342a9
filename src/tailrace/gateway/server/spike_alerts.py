"""Raises an alert when a seat's day is far above its usual."""

import logging
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.billing.prices.money import exact, for_people
from tailrace.gateway.accounts.limits import alerts
from tailrace.gateway.accounts.seats import seat_with_id
from tailrace.gateway.ledger.causes.comparison import compare
from tailrace.gateway.ledger.causes.spikes import Spike, find_spikes
from tailrace.gateway.ledger.causes.split import Cause
from tailrace.gateway.ledger.reading.selection import DAY, Selection, midnight_before
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.gateway.telemetry.metrics import Metrics

SECONDS_BETWEEN_CHECKS = 3
_SEATS_AT_ONCE = 500

_log = logging.getLogger("tailrace.ledger")


class SpikeAlerts:
    """It looks only at the seats whose records this node has just added to the totals."""

    def __init__(self, store: Store, configuration: Current[Configuration], metrics: Metrics) -> None:
        self._store, self._configuration, self._metrics = store, configuration, metrics
        self._seat_ids: set[int] = set()

    def note_spending(self, seat_ids: Iterable[int]) -> None:
        self._seat_ids.update(seat_ids)

    async def check(self) -> bool:
        settings = self._configuration.now.settings
        due = [self._seat_ids.pop() for _ in range(min(len(self._seat_ids), _SEATS_AT_ONCE))]
        if not (due and settings.spike_alerts):
            return False
        try:
            for body in await self._store.report(partial(_new_alerts, due, settings)):
                # Of the nodes that have seen the spike, only one stores it.
                if await self._store.write(partial(alerts.store, body=body, deliver=bool(settings.budget_webhook))):
                    _log.warning("%s", body["text"])
                    self._metrics.count_spike(body["seat"])
        except Exception:
            self.note_spending(due)
            raise
        return bool(self._seat_ids)


def _new_alerts(seat_ids: Collection[int], settings: Settings, connection: sa.Connection) -> list[dict[str, Any]]:
    now, found = datetime.now(UTC), []
    rule = Decimal(settings.spike_factor), Decimal(settings.spike_floor_usd)
    for spike in find_spikes(connection, seat_ids, midnight_before(now), *rule):
        if not alerts.is_stored(connection, alert_id := alerts.id_for(f"spike {spike.seat_id} {now:%Y-%m-%d}")):
            found.append({"id": alert_id, **_body(connection, spike, now)})
    return found


def _body(connection: sa.Connection, spike: Spike, now: datetime) -> dict[str, Any]:
    seat, start = seat_with_id(connection, spike.seat_id), datetime.combine(spike.usual_day, time(), UTC)
    usual_day, today = Selection(seat.id, start, start + DAY), Selection(seat.id, midnight_before(now))
    report = compare(connection, usual_day, today, now)
    main, miss = report.largest_first[0], next(iter(report.cache_misses), None)
    (driver,) = main.drivers
    # The requests that are counted are those of all models.
    where = f"On {driver.model}" if driver.model and main.cause is not Cause.REQUESTS else "In all"
    text = (
        f"Seat {seat.name} has spent {for_people(spike.spent)} today, and {for_people(spike.usual)} on a usual day. "
        f"{report.main_cause_in_words()} {where}, {driver.detail}."
    )
    return {
        "type": "spending_spike",
        "seat": seat.name,
        "team": driver.team,
        "day": f"{now:%Y-%m-%d}",
        "spent_usd": exact(spike.spent),
        "usual_usd": exact(spike.usual),
        "usual_day": f"{spike.usual_day}",
        "cause": main.cause,
        "cause_usd": main.change_usd,
        "cache_miss": msgspec.to_builtins(miss),
        "text": text,
    }
