"""Reading the limits of seats and teams, and setting the overall budget.

It imports the audit trail and the readers of fields, but none of the other actions.
"""
