"""Several nodes behind one port. Start with `supervisor.py`; `worker.py` is the other end.

The supervisor owns the port and the signals, and passes each connection to a worker, which is a process with an
ordinary node in it. Workers share limits and streams through the stores, as in any cluster. They ask the supervisor
only for what must cover the whole port: readiness, metrics and a reload. It may import all of the gateway.
"""
