"""Gives each record of an earlier version its upstream, in the background, since a migration would take too long."""

from datetime import UTC, datetime
from functools import partial

import msgspec
import sqlalchemy as sa

from tailrace.gateway.ledger.priced_attempt import PricedAttempt
from tailrace.gateway.ledger.record import upstream_columns
from tailrace.gateway.ledger.totals import add_to_totals, take_out_of_totals
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.tables import requests

_AT_ONCE = 500
# An older node that is still running a request would not correct the upstream of its first attempts.
_WITHOUT_UPSTREAM = requests.c.upstream.is_(None) & requests.c.running_on.is_(None)


class OldRecords:
    """It goes from the newest to the oldest, once after each start."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._up_to: datetime | None = datetime.now(UTC)

    @property
    def are_filled(self) -> bool:
        return self._up_to is None

    async def fill_some(self) -> None:
        if self._up_to:
            if found := await self._store.report(partial(_newest, self._up_to)):
                await self._store.write(partial(_fill, [*found]))
            self._up_to = min(found.values(), default=None)


def _newest(up_to: datetime, connection: sa.Connection) -> dict[str, datetime]:
    old = sa.select(requests.c.id, requests.c.created_at).where(_WITHOUT_UPSTREAM, requests.c.created_at <= up_to)
    return dict(connection.execute(old.order_by(requests.c.created_at.desc()).limit(_AT_ONCE)).all())


def _fill(request_ids: list[str], connection: sa.Connection) -> None:
    old = sa.select(requests.c.id, requests.c.attempts).where(requests.c.id.in_(request_ids), _WITHOUT_UPSTREAM)
    filled = {
        request_id: upstream_columns(msgspec.convert(attempts, list[PricedAttempt]))
        for request_id, attempts in connection.execute(old.with_for_update())
    }
    if filled:
        take_out_of_totals(connection, [*filled])
        update = requests.update().where(requests.c.id == sa.bindparam("which"))
        connection.execute(update, [columns | {"which": request_id} for request_id, columns in filled.items()])
        add_to_totals(connection)
