"""Writes one response to the socket, and applies its faults."""

import asyncio
import socket
import struct
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from tailrace.protocol.message.api_error import STATUS_OF_TYPE, APIError
from tailrace.protocol.message.events import PING
from tailrace.simulator.faults import InjectedFault
from tailrace.simulator.received import Received
from tailrace.simulator.stalls import Stalls

if sys.platform == "linux":
    import fcntl

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
# Linux's request for the number of bytes that a socket has yet to send. Python has no name for it.
_SIOCOUTQNSD = 0x894B


def simulated_error(status: int, kind: str | None = None) -> APIError:
    return APIError.new(status, "The simulator was asked to fail.", kind)


def error_of_type(kind: str) -> APIError:
    return simulated_error(STATUS_OF_TYPE.get(kind, 500), kind)


async def reset(request: web.Request) -> None:
    """End the connection with a TCP reset, once what was written has been sent. A reset discards the rest."""
    while (transport := request.transport) and _has_unsent_bytes(transport):  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    if transport:
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        transport.abort()


def _has_unsent_bytes(transport: asyncio.Transport) -> bool:
    if sys.platform == "linux" and not transport.is_closing():
        # A sandbox that imitates Linux may not know the request.
        with suppress(OSError):
            if any(fcntl.ioctl(transport.get_extra_info("socket").fileno(), _SIOCOUTQNSD, bytes(4))):
                return True
    return transport.get_write_buffer_size() > 0


class ResponseWriter:
    def __init__(
        self,
        request: web.Request,
        response: web.StreamResponse,
        received: Received,
        stalls: Stalls,
        encode: Callable[[bytes], bytes],
    ) -> None:
        """`encode` turns an SSE event into the bytes to send, which differ on Bedrock."""
        self._encode = encode
        self._request, self._response, self._received, self._stalls = request, response, received, stalls
        self._chunk_size: int | None = None
        self._deflate: Any = None

    async def send(self, events: list[bytes], faults: list[InjectedFault], pace: float) -> None:
        planned: dict[float, list[InjectedFault]] = {}
        for fault in faults:
            if fault.in_stream:
                position = len(events) // 2 if fault.position is None else min(fault.position, len(events))
                planned.setdefault(position, []).append(fault)
            elif fault.kind == "chunks":
                self._chunk_size = fault.value
            elif fault.kind == "gzip":
                self._deflate = zlib.compressobj(wbits=31)
                self._response.headers["content-encoding"] = "gzip"
        await self._response.prepare(self._request)
        started = (clock := asyncio.get_running_loop().time)()
        for count, event in enumerate([*map(self._encode, events), b""]):
            for position, middle in ((count, 0), (count + 0.5, len(event) // 2)):
                if position in planned:
                    await self._write(event[:middle])
                    event = event[middle:]  # noqa: PLW2901
                    if not await self._apply_faults(planned[position]):
                        return
                    started = clock() - (count / pace if pace else 0)
            if event:
                if pace:
                    await asyncio.sleep(started + count / pace - clock())
                await self._write(event)
                self._received.events_sent += 1
        await self._end()

    async def _apply_faults(self, faults: list[InjectedFault]) -> bool:
        """Return False if a fault ended the response."""
        for fault in faults:
            if fault.kind == "stall":
                await self._stalls.wait(fault.value)
            elif fault.kind == "pings":
                while not await self._stalls.wait(fault.value):
                    await self._write(self._encode(PING))
            elif fault.kind == "reset":
                await reset(self._request)
                return False
            else:
                await self._write(self._encode(error_of_type(fault.value).as_event()) if fault.kind == "error" else b"")
                await self._end()
                return False
        return True

    async def _write(self, data: bytes) -> None:
        if self._deflate and data:
            data = self._deflate.compress(data) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
        size = self._chunk_size or len(data) or 1
        for start in range(0, len(data), size):
            await self._response.write(data[start : start + size])
            if self._chunk_size:
                # Yielding lets the client read this chunk on its own.
                await asyncio.sleep(0)

    async def _end(self) -> None:
        await self._response.write_eof(self._deflate.flush() if self._deflate else b"")
