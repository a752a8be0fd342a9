"""An order of writes that a real database cannot be made to give."""

import asyncio

from tailrace.gateway.ledger.open_record import OpenRecord, new_record
from tailrace.gateway.ledger.writer import LedgerWriter
from tailrace.gateway.store.errors import StoreError


class StoreThatFailsOnce:
    database = None

    def __init__(self):
        self.failed, self.written = False, asyncio.Queue()

    async def write(self, work, queue):
        if not self.failed:
            self.failed = True
            raise StoreError("database is locked")
        for row in work.args[0]:
            self.written.put_nowait(row["id"])


def test_a_settled_row_whose_write_failed_is_written_though_another_write_succeeds_next():
    async def run():
        store = StoreThatFailsOnce()
        settled, other = (OpenRecord(new_record(id_, "web-app", "key"), 1, {}) for id_ in ("trq_1", "trq_2"))
        async with LedgerWriter(store, "node", lambda *_: None) as ledger, asyncio.timeout(5):
            settled.complete()
            assert not await ledger.commit(settled)
            ledger.write_soon(other)
            assert {await store.written.get() for _ in range(2)} == {settled.id, other.id}

    asyncio.run(run())


def test_a_postponed_record_stays_out_of_another_records_commit():
    async def run():
        (store := StoreThatFailsOnce()).failed = True
        postponed, other = (OpenRecord(new_record(id_, "web-app", "key"), 1, {}) for id_ in ("trq_1", "trq_2"))
        async with LedgerWriter(store, "node", lambda *_: None) as ledger:
            ledger.write_soon(postponed)
            ledger.postpone(postponed)
            assert await ledger.commit(other)
        assert store.written.get_nowait() == other.id
        assert postponed.id in {store.written.get_nowait() for _ in range(store.written.qsize())}

    asyncio.run(run())
