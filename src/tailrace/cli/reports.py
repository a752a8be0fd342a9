"""The commands that read the ledger, and those that take old records or a name out of it."""

from dataclasses import asdict, dataclass
from decimal import Decimal
from functools import partial
from typing import Annotated

import sqlalchemy as sa
from cyclopts import Parameter, validators
from msgspec.structs import replace

from tailrace.billing.prices.money import for_people
from tailrace.cli.options.data import DataOptions, command_actor, given
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import ROWS_IN_A_TABLE, Format, Output, RowLimit, print_newest, print_rows
from tailrace.gateway.admin import reports
from tailrace.gateway.admin.csv_columns import COUNT_COLUMNS, RECORD_COLUMNS, Row, record_as_row
from tailrace.gateway.admin.maintenance import erasure, pruning
from tailrace.gateway.ledger.nodes import interrupt_dead_nodes
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.reports import TAG, usage_columns, usage_in_all
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.ledger.reading.statement import STATEMENT_COLUMNS, statement_of
from tailrace.gateway.ledger.reading.sums import covered_by_reports, pruned_within
from tailrace.gateway.ledger.record import Record
from tailrace.gateway.store.paging import Page
from tailrace.problems import NotFound

_TABLE_COLUMNS = [
    *("created_at", "id", "seat", "model", "outcome", *COUNT_COLUMNS, "error_type", "cost_usd", "upstream"),
    "cache_miss_reason",
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Filters:
    since: str | None = None
    """A date or time such as 2026-12-01 (UTC unless it says otherwise), or an age such as 7d or 12h."""
    until: str | None = None
    """The same for the end. A day or a month such as 2026-11 is included."""
    seat: str | None = None
    """Only this seat."""
    team: str | None = None
    """Only what seats did while they were in this team, or with `none`, in no team."""
    key: str | None = None
    """Only this key, by its id or name."""
    end_user: str | None = None
    """Only this end user."""
    tag: list[str] | None = None
    """Only requests with all these tags, such as feature=search,env=prod."""
    session: str | None = None
    """Only this Claude Code session."""
    model: str | None = None
    """Only this model. Part of a name, such as opus, is enough."""
    upstream: str | None = None
    """Only this upstream."""

    def as_fields(self) -> dict[str, object]:
        return given(**asdict(self))


_NO_FILTERS = Filters()


def usage(
    *,
    by: list[str] | None = None,
    filters: Filters = _NO_FILTERS,
    sort: str | None = None,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10**12))] | None = None,
    output: Output = Output(),
    data: DataOptions = DataOptions(),
) -> None:
    """Show totals from the ledger.

    Parameters
    ----------
    by
        What each row stands for: seat (the default), team, key, end-user, tag:NAME, session, model, upstream, day or
        month (UTC). Several go together, as in team,model.
    sort
        The order of the rows: name, or cost for the costliest first.
    limit
        At most this many rows. A table by end user or tag shows the 50 costliest by default.
    """
    format = output.chosen
    with data.reading() as connection:
        query = reports.read_usage_query(connection, given(by=by or "seat", sort=sort) | filters.as_fields())
        columns = [name for name in usage_columns(query.by or "") if format != "table" or name != "unpriced"]
        may_be_long = format == "table" and any(name == "end_user" or name.startswith(TAG) for name in columns)
        if may_be_long and not sort:
            query = replace(query, costliest_first=True)
        rows = query.rows(connection, Page(limit or (ROWS_IN_A_TABLE if may_be_long else None)))
        if not (count := print_rows(rows, columns, format)):
            _note_none(data)
        elif format == "table":
            if rows.next and not limit:
                note(f"These are the {'costliest' if query.costliest_first else 'first'} {count}. --limit shows more.")
            _note_total(connection, query.selection)
        if covered_by_reports(connection, query.selection) != query.selection:
            note("The period starts or ends inside a day that has been pruned, and all of that day is counted.")


