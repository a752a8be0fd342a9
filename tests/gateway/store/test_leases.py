import asyncio
from contextlib import suppress

from tailrace.gateway.store.leases import Heartbeat


class LosingACancellation(Heartbeat):
    def __init__(self):
        super().__init__("node-1", 0.01)
        self.renewals, self.renewing, self.left = 0, asyncio.Event(), False

    async def _renew(self, *, evict):
        self.renewals += 1
        if self.renewals == 2:
            self.renewing.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Future()

    async def end(self, node):
        self.left = True


def test_a_node_stops_though_its_stores_client_loses_the_first_cancellation():
    async def start_and_stop():
        async with asyncio.timeout(10), LosingACancellation() as node:
            await node.renewing.wait()
        return node.left

    assert asyncio.run(start_and_stop())
