"""The upstreams' prompt caches: why a request missed, and which upstream holds a conversation. It keeps no text.

Within the gateway it may import `ledger` and the layers below it.
"""
