"""The caps on what a node holds: connections, request bodies and stored streams, and each seat's share of them.

It does no I/O for a request. Within the gateway it may import `settings`.
"""
