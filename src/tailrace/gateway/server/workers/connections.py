"""Passes callers' connections from the supervisor to a worker, over a Unix socket.

The supervisor keeps its copy of a connection until the worker sends a receipt, which that does before it reads a byte.
A connection that a dead worker had not taken can therefore go to another. The kernel's own ways to share a port do
worse: one listening socket favours one worker, and SO_REUSEPORT leaves a dead worker's connections waiting.
"""

import asyncio
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from tailrace.hosting import NewProtocol

_BYTE = b"."
# Others wait in the port's backlog, where any worker can still get them.
_MOST_WITHOUT_RECEIPT = 64


class ConnectionSender:
    def __init__(self, to_worker: socket.socket, on_receipt: Callable[[], None]) -> None:
        self._socket, self._on_receipt, self._loop = to_worker, on_receipt, asyncio.get_running_loop()
        self.without_receipt: deque[socket.socket] = deque()
        to_worker.setblocking(False)
        self._loop.add_reader(to_worker.fileno(), self._read_receipts)

    def send(self, connection: socket.socket) -> bool:
        """Return False if the worker has no room for it, or is gone."""
        if len(self.without_receipt) >= _MOST_WITHOUT_RECEIPT:
            return False
        try:
            socket.send_fds(self._socket, [_BYTE], [connection.fileno()])
        except OSError:
            return False
        self.without_receipt.append(connection)
        return True

    def close(self) -> deque[socket.socket]:
        """Call this once the worker has exited. Return the connections that it never took."""
        self._read_receipts()
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()
        return self.without_receipt

    def _read_receipts(self) -> None:
        try:
            receipts = self._socket.recv(_MOST_WITHOUT_RECEIPT)
        except BlockingIOError:
            return
        except OSError:
            receipts = b""
        if not receipts:
            self._loop.remove_reader(self._socket.fileno())
        for _ in receipts:
            self.without_receipt.popleft().close()
        self._on_receipt()


@asynccontextmanager
async def receiving_connections(from_supervisor: socket.socket, new_protocol: NewProtocol) -> AsyncIterator[str]:
    """A worker does this in place of listening on a port, and so has no URL of its own."""
    loop = asyncio.get_running_loop()
    opening: set[asyncio.Task[None]] = set()

    async def open_connection(descriptor: int) -> None:
        # The caller may have left.
        with suppress(OSError):
            await loop.connect_accepted_socket(new_protocol, socket.socket(fileno=descriptor))

    def receive() -> None:
        try:
            for _ in range(_MOST_WITHOUT_RECEIPT):
                byte, descriptors, *_ = socket.recv_fds(from_supervisor, 1, 1)
                if not byte:
                    raise ConnectionResetError
                for descriptor in descriptors:
                    opening.add(task := loop.create_task(open_connection(descriptor)))
                    task.add_done_callback(opening.discard)
                from_supervisor.send(_BYTE)
        except BlockingIOError:
            pass
        except ConnectionError:
            loop.remove_reader(from_supervisor.fileno())

    from_supervisor.setblocking(False)
    loop.add_reader(from_supervisor.fileno(), receive)
    try:
        yield ""
    finally:
        loop.remove_reader(from_supervisor.fileno())
        for task in opening:
            task.cancel()
