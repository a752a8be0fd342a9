"""Serving an aiohttp app: the socket, the event loop and the signals. The gateway and the simulator share it."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from functools import partial
from ipaddress import IPv6Address
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from tailrace.file_limit import DescriptorMonitor, raise_soft_limit
from tailrace.problems import Problem

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

_T = TypeVar("_T")
_SECONDS_TO_FINISH = 2.0
_BACKLOG, _ACCEPTED_AT_ONCE = 2048, 16

NewProtocol = Callable[[], asyncio.Protocol]
Listen = Callable[[NewProtocol], AbstractAsyncContextManager[str]]
"""Gives each new connection a protocol for as long as the block runs, and gives the URL at which they arrive."""


def _without_request_bytes(record: logging.LogRecord) -> bool:
    # aiohttp quotes the line that it could not parse, which may hold a key or a prompt.
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError):
        record.msg, record.args, record.exc_info = "refused a request that is not valid HTTP", (), None
    return True


def _is_real_fault(record: logging.LogRecord) -> bool:
    # aiohttp logs this if a response ends just as a stopping server's wait for it runs out. The response is whole.
    error = record.exc_info[1] if record.exc_info else None
    return not (record.msg == "Unhandled exception" and isinstance(error, asyncio.InvalidStateError))


_http_log = logging.getLogger("tailrace.http")
_http_log.addFilter(_without_request_bytes)
_http_log.addFilter(_is_real_fault)
HTTP_OPTIONS: dict[str, Any] = {"auto_decompress": False, "access_log": None, "logger": _http_log}


@asynccontextmanager
async def listening(
    app: web.Application,
    host: str,
    port: int,
    new_protocol: Callable[[web.Server], asyncio.Protocol] = lambda server: server(),
    listen: Listen | None = None,
) -> AsyncIterator[str]:
    """Serves `app` for as long as the block runs, and gives its URL. Port 0 picks a free port.

    With `listen`, connections come from that and not from the host and port.
    """
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=_SECONDS_TO_FINISH, **HTTP_OPTIONS)
    await runner.setup()
    async with AsyncExitStack() as at_exit:
        at_exit.push_async_callback(runner.cleanup)
        server, descriptors = runner.server, DescriptorMonitor()
        assert server is not None

        def accept() -> asyncio.Protocol:
            descriptors.check()
            return new_protocol(server)

        url = await at_exit.enter_async_context((listen or partial(_listening_on, host, port))(accept))
        at_exit.callback(asyncio.create_task(descriptors.keep_checking()).cancel)
        yield url


@asynccontextmanager
async def _listening_on(host: str, port: int, accept: NewProtocol) -> AsyncIterator[str]:
    loop, sockets, opening = asyncio.get_running_loop(), list[socket.socket](), set[asyncio.Task[None]]()

    async def open_connection(connection: socket.socket) -> None:
        with suppress(OSError):
            await loop.connect_accepted_socket(accept, connection)

    def accept_those_behind() -> asyncio.Protocol:
        # libuv accepts one connection in each turn of the loop, so on a busy node a burst would wait for seconds.
        for one in sockets:
            with suppress(OSError):
                for _ in range(_ACCEPTED_AT_ONCE):
                    opening.add(task := loop.create_task(open_connection(one.accept()[0])))
                    task.add_done_callback(opening.discard)
        return accept()

    listener = await _listen(accept_those_behind, host, port)
    try:
        if sys.platform != "win32":
            sockets += (socket.socket(fileno=one.fileno()) for one in listener.sockets)
        for one in sockets:
            one.setblocking(False)
        yield url_of(listener.sockets[0].getsockname())
    finally:
        while sockets:
            sockets.pop().detach()
        listener.close()


@asynccontextmanager
async def listening_sockets(host: str, port: int) -> AsyncIterator[list[socket.socket]]:
    """Gives the sockets on which `listening` would listen, for the caller to accept from."""
    with ExitStack() as at_exit:
        listener = await _listen(asyncio.Protocol, host, port, start_serving=False)
        sockets = [at_exit.enter_context(socket.socket(fileno=os.dup(one.fileno()))) for one in listener.sockets]
        listener.close()
        for one in sockets:
            one.setblocking(False)
            try:
                one.listen(_BACKLOG)
            except OSError as error:
                raise _cannot_listen(host, port, error) from error
        yield sockets


def url_of(address: tuple[Any, ...], *, tls: bool = False) -> str:
    return str(URL.build(scheme="https" if tls else "http", host=address[0], port=address[1]))


def check_host(host: str, port: int) -> None:
    """Raise what `listening` would raise about the host. The port is not tried, since a running server may have it."""
    try:
        failures = []
        addresses = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, kind, _, _, address in addresses:
            try:
                with socket.socket(family, kind) as unused:
                    unused.bind(address)
            except OSError as error:
                failures.append(error)
        if len(failures) == len(addresses):
            raise failures[0]
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(host, port, error) from error


def _cannot_listen(host: str, port: int, error: Exception) -> Problem:
    return Problem(f"cannot listen on {host} port {port}: {reason_for(error)}")


async def _listen(accept: NewProtocol, host: str, port: int, *, start_serving: bool = True) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    options: dict[str, Any] = {"backlog": _BACKLOG, "start_serving": start_serving}
    try:
        if _is_every_ipv6_address(host) and socket.has_dualstack_ipv6():
            # The event loop would make a socket that refuses IPv4 callers.
            dual_stack = socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=True)
            return await loop.create_server(accept, sock=dual_stack, **options)
        return await loop.create_server(accept, host, port, **options)
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(host, port, error) from error


def _is_every_ipv6_address(host: str) -> bool:
    try:
        return IPv6Address(host).is_unspecified
    except ValueError:
        return False


def reason_for(error: Exception) -> str:
    """Describes a network error in a few words, which are the system's own where it has any."""
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the host name is not known"
    if isinstance(error, OSError) and error.errno and type(error).__module__ == "builtins":
        return os.strerror(error.errno).lower()
    return str(error) or type(error).__name__


