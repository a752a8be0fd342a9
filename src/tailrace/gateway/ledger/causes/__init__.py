"""Why spending changed: what each request's cost is made of, its daily totals, and the comparison of two periods.

Within the gateway it may import the rest of `ledger`, and `store`.
"""
