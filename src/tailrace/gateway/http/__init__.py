"""Helpers for serving HTTP: reading a request, writing a response, and the limits on a caller's connection.

It defines no route. Within the gateway it may import `store`, `capacity` and `settings`.
"""
