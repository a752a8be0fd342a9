"""The simulator's prompt cache. It may import `simulator.requests`.

The gateway's diagnosis is tested against it, so the two share no code.
"""
