"""The limits of end users, seats, teams and the whole gateway, and the admission of each request against them all.

It may import what `accounts` may.
"""
