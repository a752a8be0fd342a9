"""The admin API. It reads a request, calls what the commands call, and writes JSON.

It may import what `console` may.
"""
