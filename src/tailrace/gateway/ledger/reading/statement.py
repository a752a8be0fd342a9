"""A month's statement for finance: what each seat and team spent, in cents that add up to the total."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal
from itertools import groupby
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict

from tailrace.billing.prices.money import EXACT, total
from tailrace.gateway.ledger.reading.reports import usage_by, usage_in_all
from tailrace.gateway.ledger.reading.selection import DAY, Selection
from tailrace.gateway.store.tables import requests
from tailrace.protocol.message.usage import Tokens

_FIGURES = ("requests", *Tokens.__struct_fields__, "cost_usd", "estimated_cost_usd", "recovery_cost_usd", "unpriced")
STATEMENT_COLUMNS = ["period_start", "period_end", "final", "line", "team", "seat", "amount_usd", *_FIGURES]

_Line = dict[str, Any]
_CENT = Decimal("0.01")


def statement_of(connection: sa.Connection, month: Selection) -> list[_Line]:
    """Return a line for each seat in each team, one for each team after its seats, and last the total."""
    assert month.since
    assert month.until
    running = sa.select(requests.c.id).where(
        *month.conditions(~requests.c.totalled, requests.c.running_on.is_not(None))
    )
    is_final = month.until <= datetime.now(UTC) and not connection.scalar(running.limit(1))
    period = {"period_start": month.since.date(), "period_end": (month.until - DAY).date(), "final": is_final}
    lines = ({"team": None, "seat": None} | period | line for line in _lines(connection, month))
    return [{name: line[name] for name in STATEMENT_COLUMNS} for line in lines]


def _lines(connection: sa.Connection, month: Selection) -> Iterator[_Line]:
    whole = asdict(usage_in_all(connection, month))
    amount = _cost(whole).quantize(_CENT, ROUND_HALF_UP, EXACT)
    teams = _sharing(amount, list(usage_by(connection, month, "team")))
    by_seat = usage_by(connection, month, "team,seat")
    seats = {team: list(own) for team, own in groupby(by_seat, lambda row: row["team"])}
    for team in teams:
        yield from (seat | {"line": "seat"} for seat in _sharing(Decimal(team["amount_usd"]), seats[team["team"]]))
        if any(seats):
            yield team | {"line": "team"}
    yield whole | {"line": "total", "amount_usd": f"{amount:f}"}


def _sharing(amount: Decimal, lines: Sequence[_Line]) -> list[_Line]:
    """Round each line down, and give the cents that are left to those that lost the most by it."""
    amounts = [_cost(line).quantize(_CENT, ROUND_DOWN, EXACT) for line in lines]
    losers = sorted(range(len(lines)), key=lambda at: amounts[at] - _cost(lines[at]))
    for at in losers[: int((amount - total(amounts)) / _CENT)]:
        amounts[at] += _CENT
    return [line | {"amount_usd": f"{share:f}"} for line, share in zip(lines, amounts, strict=True)]


def _cost(line: _Line) -> Decimal:
    return Decimal(line["cost_usd"] or 0)
