"""A node's current health, which `/readyz` and the gauges in `metrics.py` report."""

from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web

from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.store.database import Store


class NodeHealth(NamedTuple):
    open_streams: int
    waiting_requests: int
    readers: int
    unwritten_records: int
    database_up: bool
    stream_log_up: bool
    draining: bool


def readiness_route(node_health: Callable[[], NodeHealth], store: Store) -> web.RouteDef:
    async def answer(_: web.Request) -> web.Response:
        if store.damage:
            return encoded_response({"status": "database_damaged"}, 503)
        now = node_health()
        if now.draining or not now.database_up:
            return encoded_response({"status": "draining" if now.draining else "database_down"}, 503)
        # A node stays ready without the stream log: all nodes would fail together, and plain streams do not need it.
        return encoded_response({"status": "ok" if now.stream_log_up else "stream_log_down"})

    return web.get("/readyz", answer)
