"""A node's current health, which `/readyz` and the gauges in `metrics.py` report."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from aiohttp import web

from tailrace.gateway.http.responses import encoded_response
from tailrace.gateway.upstream.state import UpstreamState, combined_state

_WORST_FIRST = ("database_damaged", "draining", "database_down", "stream_log_down", "ok")
# A node stays ready without the stream log: all nodes would fail together, and plain streams do not need it.
_READY = ("stream_log_down", "ok")


class NodeHealth(NamedTuple):
    open_streams: int
    waiting_requests: int
    readers: int
    unwritten_records: int
    database_up: bool
    stream_log_up: bool
    draining: bool

    def readiness(self, *, damaged: bool) -> str:
        applies = damaged, self.draining, not self.database_up, not self.stream_log_up, True
        return _WORST_FIRST[applies.index(True)]


class NodeStatus(NamedTuple):
    """What the operator is told of a node, or of all the workers behind a port."""

    readiness: str
    upstreams: UpstreamState


def combined_status(statuses: Sequence[NodeStatus]) -> NodeStatus:
    readiness = min((one.readiness for one in statuses), key=_WORST_FIRST.index)
    return NodeStatus(readiness, combined_state([one.upstreams for one in statuses]))


def readiness_route(status: Callable[[], Awaitable[NodeStatus]]) -> web.RouteDef:
    async def answer(_: web.Request) -> web.Response:
        readiness = (await status()).readiness
        return encoded_response({"status": readiness}, 200 if readiness in _READY else 503)

    return web.get("/readyz", answer)
