"""Builds the simulator's answers: the default content, the continuation of a partial answer, and the events.

It does no I/O, and may import `protocol`, `simulator.requests`, `simulator.schemas` and `simulator.reply`.
"""
