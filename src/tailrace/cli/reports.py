"""`tailrace usage`, `tailrace requests` and `tailrace prune`."""

from decimal import Decimal
from functools import partial

import sqlalchemy as sa

from tailrace.billing.prices.money import for_people
from tailrace.cli.options.data import DataOptions, command_actor, given
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import Output, RowLimit, print_newest, print_rows
from tailrace.gateway.admin import reports
from tailrace.gateway.admin.csv_columns import COUNT_COLUMNS, RECORD_COLUMNS, Row, record_as_row
from tailrace.gateway.admin.maintenance import pruning
from tailrace.gateway.ledger.nodes import interrupt_dead_nodes
from tailrace.gateway.ledger.reading.lookup import list_records
from tailrace.gateway.ledger.reading.reports import (
    covered_by_reports,
    pruned_within,
    usage_by,
    usage_columns,
    usage_in_all,
)
from tailrace.gateway.ledger.reading.selection import Selection
from tailrace.gateway.ledger.record import Record

_TABLE_COLUMNS = ["created_at", "id", "seat", "model", "outcome", *COUNT_COLUMNS, "error_type", "cost_usd", "upstream"]


def usage(
    *,
    by: str = "seat",
    since: str | None = None,
    until: str | None = None,
    seat: str | None = None,
    output: Output = Output(),
    data: DataOptions = DataOptions(),
) -> None:
    """Show totals from the ledger.

    Parameters
    ----------
    by
        What each row stands for: seat, key, model, day (UTC) or session.
    since
        A date or time such as 2026-12-01 (UTC unless it says otherwise), or an age such as 7d or 12h.
    until
        The same for the end. A day or a month such as 2026-11 is included.
    seat
        Only this seat.
    """
    format, grouping = output.chosen, reports.read_grouping(by)
    columns = [name for name in usage_columns(grouping) if format != "table" or name != "unpriced"]
    with data.reading() as connection:
        selection = reports.read_selection(connection, given(seat=seat, since=since, until=until))
        if not print_rows(usage_by(connection, selection, grouping), columns, format):
            _note_none(data)
        elif format == "table":
            _note_total(connection, selection)
        if covered_by_reports(connection, selection) != selection:
            note("The period starts or ends inside a day that has been pruned, and all of that day is counted.")


def requests(
    *,
    since: str | None = None,
    until: str | None = None,
    seat: str | None = None,
    key: str | None = None,
    model: str | None = None,
    outcome: str | None = None,
    session: str | None = None,
    id: str | None = None,
    limit: RowLimit | None = None,
    output: Output = Output(),
    data: DataOptions = DataOptions(),
) -> None:
    """Show records from the ledger, newest first.

    Parameters
    ----------
    since
        A date or time such as 2026-12-01 (UTC unless it says otherwise), or an age such as 7d or 12h.
    until
        The same for the end. A day or a month such as 2026-11 is included.
    seat
        Only this seat.
    key
        Only this key, by its id or name.
    model
        Only those that asked for this model, or that it answered. Part of a name, such as opus, is enough.
    outcome
        Only those with this outcome, such as failed or recovered; unrecovered means all that broke for good.
    session
        Only this Claude Code session.
    id
        Only the request with this id, which is ours (trq_…) or an upstream's (req_…), as an SDK's error shows it.
    """
    format = output.chosen
    show = {"json": Record.to_dict, "csv": record_as_row, "table": _for_table}[format]
    columns = _TABLE_COLUMNS if format == "table" else RECORD_COLUMNS
    with data.reading() as connection:
        narrowing = given(key=key, model=model, outcome=outcome, session=session, id=id)
        selection, only = reports.read_search(connection, given(seat=seat, since=since, until=until) | narrowing)
        if not print_newest(partial(list_records, connection, selection, only=only), show, columns, format, limit):
            _note_none(data)
        if not only.id and (pruned := pruned_within(connection, selection)):
            note(reports.pruning_in_words(pruned))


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
