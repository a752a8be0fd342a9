"""The connection under a caller's request: writing to it directly, and dropping it when the caller stops reading."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from aiohttp import HttpVersion11, web

from tailrace.gateway.capacity.connections import Connection

CHECKS_PER_TIMEOUT = 4


class CallerTransport:
    """The transport that aiohttp is given. It counts the bytes written, which shows whether any are leaving."""

    def __init__(self, transport: asyncio.Transport, counted: Connection) -> None:
        self.counted = counted
        self.on_stuck: Callable[[], None] | None = None
        self._transport = transport
        self._written = self._sent_at_last_check = self._checks_without_progress = 0
        # These two are called for every event, and `__getattr__` is slow.
        self.is_closing, self.get_write_buffer_size = transport.is_closing, transport.get_write_buffer_size

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        self._written += len(data)
        self._transport.write(data)

    def writelines(self, parts: Iterable[bytes]) -> None:
        parts = list(parts)
        self._written += sum(map(len, parts))
        self._transport.writelines(parts)

    def drop_if_stuck(self) -> None:
        """Called `CHECKS_PER_TIMEOUT` times per timeout. A reader is stuck if bytes waited that long and none left."""
        unsent = self.get_write_buffer_size()
        sent = self._written - unsent
        # TLS adds to the bytes that wait, so with it `sent` can even fall.
        stalled = unsent and sent <= self._sent_at_last_check
        self._checks_without_progress = self._checks_without_progress + 1 if stalled else 0
        self._sent_at_last_check = sent
        if self._checks_without_progress >= CHECKS_PER_TIMEOUT:
            if self.on_stuck:
                self.on_stuck()
            self._transport.abort()


def counted_connection_of(request: web.Request) -> Connection | None:
    """Returns None once the caller has gone."""
    transport = request.transport
    return transport.counted if isinstance(transport, CallerTransport) else None


class CallerConnection:
    """What a route may do with its request's connection, which may have closed already."""

    def __init__(self, request: web.Request) -> None:
        self._transport = cast(CallerTransport | None, request.transport)
        # A body of unknown length goes in chunks, except in HTTP/1.0, which has none.
        self._chunked = request.version >= HttpVersion11

    @property
    def gone(self) -> bool:
        return self._transport is None or self._transport.is_closing()

    @property
    def unsent(self) -> int:
        """The number of bytes that are waiting for the caller to read."""
        return self._transport.get_write_buffer_size() if self._transport else 0

    def is_clear(self) -> bool:
        """Whether the connection is open and no bytes are waiting."""
        transport = self._transport
        return not (transport is None or transport.is_closing() or transport.get_write_buffer_size())

    def write(self, data: bytes) -> None:
        """Adds to a streamed body that has begun. Unlike aiohttp's `write`, this needs no task. Check `is_clear`."""
        assert self._transport is not None
        self._transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def drop(self) -> None:
        if self._transport:
            self._transport.abort()

    @contextmanager
    def when_stuck(self, callback: Callable[[], None]) -> Iterator[None]:
        """Every stuck reader is dropped. While the block runs, `callback` is called just before that."""
        if self._transport:
            self._transport.on_stuck = callback
        try:
            yield
        finally:
            if self._transport:
                self._transport.on_stuck = None
