"""Where the fingerprints of recent requests are kept: in this node's memory, or in Valkey for a cluster."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tailrace.gateway.store.errors import ValkeyError
from tailrace.gateway.store.valkey import Valkey

RETENTION = 24 * 3600
"""Far longer than any cache lives, so that a conversation which is taken up the next morning is still known."""

# About what the keys and the bookkeeping of one entry take, in Python as in Valkey.
_OVERHEAD = 1000
_SECONDS_FOR_VALKEY = 1.0


class Found(NamedTuple):
    key: bytes
    entry: bytes


class History(Protocol):
    """Several keys lead to each entry, and a key leads to the latest entry that was kept under it."""

    async def find(self, keys: Sequence[bytes]) -> Found | None:
        """Return the entry of the first key that has one."""

    async def keep(self, keys: Sequence[bytes], entry: bytes, max_size: int) -> None:
        """The oldest entries make room for it. Its first key is its name, and replaces an entry of that name."""


class _Kept(NamedTuple):
    keys: Sequence[bytes]
    entry: bytes
    expires_at: float


class MemoryHistory:
    def __init__(self) -> None:
        self._entries: OrderedDict[bytes, _Kept] = OrderedDict()
        self._by_key: dict[bytes, _Kept] = {}
        self._size = 0

    async def find(self, keys: Sequence[bytes]) -> Found | None:
        now = time.time()
        while self._entries and (oldest := next(iter(self._entries.values()))).expires_at < now:
            self._drop(oldest.keys[0])
        return next((Found(key, self._by_key[key].entry) for key in keys if key in self._by_key), None)

    async def keep(self, keys: Sequence[bytes], entry: bytes, max_size: int) -> None:
        if keys[0] in self._entries:
            self._drop(keys[0])
        kept = self._entries[keys[0]] = _Kept(keys, entry, time.time() + RETENTION)
        self._by_key |= dict.fromkeys(keys, kept)
        self._size += len(entry) + _OVERHEAD
        while self._size > max_size:
            self._drop(next(iter(self._entries)))

    def _drop(self, name: bytes) -> None:
        kept = self._entries.pop(name)
        self._size -= len(kept.entry) + _OVERHEAD
        for key in kept.keys:
            if self._by_key.get(key) is kept:
                del self._by_key[key]


class ValkeyHistory:
    """Both methods raise a ValkeyError, and sooner than other calls do, since a request can do without them."""

    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey

    async def find(self, keys: Sequence[bytes]) -> Found | None:
        found = await self._call("find", *(key.hex() for key in keys))
        return Found(bytes.fromhex(found[0].decode()), found[1]) if found else None

    async def keep(self, keys: Sequence[bytes], entry: bytes, max_size: int) -> None:
        await self._call("keep", entry, len(entry) + _OVERHEAD, int(max_size), RETENTION, *(key.hex() for key in keys))

    async def _call(self, function: str, *arguments: str | bytes | int) -> list[bytes] | None:
        if not self._valkey.up:
            raise ValkeyError("Valkey is down")
        try:
            async with asyncio.timeout(_SECONDS_FOR_VALKEY):
                result: list[bytes] | None = await self._valkey.call("fingerprints", function, *arguments)
        except TimeoutError:
            raise ValkeyError("Valkey is slow") from None
        return result
