"""`tailrace budget`."""

from cyclopts import App

from tailrace.cli.accounts.limits import BudgetFlags, limits_in_words
from tailrace.cli.options.data import DataOptions
from tailrace.cli.output.messages import note
from tailrace.gateway.admin.limits.overall_budget import change_overall_budget

budget = App(name="budget", help="Set and show the overall budget, which covers the whole gateway.")

_NO_FLAGS = BudgetFlags()


@budget.command(name="set")
def set_(*, flags: BudgetFlags = _NO_FLAGS, data: DataOptions = DataOptions()) -> None:
    """Set what all seats together may spend. What is left out stays as it is."""
    changes = flags.changes()
    with data.changing() as transaction:
        overall = change_overall_budget(transaction, changes)
    note(f"The gateway as a whole has {limits_in_words(overall)}.", *transaction.warnings)
