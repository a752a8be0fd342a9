"""Setting the budget that covers the whole gateway."""

from msgspec.structs import asdict

from tailrace.gateway.accounts.limits.overall_budget import read_overall_budget, write_overall_budget
from tailrace.gateway.accounts.limits.seat_limits import Budget
from tailrace.gateway.admin.audit import AdminTransaction
from tailrace.gateway.admin.fields import Given, read_fields
from tailrace.gateway.admin.limits.values import BUDGET, with_changes


def change_overall_budget(transaction: AdminTransaction, given: Given) -> Budget:
    before = read_overall_budget(transaction.connection)
    after = with_changes(before, read_fields(given, BUDGET))
    write_overall_budget(transaction.connection, after)
    transaction.audit("budget.change", "overall", asdict(before), asdict(after))
    return after
