"""`tailrace budget`."""

import msgspec
from cyclopts import App

from tailrace.cli.accounts.limits import BudgetFlags, limits_in_words
from tailrace.cli.options.data import DataOptions
from tailrace.cli.output.messages import note
from tailrace.cli.output.tables import Output, print_rows
from tailrace.gateway.admin.limits.overall_budget import change_overall_budget, show_overall_budget
from tailrace.protocol.wire.strict_json import dumps

budget = App(name="budget", help="Set and show the overall budget, which covers the whole gateway.")

_NO_FLAGS = BudgetFlags()
_COLUMNS = ["budget_usd", "period", "budget_rule", "spent_usd", "remaining_usd", "resets_at"]


@budget.command(name="set")
def set_(*, flags: BudgetFlags = _NO_FLAGS, data: DataOptions = DataOptions()) -> None:
    """Set what all seats together may spend. What is left out stays as it is."""
    changes = flags.changes()
    with data.changing() as transaction:
        overall = change_overall_budget(transaction, changes)
    note(f"The gateway as a whole has {limits_in_words(overall)}.", *transaction.warnings)


@budget.command
def show(*, output: Output = Output(), data: DataOptions = DataOptions()) -> None:
    """Show the overall budget, and what all seats have spent in its present period."""
    with data.reading() as connection:
        overall = show_overall_budget(connection)
    if output.chosen == "json":
        print(dumps(msgspec.to_builtins(overall)).decode())
    else:
        print_rows([overall], _COLUMNS, output.chosen)
