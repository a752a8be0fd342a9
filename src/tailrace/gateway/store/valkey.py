"""The connection to Valkey or Redis. All work is done by the Lua functions in `scripts/`, each of them atomically."""

from collections.abc import Collection
from functools import cache
from importlib.resources import files
from typing import Any, Self

from tailrace.config.values import RedisURL
from tailrace.gateway.store.errors import ValkeyError, needs_cluster_extra
from tailrace.gateway.store.leases import Heartbeat
from tailrace.problems import BadInput

_ANY = ""
# Renewals and appends have their own connections, so that the rush of readers from a dead node cannot delay them.
_CONNECTIONS = {"renew": 1, "append": 1, _ANY: 6}
_SECONDS = 5

Argument = str | bytes | int | float


class Valkey(Heartbeat):
    """A client that also holds this node's lease, for as long as the `async with` block runs."""

    def __init__(self, url: RedisURL, installation: str, node: str, lease_timeout: float) -> None:
        super().__init__(node, lease_timeout)
        try:
            from redis import ReadOnlyError, RedisError
            from redis.asyncio import BlockingConnectionPool, Redis
            from redis.asyncio.retry import Retry
            from redis.backoff import NoBackoff
        except ImportError as error:
            raise needs_cluster_extra("redis_url") from error
        self._name, self._prefix, self._failures = url.shown, f"tailrace:{installation}:", (RedisError, OSError)
        options: dict[str, Any] = dict.fromkeys(("timeout", "socket_timeout", "socket_connect_timeout"), _SECONDS)
        # After a failover the old primary keeps its connections, and has written nothing of what it refuses.
        options["retry"] = Retry(NoBackoff(), 1, (ReadOnlyError,))
        try:
            address = "redis" + url.removeprefix("valkey") if url.startswith("valkey") else url
            pools = {
                function: BlockingConnectionPool.from_url(address, max_connections=count, protocol=2, **options)
                for function, count in _CONNECTIONS.items()
            }
            # This does not connect, but it rejects an unknown option in the URL.
            pools[_ANY].connection_class(**pools[_ANY].connection_kwargs)
        except (TypeError, ValueError) as error:
            raise BadInput(f"redis_url: {error}") from error
        self._clients = {function: Redis.from_pool(pool) for function, pool in pools.items()}
        self._script = cache(lambda name: self._clients[_ANY].register_script(_source_of(name)))

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except BaseException:
            await self._close()
            raise

    async def __aexit__(self, *_: object) -> None:
        await super().__aexit__()
        await self._close()

    async def call(self, script: str, function: str, *arguments: Argument) -> Any:
        """Run a function of one of the files in `scripts`. It is never retried, since some are not idempotent."""
        client = self._clients.get(function, self._clients[_ANY])
        try:
            return await self._script(script)(args=[self._prefix, function, *arguments], client=client)
        except self._failures as error:
            raise ValkeyError(f"{self._name}: {str(error) or 'no answer'}") from None

    async def dead_among(self, names: Collection[str]) -> set[str]:
        return {*names} - {name.decode() for name in await self.call("leases", "living")} if names else set()

    async def _renew(self, *, evict: bool) -> None:
        await self.call("leases", "renew", self.node, self.timeout, int(evict))

    async def end(self, node: str) -> None:
        await self.call("leases", "leave", node)

    async def _close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


def _source_of(name: str) -> str:
    scripts = files("tailrace.gateway.store") / "scripts"
    parts = ((scripts / f"{part}.lua").read_text() for part in ("common", name))
    return "\n".join([*parts, "return api[ARGV[2]](unpack(ARGV, 3, math.min(#ARGV, 20)))"])
