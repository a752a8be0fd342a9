"""Setting and showing the budget that covers the whole gateway."""

import sqlalchemy as sa
from msgspec.structs import asdict

from tailrace.gateway.accounts.limits.overall_budget import read_overall_budget, write_overall_budget
from tailrace.gateway.accounts.limits.seat_limits import Budget
from tailrace.gateway.accounts.limits.spending import OVERALL, Load, read_figures
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, read_fields
from tailrace.gateway.admin.limits.values import BUDGET, with_changes


def change_overall_budget(transaction: AdminTransaction, given: Given) -> Budget:
    before = read_overall_budget(transaction.connection)
    after = with_changes(before, read_fields(given, BUDGET))
    write_overall_budget(transaction.connection, after)
    transaction.audit("budget.change", "overall", asdict(before), asdict(after))
    return after


def show_overall_budget(connection: sa.Connection, load: Load | None = None) -> dict[str, object]:
    budget = read_overall_budget(connection)
    # Without a budget, the nodes do not count the gateway's load.
    return asdict(budget) | read_figures(connection, OVERALL, budget, None if budget.budget is None else load)
