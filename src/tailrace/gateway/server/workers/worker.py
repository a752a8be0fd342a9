"""A worker's process: a node that gets its settings, connections and orders from the supervisor.

It stops when its channel closes, which the supervisor does on purpose and the system does if the supervisor dies.
"""

import asyncio
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from tailrace.gateway.relay.faults import shutting_down
from tailrace.gateway.server.app import Node, Supervision, serving, tune_interpreter
from tailrace.gateway.server.configuration import read_configuration
from tailrace.gateway.server.reload import ConfigurationSource
from tailrace.gateway.server.workers.channel import Channel, ChannelClosed, Handlers
from tailrace.gateway.server.workers.connections import receiving_connections
from tailrace.gateway.settings.current import Current
from tailrace.gateway.settings.load import SettingsSource
from tailrace.gateway.settings.schema import Settings
from tailrace.gateway.store.database import Store
from tailrace.gateway.telemetry.logs import set_up_logging
from tailrace.hosting import first_of, run_in_new_loop
from tailrace.problems import Problem


class Assignment(NamedTuple):
    number: int
    source: SettingsSource
    settings: Settings
    """Those that are in force, since the file may have been edited without a reload."""


def run_worker(channel: int, connections: int) -> None:
    with suppress(ChannelClosed):
        sys.exit(run_in_new_loop(_work(socket.socket(fileno=channel), socket.socket(fileno=connections))))


async def _work(to_supervisor: socket.socket, connections: socket.socket) -> int:
    handlers: dict[str, Any] = {}
    channel = Channel(*await asyncio.open_connection(sock=to_supervisor), handlers)
    number, source, settings = Assignment(*await channel.call("assignment"))
    set_up_logging(settings, worker=number)
    tune_interpreter()

    async def ask(name: str, *arguments: object) -> Any:
        try:
            return await channel.call(name, *arguments)
        except ChannelClosed:
            raise shutting_down().error from None

    read = partial(read_configuration, file=source.file)
    listen = partial(receiving_connections, connections)
    supervision = Supervision(listen, partial(ask, "status"), partial(ask, "metrics"), partial(ask, "reload"))
    try:
        configuration = Current(read(settings))
        with Store.of(settings) as store:
            async with serving(ConfigurationSource(source, read), configuration, store, None, supervision) as node:
                handlers |= _handlers_of(node)
                await _serve_until_stopped(node, channel)
    except Problem as problem:
        await channel.call("failed", str(problem))
        return 1
    await channel.call("stopped", await node.metrics([]))
    return 0


def _handlers_of(node: Node) -> Handlers:
    return {
        "status": node.status,
        "metrics": node.metrics,
        "prepare_reload": node.reloader.prepare,
        "finish_reload": node.reloader.finish,
        "report_reload": node.reloader.report,
        "end_leases": node.end_leases,
        "drain": node.drain,
        "catch_up": node.services.now.streams.catch_up,
    }


async def _serve_until_stopped(node: Node, channel: Channel) -> None:
    """A SIGTERM to this worker alone drains it, and the supervisor then replaces it."""
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)

    async def serve() -> None:
        with suppress(ChannelClosed):
            await channel.call("ready", node.id)
            await terminated.wait()
            await channel.call("leaving")
            await node.drain()

    await first_of(serve(), asyncio.shield(channel.closed))
