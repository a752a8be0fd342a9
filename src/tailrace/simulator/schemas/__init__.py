"""JSON Schema: making up a value that fits one, and the rules for those that structured outputs take.

It does no I/O, and may import `simulator.requests`.
"""
