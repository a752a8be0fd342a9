"""The report that compares a period with the one before it, and says why the spending changed."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import TypeVar

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.billing.prices.money import EXACT, ZERO, exact, total
from tailrace.gateway.ledger.cache_miss import MissReason
from tailrace.gateway.ledger.causes.period import PeriodUse, SeatUse
from tailrace.gateway.ledger.causes.split import Cause, Share, split
from tailrace.gateway.ledger.causes.tally import Tally
from tailrace.gateway.ledger.causes.wording import IN_A_SENTENCE, what_changed
from tailrace.gateway.ledger.measures import sum_of
from tailrace.gateway.ledger.reading.selection import DAY, Selection, midnight_before
from tailrace.gateway.ledger.reading.sums import rows_to_sum
from tailrace.gateway.ledger.rows import pruned_before
from tailrace.gateway.store.scope import Scope
from tailrace.gateway.store.tables import item_totals, requests, seats, teams

_MOST_LISTED = 5

_K = TypeVar("_K")


class Period(msgspec.Struct, frozen=True):
    since: datetime
    until: datetime
    cost_usd: str
    estimated_cost_usd: str


class Driver(msgspec.Struct, frozen=True):
    seat: str
    team: str | None
    model: str | None
    change_usd: str
    detail: str


class CauseLine(msgspec.Struct, frozen=True):
    cause: Cause
    change_usd: str
    drivers: list[Driver]


class EndUserChange(msgspec.Struct, frozen=True):
    end_user: str
    earlier_cost_usd: str
    cost_usd: str
    change_usd: str


class AvoidableMiss(msgspec.Struct, frozen=True):
    reason: MissReason
    at: str | None
    seat: str
    team: str | None
    requests: int
    tokens: int
    cost_usd: str
    example: str | None
    fix: str

    @property
    def place(self) -> str | None:
        """`at`, if it says more than the reason does."""
        return None if self.reason == f"{self.at}_changed" else self.at


class Comparison(msgspec.Struct, frozen=True):
    summary: str
    period: Period
    earlier_period: Period
    change_usd: str
    causes: list[CauseLine]
    """All of them, in the order of `Cause`."""
    end_users: list[EndUserChange] | None
    cache_misses: list[AvoidableMiss]
    notes: list[str]

    @property
    def largest_first(self) -> list[CauseLine]:
        """The causes in which any seat has a part. Those that went the way of the whole change come first."""
        way = -1 if Decimal(self.change_usd) < 0 else 1
        return sorted((line for line in self.causes if line.drivers), key=lambda line: -way * Decimal(line.change_usd))

    def rounded(self) -> list[CauseLine]:
        """Return the causes for people, without what rounds to nothing. They add up to the rounded change."""
        exactly = {line.cause: Decimal(line.change_usd) for line in self.largest_first}
        amounts = {cause: amount.quantize(self._unit) for cause, amount in exactly.items()}
        lacking = Decimal(self.change_usd).quantize(self._unit) - total(amounts.values())
        furthest = sorted(amounts, key=lambda cause: (amounts[cause] - exactly[cause]) * lacking)
        for cause in furthest[: int(abs(lacking) / self._unit)]:
            amounts[cause] += self._unit.copy_sign(lacking)
        lines = (
            CauseLine(
                line.cause,
                exact(amounts[line.cause]),
                [one for one in line.drivers if Decimal(one.change_usd).quantize(self._unit)],
            )
            for line in self.largest_first
        )
        return [line for line in lines if line.drivers or amounts[line.cause]]

    def main_cause_in_words(self) -> str:
        main = (self.rounded() or self.largest_first)[0]
        is_offset = abs(Decimal(main.change_usd)) > abs(Decimal(self.change_usd).quantize(self._unit))
        offset = ", which other causes partly offset" if is_offset else ""
        return f"The main cause is {IN_A_SENTENCE[main.cause]} ({self.signed(main.change_usd)}){offset}."

    def misses_shown(self) -> list[AvoidableMiss]:
        return [miss for miss in self.cache_misses if Decimal(miss.cost_usd).quantize(self._unit)]

    def dollars(self, amount: str | Decimal) -> str:
        """Every amount in a report has the same number of places, so that it reads the same wherever it stands."""
        return f"${abs(Decimal(amount).quantize(self._unit)):,}"

    def signed(self, amount: str) -> str:
        shown = Decimal(amount).quantize(self._unit)
        return f"{'-' if shown < 0 else '+' if shown else ''}{self.dollars(amount)}"

    @property
    def _unit(self) -> Decimal:
        largest = max(abs(Decimal(line.change_usd)) for line in self.causes) or Decimal(self.period.cost_usd)
        return Decimal("0.01" if largest * 10 >= 1 else "0.0001" if largest * 1000 >= 1 else "0.000001")


def compare_with_period_before(connection: sa.Connection, selection: Selection, now: datetime) -> Comparison:
    """The selection has a start in the past. It may also have an end, a seat, a team and a scope."""
    assert selection.since
    since, until, notes = selection.since, min(selection.until or now, now), []
    pruned, edges = pruned_before(connection), (_start_before(since, until), since, until)
    if pruned and any(midnight_before(edge) < edge < pruned for edge in edges):
        since = midnight_before(since)
        until = max(midnight_before(until), since + DAY)
        notes.append("Whole days are compared, because only daily totals remain of the records that were pruned.")
    earlier = replace(selection, since=(start := _start_before(since, until)), until=since)
    if since - start != until - since:
        notes.append(f"Whole months are compared: {(until - since).days} days with {(since - start).days}.")
    # With no end, today comes from its totals.
    later = replace(selection, since=since, until=None if until == now else until)
    report = compare(connection, earlier, later, until)
    end_users = None if selection.seat_id is None else _end_users(connection, earlier, later)
    return replace(report, end_users=end_users, notes=[*notes, *_notes(connection, report, selection.scope)])


def _start_before(since: datetime, until: datetime) -> datetime:
    """Whole months are compared with whole months, so that both totals are those of the statements."""
    if not all(end == midnight_before(end) and end.day == 1 for end in (since, until)):
        return since - (until - since)
    first, after = (end.year * 12 + end.month - 1 for end in (since, until))
    year, month = divmod(first - (after - first), 12)
    return since.replace(year=year, month=month + 1)


def compare(connection: sa.Connection, earlier: Selection, later: Selection, until: datetime) -> Comparison:
    tallies: dict[Selection, Tally] = {}
    before, after = PeriodUse(connection, earlier, tallies), PeriodUse(connection, later, tallies)
    uses = {
        seat_id: (before.seats.get(seat_id, SeatUse()), after.seats.get(seat_id, SeatUse()))
        for seat_id in sorted({*before.seats, *after.seats})
    }
    shares: dict[Cause, dict[int, Share]] = {cause: {} for cause in Cause}
    for seat_id, pair in uses.items():
        for cause, share in split(*pair).items():
            shares[cause][seat_id] = share
    causes = [_line(connection, cause, by_seat, uses) for cause, by_seat in shares.items()]
    period, earlier_period = _period(later, after, until), _period(earlier, before, until)
    change = EXACT.subtract(Decimal(period.cost_usd), Decimal(earlier_period.cost_usd))
    misses = list(_costliest_misses(connection, after))
    report = Comparison("", period, earlier_period, exact(change), causes, None, misses, [])
    return replace(report, summary=_summary(report))


def _names(connection: sa.Connection, seat_id: int, team_id: int) -> tuple[str, str | None]:
    team = sa.select(teams.c.name).where(teams.c.id == team_id).scalar_subquery()
    seat_name, team_name = connection.execute(sa.select(seats.c.name, team).where(seats.c.id == seat_id)).one()
    return seat_name, team_name


def _period(selection: Selection, use: PeriodUse, until: datetime) -> Period:
    assert selection.since
    cost, estimated = total(one.cost for one in use.seats.values()), total(one.estimated for one in use.seats.values())
    return Period(selection.since, selection.until or until, exact(cost), exact(estimated))


def _line(
    connection: sa.Connection, cause: Cause, by_seat: Mapping[int, Share], uses: Mapping[int, tuple[SeatUse, SeatUse]]
) -> CauseLine:
    drivers, change = [], total(share.amount for share in by_seat.values())
    for seat_id in _largest({seat_id: share.amount for seat_id, share in by_seat.items()}, change):
        (before, after), (amount, model) = uses[seat_id], by_seat[seat_id]
        by_team = after.by_team or before.by_team
        seat, team = _names(connection, seat_id, max(by_team, key=lambda team_id: by_team[team_id].cost))
        drivers.append(Driver(seat, team, model, exact(amount), what_changed(cause, model, before, after)))
    return CauseLine(cause, exact(change), drivers)


def _largest(amounts: Mapping[_K, Decimal], change: Decimal) -> list[_K]:
    """Return the few that moved most, either way. Those that went the way of `change` come first."""
    found = heapq.nlargest(_MOST_LISTED, (key for key in amounts if amounts[key]), lambda key: abs(amounts[key]))
    return sorted(found, key=lambda key: amounts[key] * change < 0)


def _costliest_misses(connection: sa.Connection, use: PeriodUse) -> Iterator[AvoidableMiss]:
    costs = {miss: sums.cost for miss, sums in use.misses.items() if MissReason(miss.reason).is_avoidable}
    for miss in _largest(costs, ZERO):
        sums, reason = use.misses[miss], MissReason(miss.reason)
        # It may have been pruned.
        example = connection.scalar(sa.select(requests.c.id).where(requests.c.id == sums.example))
        seat, team = _names(connection, miss.seat_id, miss.team_id)
        yield AvoidableMiss(
            reason, miss.at or None, seat, team, sums.count, sums.tokens, exact(sums.cost), example, reason.fix
        )


def _end_users(connection: sa.Connection, earlier: Selection, later: Selection) -> list[EndUserChange]:
    def costs_in(selection: Selection) -> defaultdict[str, Decimal]:
        rows = rows_to_sum(connection, selection, ["end_user"], ["cost_usd"]).c
        sums = sa.select(rows.end_user, sum_of("cost_usd", rows.cost_usd)).group_by(rows.end_user)
        return defaultdict(Decimal, {name: Decimal(cost or 0) for name, cost in connection.execute(sums) if name})

    before, after = costs_in(earlier), costs_in(later)
    changes = {name: EXACT.subtract(after[name], before[name]) for name in sorted({*before, *after})}
    return [
        EndUserChange(name, exact(before[name]), exact(after[name]), exact(changes[name]))
        for name in _largest(changes, total(changes.values()))
    ]


def _summary(report: Comparison) -> str:
    change, now, then = map(Decimal, (report.change_usd, report.period.cost_usd, report.earlier_period.cost_usd))
    if not change:
        return f"Spending stayed at {report.dollars(now)}." if now else "Nothing was spent in either period."
    share = f" ({abs(change) / then:,.0%})" if abs(change) * 200 > then > 0 else ""
    return (
        f"Spending {'rose' if change > 0 else 'fell'} by {report.dollars(change)}{share}, "
        f"from {report.dollars(then)} to {report.dollars(now)}. {report.main_cause_in_words()}"
    )


def _notes(connection: sa.Connection, report: Comparison, scope: Scope) -> Iterator[str]:
    days = sa.select(item_totals.c.day).where(*scope.conditions(item_totals.c.team_id, item_totals.c.seat_id))
    earlier, first_day = report.earlier_period, connection.scalar(days.order_by(item_totals.c.day).limit(1))
    if not Decimal(earlier.cost_usd):
        if report.largest_first:
            yield "Nothing was spent in the earlier period, so all of the change counts as new requests."
    elif first_day and first_day > earlier.since.date():
        yield f"The first spending on record is on {first_day}, after the earlier period began."
    now, then = (Decimal(one.estimated_cost_usd) for one in (report.period, earlier))
    if now or then:
        yield f"Estimates make up {report.dollars(now)} of this period, and {report.dollars(then)} of the earlier one."
