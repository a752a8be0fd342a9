"""Reading the ledger back: lists of records, reports and charts.

Within the gateway it may import the rest of `ledger`, and `store`.
"""
