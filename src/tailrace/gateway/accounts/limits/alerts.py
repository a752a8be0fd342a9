"""Alerts, such as that 80% or 100% of a budget is spent. Each is stored once, and is due until it is delivered."""

import html
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from tailrace.billing.prices.money import exact, for_people
from tailrace.gateway.accounts.limits.spending import OVERALL, Level, SeatSpending, Spender, Spending, read_spending
from tailrace.gateway.accounts.secret import digest_of
from tailrace.gateway.store.dialects import insert_into
from tailrace.gateway.store.tables import alerts

SECONDS_TO_DELIVER = 10

_PERCENTAGES = (80, 100)
_LONGEST_WAIT = 3600
_MOST_TRIES = 36


class Alert(msgspec.Struct, frozen=True):
    id: str
    body: dict[str, Any]
    tries: int


def raise_alerts(connection: sa.Connection, added: Collection[tuple[int, int | None]]) -> None:
    """`added` has the ids of the seat and the team of requests that have just been added to the totals."""
    seats = {Spender(Level.SEAT, seat_id) for seat_id, _ in added}
    teams = {Spender(Level.TEAM, team_id) for _, team_id in added if team_id is not None}
    for spender in (*sorted(seats), *sorted(teams), OVERALL):
        spending = read_spending(connection, spender)
        for percent in _PERCENTAGES:
            if (budget := spending.limits.budget) and spending.spent * 100 >= budget * percent:
                store(connection, _body(spending, percent))


def id_for(occasion: str) -> str:
    return f"alert_{digest_of(occasion)[:24]}"


def is_stored(connection: sa.Connection, alert_id: str) -> bool:
    return connection.scalar(sa.select(alerts.c.id).where(alerts.c.id == alert_id)) is not None


def store(connection: sa.Connection, body: dict[str, Any], *, deliver: bool = True) -> bool:
    """Return whether it is new."""
    # Slack shows this field, and would act on `<!channel>`.
    escaped = body | {"text": html.escape(body["text"], quote=False)}
    now = datetime.now(UTC)
    new = insert_into(alerts, connection.dialect.name).values(
        id=body["id"], body=escaped, tries=0, due_at=now if deliver else None, created_at=now
    )
    return connection.scalar(new.on_conflict_do_nothing().returning(alerts.c.id)) is not None


def next_due(connection: sa.Connection) -> Alert | None:
    due = sa.select(alerts).where(alerts.c.due_at <= datetime.now(UTC)).order_by(alerts.c.due_at)
    row = connection.execute(due.limit(1)).first()
    return Alert(row.id, row.body, row.tries) if row else None


def claim_next(connection: sa.Connection) -> Alert | None:
    """Reserve the next alert for this node. If the node dies before delivering it, the alert falls due again."""
    if alert := next_due(connection):
        _reschedule(connection, alert, 3 * SECONDS_TO_DELIVER)
    return alert


def note_delivered(connection: sa.Connection, alert: Alert) -> None:
    _reschedule(connection, alert, None)


def note_undelivered(connection: sa.Connection, alert: Alert) -> None:
    _reschedule(connection, alert, min(2**alert.tries, _LONGEST_WAIT) if alert.tries + 1 < _MOST_TRIES else None)


def _reschedule(connection: sa.Connection, alert: Alert, seconds: float | None) -> None:
    due_at = None if seconds is None else datetime.now(UTC) + timedelta(seconds=seconds)
    connection.execute(alerts.update().where(alerts.c.id == alert.id).values(due_at=due_at, tries=alert.tries + 1))


def _body(spending: Spending, percent: int) -> dict[str, Any]:
    (level, spender_id, _), limits = spending.spender, spending.limits
    # A seat's id may be used again, but a team's never is.
    owner = (
        f"{spender_id} {spending.seat.created_at}" if isinstance(spending, SeatSpending) else f"{level} {spender_id}"
    )
    who = "The whole gateway" if level is Level.OVERALL else f"{level.capitalize()} {spending.name}"
    occasion = f"{owner} {limits.period} {spending.period_start} {limits.budget_usd} {percent}"
    text = (
        f"{who} has reached {percent}% of its budget of {for_people(limits.budget or spending.spent)} a "
        f"{limits.period}: {for_people(spending.spent)} is spent. It resets at {spending.resets_at:%Y-%m-%d %H:%M} UTC."
    )
    return {
        "id": id_for(occasion),
        "type": "budget_threshold",
        "level": level,
        "seat": spending.name if level is Level.SEAT else None,
        "team": spending.name if level is Level.TEAM else None,
        "percent": percent,
        "budget_usd": limits.budget_usd,
        "spent_usd": exact(spending.spent),
        "period": limits.period,
        "resets_at": msgspec.to_builtins(spending.resets_at),
        "text": text,
    }
