"""Which records a list or a report covers."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec
import sqlalchemy as sa

from tailrace.gateway.store.tables import requests

DAY = timedelta(days=1)


class Selection(msgspec.Struct, frozen=True):
    """A field that is None selects everything. Times are in UTC, and `until` is exclusive."""

    seat_id: int | None = None
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        if self.seat_id is not None:
            yield requests.c.seat_id == self.seat_id
        if self.since:
            yield requests.c.created_at >= self.since
        if self.until:
            yield requests.c.created_at < self.until


def midnight_before(time: datetime) -> datetime:
    return time.replace(hour=0, minute=0, second=0, microsecond=0)


def midnight_after(time: datetime) -> datetime:
    """Midnight itself stays as it is."""
    return time if time == midnight_before(time) else midnight_before(time) + DAY
