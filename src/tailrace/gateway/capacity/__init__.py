"""The caps on what a node holds: connections, request bodies and stored streams, and each seat's share of them.

The process that keeps large bodies off the event loop is here too. Within the gateway it may import `settings`.
"""
