"""`tailrace seats import`."""

from decimal import Decimal
from typing import Annotated

from cyclopts import Parameter

from tailrace.billing.prices.money import for_people
from tailrace.cli.options.data import DataOptions
from tailrace.cli.options.input_file import read_input
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import Format, Output, print_rows
from tailrace.gateway.admin.csv_columns import Row
from tailrace.gateway.admin.seat_import.changes import ImportPlan, SeatChange, apply_import, plan_import
from tailrace.gateway.admin.seat_import.sheet import MAX_BYTES, BadRows, Sheet, read_sheet


def import_(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    dry_run: bool = False,
    output: Output = Output(),
    data: DataOptions = DataOptions(),
) -> None:
    """Make and change seats from a CSV file. If any row is wrong, nothing is changed.

    A blank cell or a missing column leaves that limit as it is, and `none` takes it off.

    Parameters
    ----------
    file
        The file, or - for stdin. Its header has seat, and any of team, budget and the other limits of `seats set`.
    dry_run
        Show what would change, and change nothing.
    """
    try:
        # Before the transaction, which keeps a gateway from writing.
        sheet = read_sheet(read_input(file, MAX_BYTES + 1))
        plan = _planned(sheet, data) if dry_run else _applied(sheet, data)
    except BadRows as bad:
        note(*bad.lines)
        raise
    if plan.changes or output.chosen != "table":
        rows = (_as_row(change, output.chosen) for change in plan.changes)
        print_rows(rows, ["row", "seat", "action", "changes"], output.chosen)
    note(*plan.warnings)
    new = sum(change.seat is None for change in plan.changes)
    counts = f"{new:,} new, {len(plan.changes) - new:,} changed and {plan.unchanged:,} unchanged"
    note(f"Seats in {data.settings().where}: {counts}.")
    if dry_run:
        note("This was a dry run, so nothing was saved.")


def _planned(sheet: Sheet, data: DataOptions) -> ImportPlan:
    with data.reading() as connection:
        return plan_import(data.transaction_on(connection), sheet)


def _applied(sheet: Sheet, data: DataOptions) -> ImportPlan:
    with data.creating() as transaction:
        plan = plan_import(transaction, sheet)
        apply_import(transaction, plan)
    return plan


def _as_row(change: SeatChange, format: Format) -> Row:
    row = {"row": change.row, "seat": change.name, "action": "change" if change.seat else "create"}
    if format == "json":
        return row | {"changes": change.differences}
    sides = ("from", "to") if change.seat else ("to",)
    parts = (
        f"{field.removesuffix('_usd')}: {' -> '.join(_in_words(field, values[side]) for side in sides)}"
        for field, values in change.differences.items()
    )
    return row | {"changes": "; ".join(parts) or None}


def _in_words(field: str, value: object) -> str:
    match value:
        case None:
            return "all" if field in ("models", "upstreams") else "none"
        case bool():
            return "yes" if value else "no"
        case tuple():
            return ",".join(value)
        case str() if field.endswith("_usd"):
            return for_people(Decimal(value))
    return str(value)