def requests(
    *,
    filters: Filters = _NO_FILTERS,
    outcome: str | None = None,
    id: str | None = None,
    sort: str | None = None,
    limit: RowLimit | None = None,
    output: Output = Output(),
    data: DataOptions = DataOptions(),
) -> None:
    """Show records from the ledger, newest first.

    Parameters
    ----------
    outcome
        Only those with this outcome, such as failed or recovered; unrecovered means all that broke for good.
    id
        Only the request with this id, which is ours (trq_…) or an upstream's (req_…), as an SDK's error shows it.
    sort
        The order of the records: time, or cost for the costliest first.
    """
    format = output.chosen
    show = {"json": Record.to_dict, "csv": record_as_row, "table": _for_table}[format]
    columns = _TABLE_COLUMNS if format == "table" else RECORD_COLUMNS
    with data.reading() as connection:
        fields = filters.as_fields() | given(outcome=outcome, id=id, sort=sort)
        selection, only = reports.read_search(connection, fields)
        listing = partial(list_records, connection, selection, only=only)
        if not print_newest(listing, show, columns, format, limit, "costliest" if only.sort == "cost" else "newest"):
            _note_none(data)
        if not only.id and (pruned := pruned_within(connection, selection)):
            note(reports.pruning_in_words(pruned))


def statement(
    *, month: str = "last month", team: str | None = None, format: Format = "csv", data: DataOptions = DataOptions()
) -> None:
    """Print a month's statement, by team and seat.

    Parameters
    ----------
    month
        A month in UTC, such as 2026-11 or "this month".
    team
        Only this team.
    format
        How to print it.
    """
    with data.reading() as connection:
        lines = statement_of(connection, reports.read_month(connection, given(month=month, team=team)))
    print_rows(lines, STATEMENT_COLUMNS, format)
    whole = lines[-1]
    note(f"From {whole['period_start']} to {whole['period_end']}, the total is ${Decimal(whole['amount_usd']):,}.")
    if not whole["final"]:
        note("This statement is not final, since the month has not ended or one of its requests is still running.")


def erase_end_user(name: str, /, *, seat: str | None = None, data: DataOptions = DataOptions()) -> None:
    """Erase an end user's name for good. Their spending stays in every total, under a random name.

    Parameters
    ----------
    name
        The end user, as requests name them.
    seat
        Only where this seat has used the name.
    """
    with data.store() as store:
        erased = erasure.erase_end_user(store, command_actor(), given(end_user=name, seat=seat))
    if not erased.kept_as:
        raise NotFound("no record, total, key or token has that end user; letter case counts")
    note(
        f"The name is erased, and reports now show {erased.kept_as}. Records that were changed: {erased.records:,}. "
        f"Keys that were changed: {erased.keys:,}. Browser tokens that were deleted: {erased.tokens:,}."
    )


def prune(*, before: str, data: DataOptions = DataOptions()) -> None:
    """Delete old records for good. Totals and budgets stay as they are.

    Parameters
    ----------
    before
        The first day to keep, such as 2026-12-01 (UTC), or an age such as 90d or 6mo. Only whole days are deleted.
    """
    with data.store() as store:
        interrupt_dead_nodes(store)
        pruned = pruning.prune(store, command_actor(), {"before": before})
    note(
        f"Records from before {pruned.before:%Y-%m-%d} that were deleted: {pruned.records:,}. The totals are unchanged."
    )
    if pruned.dropped_tags:
        note(pruned.dropped_tags_in_words())


def _for_table(record: Record) -> Row:
    return {**record_as_row(record), "model": record.model or record.requested_model}


def _note_none(data: DataOptions) -> None:
    note(f"No such requests are recorded in {data.settings().where}")


def _note_total(connection: sa.Connection, selection: Selection) -> None:
    totals = usage_in_all(connection, selection)
    amounts = totals.cost_usd, totals.estimated_cost_usd, totals.recovery_cost_usd
    cost, estimated, recovery = (for_people(Decimal(amount or 0)) for amount in amounts)
    if totals.cost_usd is not None:
        note(f"In all {cost}, of which {estimated} is estimated and {recovery} went on recovery.")
    if totals.unpriced:
        note(f"Requests that were recorded by a version without prices, and have no cost: {totals.unpriced:,}.")