def run_until_stopped(
    service: AbstractAsyncContextManager[_T],
    announce: Callable[[_T], None],
    drain: Callable[[_T], Awaitable[None]] | None = None,
    reload: Callable[[_T], Awaitable[object]] | None = None,
    watch: Callable[[_T], Coroutine[Any, Any, None]] | None = None,
) -> None:
    """Runs `service` until a signal comes. After SIGTERM it first waits for `drain`, or for a second signal.

    With `reload`, SIGHUP calls that and never stops the service. `watch` runs beside the service, which stops if
    that ends or raises.
    """

    async def run() -> None:
        signals: asyncio.Queue[int] = asyncio.Queue()
        if sys.platform != "win32":
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
        async with AsyncExitStack() as stack:
            hangup = stack.enter_context(_noting_hangups()) if reload else None
            started = await stack.enter_async_context(service)
            announce(started)
            if reload and hangup:
                stack.callback(asyncio.create_task(_after_each(hangup, partial(reload, started))).cancel)
            if await first_of(signals.get(), *([watch(started)] if watch else [])) == signal.SIGTERM and drain:
                await first_of(drain(started), signals.get())

    run_in_new_loop(run())


def run_in_new_loop(main: Coroutine[Any, Any, _T]) -> _T:
    raise_soft_limit()
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main)


async def first_of(*awaitables: Awaitable[Any]) -> Any:
    """Returns or raises what the first to finish does, and cancels the others."""
    waits = [asyncio.ensure_future(one) for one in awaitables]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return next(wait for wait in waits if wait.done()).result()
    finally:
        for wait in waits:
            wait.cancel()


@contextmanager
def _noting_hangups() -> Iterator[asyncio.Event]:
    hangup, loop = asyncio.Event(), asyncio.get_running_loop()
    if sys.platform == "win32":
        yield hangup
        return
    # The loop's own handlers give way to the default when it closes, and that would kill what is left of a shutdown.
    signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(hangup.set))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})
    try:
        yield hangup
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


async def _after_each(event: asyncio.Event, action: Callable[[], Awaitable[object]]) -> None:
    """However many come while the action runs, it runs once more."""
    while await event.wait():
        event.clear()
        await action()
