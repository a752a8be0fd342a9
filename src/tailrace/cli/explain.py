"""`tailrace explain`, which says why spending changed."""

import json as json_module
from collections.abc import Iterator, Sequence

import msgspec

from tailrace.cli.options.data import DataOptions, given
from tailrace.gateway.admin.reports import explanation_of
from tailrace.gateway.ledger.causes.comparison import AvoidableMiss, Comparison, Period
from tailrace.gateway.ledger.causes.wording import TITLES
from tailrace.text import one_line

_DRIVERS_SHOWN = 3


def explain(
    *,
    since: str | None = None,
    until: str | None = None,
    seat: str | None = None,
    team: str | None = None,
    json: bool = False,
    data: DataOptions = DataOptions(),
) -> None:
    """Say why spending changed, by comparing a period with the one before it.

    Parameters
    ----------
    since
        The period's start: a date or time such as 2026-12-01 (UTC unless it says otherwise), or an age such as 30d.
        By default, the period is 7 days long.
    until
        The same for its end, which is now by default. A day or a month such as 2026-11 is included.
    seat
        Only this seat. The end users whose spending changed most are then listed too.
    team
        Only what seats did while they were in this team, or with `none`, in no team.
    json
        Print JSON, with exact amounts.
    """
    with data.reading() as connection:
        report = explanation_of(connection, given(since=since, until=until, seat=seat, team=team))
    if json:
        print(json_module.dumps(msgspec.to_builtins(report), indent=2))
        return
    for line in _lines(report):
        print(one_line(line))


def _lines(report: Comparison) -> Iterator[str]:
    dollars = report.dollars
    yield report.summary
    yield f"This period is {_span(report.period)} UTC, and the earlier one is {_span(report.earlier_period)}."
    yield from report.notes
    if causes := report.rounded():
        width = max(len(report.signed(amount)) for amount in (report.change_usd, *(one.change_usd for one in causes)))
        yield ""
        for line in causes:
            yield f"{report.signed(line.change_usd):>{width}}  {TITLES[line.cause]}"
            drivers = line.drivers[:_DRIVERS_SHOWN]
            rows = [(one.change_usd, f"{_who(one.seat, one.team, one.model)}: {one.detail}") for one in drivers]
            yield from _column(report, rows, width + 4)
        yield f"{report.signed(report.change_usd):>{width}}  In all"
    if report.end_users:
        yield from ("", "The end users whose spending changed most:")
        rows = [
            (one.change_usd, f"{one.end_user}, from {dollars(one.earlier_cost_usd)} to {dollars(one.cost_usd)}")
            for one in report.end_users
        ]
        yield from _column(report, rows, 2)
    if misses := report.misses_shown():
        yield from ("", "The costliest cache misses of this period that could have been avoided:")
        for miss in misses:
            yield from _miss(miss, dollars(miss.cost_usd))


def _column(report: Comparison, rows: Sequence[tuple[str, str]], indent: int) -> Iterator[str]:
    width = indent + max((len(report.signed(amount)) for amount, _ in rows), default=0)
    return (f"{report.signed(amount):>{width}}  {words}" for amount, words in rows)


def _miss(miss: AvoidableMiss, cost: str) -> Iterator[str]:
    place = f" at {miss.place}" if miss.place else ""
    count = f"{miss.requests:,} request{'s' * (miss.requests != 1)}"
    yield f"  {cost}  {_who(miss.seat, miss.team)}: {miss.reason}{place}, in {count}"
    yield f"    Fix: {miss.fix}"
    if miss.example:
        yield f"    Example: tailrace requests --id {miss.example}"


def _who(seat: str, team: str | None, model: str | None = None) -> str:
    return seat + (f" (team {team})" if team else "") + (f", {model}" if model else "")


def _span(period: Period) -> str:
    return f"{period.since:%Y-%m-%d %H:%M} to {period.until:%Y-%m-%d %H:%M}"
