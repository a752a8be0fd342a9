"""The event log of resumable streams, which is kept in the database or in Valkey until it expires.

Start with `log.py`, which the rest of the gateway calls; `backend.py` says what is stored and how nodes share it.
Within the gateway it may import `store`, `capacity` and `settings`.
"""
