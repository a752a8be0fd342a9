"""The connection to Valkey or Redis. All work is done by the Lua functions in `scripts/`, each of them atomically."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from functools import cache, partial
from hashlib import sha1
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tailrace.config.values import RedisURL
from tailrace.gateway.store.errors import ValkeyError, needs_cluster_extra
from tailrace.gateway.store.leases import Heartbeat
from tailrace.gateway.store.turns import Turns
from tailrace.problems import BadInput

if TYPE_CHECKING:
    from redis.asyncio import Connection

_ANY = ""
# Renewals, appends and polls have their own connections, so that a dead node's returning readers cannot delay them.
_CONNECTIONS = {"renew": 1, "append": 1, "poll": 1, _ANY: 6}
_SECONDS = 5

Argument = str | bytes | int | float


class _Script(NamedTuple):
    source: bytes
    digest: str


class Valkey(Heartbeat):
    """A client that also holds this node's lease, for as long as the `async with` block runs."""

    def __init__(self, url: RedisURL, installation: str, node: str, lease_timeout: float) -> None:
        super().__init__(node, lease_timeout)
        try:
            from redis.asyncio import ConnectionPool, Redis
            from redis.exceptions import NoScriptError, ReadOnlyError, RedisError, ResponseError
        except ImportError as error:
            raise needs_cluster_extra("redis_url") from error
        self._name, self._prefix, self._failures = url.shown, f"tailrace:{installation}:", (RedisError, OSError)
        self._refusal, self._no_script, self._read_only = ResponseError, NoScriptError, ReadOnlyError
        address = "redis" + url.removeprefix("valkey") if url.startswith("valkey") else url
        options: dict[str, Any] = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _SECONDS)
        new_pool = partial(ConnectionPool.from_url, address, protocol=2, **options)
        try:
            pool = new_pool()
            # This does not connect, but it rejects an unknown option in the URL.
            pool.connection_class(**pool.connection_kwargs)
        except (TypeError, ValueError) as error:
            raise BadInput(f"redis_url: {error}") from error
        self._subscriber, self._seconds = Redis.from_pool(pool), pool.connection_kwargs["socket_timeout"]
        # Calls go straight to these, under one timeout, since the client's layers and timers would double their CPU.
        self._pools = {queue: new_pool() for queue in _CONNECTIONS}
        for pool in self._pools.values():
            pool.connection_kwargs["socket_timeout"] = None
        self._turns = {queue: Turns(count, ValkeyError) for queue, count in _CONNECTIONS.items()}

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except BaseException:
            await self._close()
            raise

    async def __aexit__(self, *_: object) -> None:
        await super().__aexit__()
        await self._close()

    async def call(self, script: str, function: str, *arguments: Argument, queue: str | None = None) -> Any:
        """Run a function of one of the files in `scripts`. It is never retried, since some are not idempotent."""
        queue = queue or (function if function in _CONNECTIONS else _ANY)
        async with self._turns[queue]:
            try:
                async with asyncio.timeout(self._seconds):
                    # After a failover the old primary keeps its connections, and has written nothing that it refuses.
                    with suppress(self._read_only):
                        return await self._run(queue, script, function, arguments)
                    return await self._run(queue, script, function, arguments)
            except self._failures as error:
                if not isinstance(error, self._refusal):
                    self._turns[queue].fail_waiting(self._reason_for(error))
                raise ValkeyError(self._reason_for(error)) from None

    async def messages(self, channel: str) -> AsyncIterator[bytes]:
        """Subscribe to a channel, on a connection of its own."""
        try:
            async with self._subscriber.pubsub(ignore_subscribe_messages=True) as subscription:
                await subscription.subscribe(self._prefix + channel)
                while True:
                    if message := await subscription.get_message(timeout=_SECONDS):
                        yield message["data"]
        except self._failures as error:
            raise ValkeyError(self._reason_for(error)) from None

    async def dead_among(self, names: Collection[str]) -> set[str]:
        return {*names} - {name.decode() for name in await self.call("leases", "living")} if names else set()

    async def _renew(self, *, evict: bool) -> None:
        await self.call("leases", "renew", self.node, self.timeout, int(evict))

    async def end(self, node: str) -> None:
        await self.call("leases", "leave", node)

    async def _run(self, queue: str, name: str, function: str, arguments: tuple[Argument, ...]) -> Any:
        pool, script = self._pools[queue], _script_named(name)
        command = "EVALSHA", script.digest, 0, self._prefix, function, *arguments
        connection = await pool.get_connection()  # type: ignore[no-untyped-call]
        try:
            with suppress(self._no_script):
                return await _ask(connection, *command)
            await _ask(connection, "SCRIPT", "LOAD", script.source)
            return await _ask(connection, *command)
        except self._read_only:
            await connection.disconnect()
            raise
        finally:
            await pool.release(connection)

    def _reason_for(self, error: Exception) -> str:
        return f"{self._name}: {str(error) or 'no answer'}"

    async def _close(self) -> None:
        await self._subscriber.aclose()
        for pool in self._pools.values():
            await pool.aclose()


async def _ask(connection: "Connection", *command: Argument) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()


@cache
def _script_named(name: str) -> _Script:
    scripts = files("tailrace.gateway.store") / "scripts"
    parts = ((scripts / f"{part}.lua").read_text() for part in ("common", name))
    source = "\n".join([*parts, "return api[ARGV[2]](unpack(ARGV, 3, math.min(#ARGV, 20)))"]).encode()
    return _Script(source, sha1(source, usedforsecurity=False).hexdigest())
