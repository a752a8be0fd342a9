"""The stream backend that uses Valkey. `store/scripts/streams.lua` does the work, and lists the keys."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

import msgspec

from tailrace.gateway.store.errors import ValkeyError
from tailrace.gateway.store.valkey import Argument, Valkey
from tailrace.gateway.streams.backend import (
    IDEMPOTENCY_LIFETIME,
    PAGE_SIZE,
    PIECE_SIZE,
    UNKNOWN_SEAT,
    Batch,
    Followed,
    ReadRange,
    StreamIdentity,
    StreamRow,
    StreamStatus,
    pieces_of,
)
from tailrace.gateway.streams.numbering import events_after

_DELETED_AT_ONCE = 200
_SECONDS_BETWEEN_SUBSCRIPTIONS = 1


class ValkeyBackend:
    store_name = ValkeyError.store_name

    def __init__(self, valkey: Valkey, retention: Callable[[], float], queue: str | None = None) -> None:
        self._call, self._retention = partial(valkey.call, "streams", queue=queue), retention
        self._valkey, self._lease_timeout = valkey, valkey.timeout
        self._is_unsubscribed = asyncio.Event()

    def for_polling(self) -> Self:
        return type(self)(self._valkey, self._retention, "poll")

    async def create(self, identity: StreamIdentity, node: str, request: bytes | None) -> StreamRow | None:
        if request and len(request) > PIECE_SIZE:
            for offset, piece in pieces_of(request):
                await self._call("add_piece", identity.id, len(request), offset, piece)
            request = b""
        fields = (
            identity.id,
            msgspec.json.encode(identity),
            identity.idempotency_digest or "",
            node,
            self._lease_timeout,
        )
        return _parse_row(await self._call("claim", *fields, int(request is not None), request or b""))

    async def find_repeated(self, identity: StreamIdentity) -> StreamRow | None:
        return _parse_row(await self._call("repeated", identity.idempotency_digest or ""))

    async def find(self, stream_id: str) -> StreamRow | None:
        return _parse_row(await self._call("find", stream_id))

    async def append(self, batches: Sequence[Batch]) -> set[str]:
        fields: list[Argument] = []
        for batch in batches:
            fields += (
                batch.stream.id,
                batch.stream.epoch,
                batch.after_id,
                batch.last_id,
                batch.events,
                batch.outcome or "",
            )
        return await self._call_for_set(
            "append", float(self._retention()), int(IDEMPOTENCY_LIFETIME.total_seconds()), *fields
        )

    async def read(self, ranges: Sequence[ReadRange]) -> list[Batch]:
        fields: list[Argument] = []
        for wanted in ranges:
            fields += wanted.stream.id, wanted.after_id, wanted.up_to_id
        return [
            Batch(wanted.stream, wanted.after_id, int(last_id), events_after(wanted.after_id, events))
            for wanted, (last_id, events) in zip(ranges, await self._call("read", PAGE_SIZE, *fields), strict=True)
        ]

    async def statuses(self, stream_ids: Collection[str]) -> dict[str, StreamStatus]:
        return _parse_statuses(stream_ids, await self._call("states", *stream_ids))

    async def follow(self, stream_ids: Collection[str]) -> Followed:
        is_subscribed, states = await self._call("follow", self._valkey.node, *stream_ids)
        if not is_subscribed:
            self._is_unsubscribed.set()
        notified = {stream_id for stream_id, state in zip(stream_ids, states, strict=True) if state[-1]}
        return Followed(_parse_statuses(stream_ids, states), notified)

    async def receive_notices(self, on_notice: Callable[[str], None]) -> None:
        """Subscribe whenever Valkey says that this node has not: at first, and after a restart or a failover."""

        async def receive() -> None:
            with suppress(ValkeyError):
                async for notice in self._valkey.messages(f"notices:{self._valkey.node}"):
                    for stream_id in notice.decode().split():
                        on_notice(stream_id)

        await self._is_unsubscribed.wait()
        while True:
            receiving = asyncio.create_task(receive())
            try:
                await asyncio.sleep(_SECONDS_BETWEEN_SUBSCRIPTIONS)
                self._is_unsubscribed.clear()
                await self._is_unsubscribed.wait()
            finally:
                receiving.cancel()

    async def mark_read(self, stream_ids: Collection[str]) -> None:
        await self._call("mark_read", *stream_ids)

    async def cancel(self, stream_id: str) -> None:
        await self._call("cancel", stream_id)

    async def cancelled(self) -> set[str]:
        return await self._call_for_set("cancelled")

    async def producers(self) -> set[str]:
        return await self._call_for_set("producers")

    async def running_on(self, node: str) -> set[str]:
        return await self._call_for_set("running_on", node)

    async def take_over(self, stream_id: str, from_node: str, to_node: str) -> tuple[StreamRow, bytes | None] | None:
        fields, request = await self._call("take", stream_id, from_node, to_node, self._lease_timeout) or (None, None)
        return (row, request) if (row := _parse_row(fields)) else None

    async def sweep(self) -> dict[int, int]:
        while True:
            more, size, of_seats = await self._call("sweep", float(self._retention()), _DELETED_AT_ONCE)
            if not more:
                sizes = dict(zip(map(int, of_seats[::2]), map(int, of_seats[1::2]), strict=True))
                # An earlier release counted its streams only in the total.
                unknown = int(size) - sum(sizes.values())
                return sizes | ({UNKNOWN_SEAT: unknown} if unknown > 0 else {})

    async def _call_for_set(self, function: str, *arguments: Argument) -> set[str]:
        return {name.decode() for name in await self._call(function, *arguments)}


def _parse_statuses(stream_ids: Collection[str], states: list[list[Any]]) -> dict[str, StreamStatus]:
    return {
        stream_id: StreamStatus(int(epoch), int(last_id), outcome and outcome.decode(), _parse_time(read_at))
        for stream_id, (epoch, last_id, outcome, read_at, *_) in zip(stream_ids, states, strict=True)
        if epoch is not None
    }


def _parse_row(fields: list[Any] | None) -> StreamRow | None:
    if not (fields and fields[0]):
        return None
    identity, epoch, last_id, size, outcome, cancelled, read_at, ended_at, deleted_at = fields
    return StreamRow(
        **msgspec.json.decode(identity),
        epoch=int(epoch),
        last_id=int(last_id),
        size=int(size),
        outcome=outcome and outcome.decode(),
        cancelled=bool(cancelled),
        read_at=_parse_time(read_at),
        ended_at=_parse_time(ended_at),
        deleted_at=_parse_time(deleted_at),
    )


def _parse_time(seconds: bytes | None) -> datetime | None:
    return datetime.fromtimestamp(float(seconds), UTC) if seconds else None
