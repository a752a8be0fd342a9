"""What a node shares with the others: the database, and Valkey if there is one."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import NamedTuple

from tailrace.gateway.accounts.limits.cluster import ClusterLimits
from tailrace.gateway.cache.history import MemoryHistory, ValkeyHistory
from tailrace.gateway.cache.tracker import PromptCaches
from tailrace.gateway.settings.current import Configuration, Current
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.leases import Leases, leases_in
from tailrace.gateway.store.sqlite.engine import SQLite
from tailrace.gateway.store.sqlite.integrity import checking_in_background
from tailrace.gateway.store.tables import fingerprint_key, installation_id
from tailrace.gateway.store.valkey import Valkey
from tailrace.gateway.streams.backend import StreamBackend
from tailrace.gateway.streams.sql_backend import SQLBackend
from tailrace.gateway.streams.valkey_backend import ValkeyBackend


class SharedStores(NamedTuple):
    node: str
    ledger_leases: Leases
    stream_backend: StreamBackend
    stream_leases: Leases
    """These are kept where the streams are, so a node that cannot reach its streams loses them to another."""
    cluster_limits: ClusterLimits | None
    prompt_caches: PromptCaches

    async def end_leases(self, node: str) -> None:
        for leases in (self.stream_leases, self.ledger_leases):
            await leases.end(node)


@asynccontextmanager
async def open_shared_stores(configuration: Current[Configuration], store: Store) -> AsyncIterator[SharedStores]:
    """Give this node a new id, and hold its leases for as long as the block runs."""
    redis_url, lease_timeout = configuration.now.settings.redis_url, configuration.now.settings.lease_timeout

    def retention() -> float:
        return configuration.now.settings.stream_retention

    node = f"node-{secrets.token_hex(6)}"
    check = checking_in_background(store.database) if isinstance(store.database, SQLite) else nullcontext()
    async with check, leases_in(store, node, lease_timeout) as leases:
        if not redis_url:
            caches = PromptCaches(MemoryHistory(), secrets.token_bytes(32))
            backend = SQLBackend(store, retention)
            yield SharedStores(node, leases, backend, leases, None, caches)
            await backend.delete_ended_requests()
            return
        name = await store.read(installation_id)
        async with (
            Valkey(redis_url, name, node, float(lease_timeout)) as valkey,
            ClusterLimits(valkey) as cluster_limits,
        ):
            caches = PromptCaches(ValkeyHistory(valkey), await store.read(fingerprint_key))
            yield SharedStores(node, leases, ValkeyBackend(valkey, retention), valkey, cluster_limits, caches)
