"""Searching the audit trail, and what a member does with their own seat.

It may import the other actions, and none of them imports it.
"""
