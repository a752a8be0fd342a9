"""The commands for seats, teams and the overall budget, and the flags and sentences about limits that they share.

It imports `options`, `output` and the gateway.
"""
