"""Warnings about the seats that still use a model near its retirement."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime

import sqlalchemy as sa

from tailrace.gateway.admin.model_names import seats_in_words
from tailrace.gateway.ledger.reading.selection import DAY, Selection, midnight_before
from tailrace.gateway.ledger.reading.sums import rows_to_sum
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.scope import Scope
from tailrace.gateway.store.tables import seats
from tailrace.platforms.model_ids import api_name
from tailrace.protocol.message.models import RETIREMENTS, entry_for

_NOTICE = 90 * DAY
_DAYS_OF_USE = 7


def retirement_warnings(
    connection: sa.Connection, settings: Settings, scope: Scope, seat_id: int | None = None
) -> Iterator[str]:
    now = datetime.now(UTC)
    seats_by_model: dict[tuple[date, str], list[str]] = defaultdict(list)
    lately = Selection(seat_id, midnight_before(now) - _DAYS_OF_USE * DAY, scope=scope)
    for seat, model in _models_used(connection, lately):
        name = api_name(model)
        day = entry_for(name, settings.model_retirements) or entry_for(name, RETIREMENTS)
        # An alias has moved the seat since, or only a failed request's record has this name.
        if day and day <= now.date() + _NOTICE and settings.model_aliases.resolve(seat, name) == name:
            seats_by_model[day, name].append(seat)
    for (day, model), names in sorted(seats_by_model.items()):
        when = f"{'was due to retire' if day < now.date() else 'retires'} on {day}"
        yield (
            f"{model} {when}, and {seats_in_words(names)} used it in the last {_DAYS_OF_USE} days. "
            "A line in `[model_aliases]` moves callers to another model."
        )


def _models_used(connection: sa.Connection, selection: Selection) -> list[tuple[str, str]]:
    rows = rows_to_sum(connection, selection, ["seat_id", "model"])
    used = sa.select(seats.c.name, rows.c.model).join_from(rows, seats, rows.c.seat_id == seats.c.id)
    used = used.where(seats.c.deleted_at.is_(None))
    return list(connection.execute(used.where(rows.c.requests > rows.c.refused).distinct()))
