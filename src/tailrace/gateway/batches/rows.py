"""The batches that are not metered yet. Taking a batch's row out and writing its cost are one transaction."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import sqlalchemy as sa

from tailrace.billing.prices.money import exact
from tailrace.gateway.ledger.priced_attempt import PricedAttempt
from tailrace.gateway.ledger.reading.lookup import find_record
from tailrace.gateway.ledger.record import Record, to_row
from tailrace.gateway.ledger.rows import overwrite_rows
from tailrace.gateway.objects.rows import OwnedObject, insert_objects, mark_present
from tailrace.gateway.store.tables import AT_UPSTREAM, requests
from tailrace.gateway.store.tables import open_batches as table
from tailrace.protocol.message.usage import Tokens


class Terms(msgspec.Struct, frozen=True):
    """What metering needs to know of the call that made the batch. It is stored by field name: keep the names."""

    headers: list[tuple[str, str]]
    traceparent: str | None
    models: list[str]
    named_ids: list[str]
    """An answer repeats the ids that it was given, and those are not what it made."""
    requests: int
    estimate: PricedAttempt

    @property
    def average_request(self) -> Tokens:
        usage = self.estimate.usage
        return Tokens((usage.input_tokens or 0) // self.requests, (usage.output_tokens or 0) // self.requests)


class OpenBatch(msgspec.Struct, frozen=True):
    id: str
    record: Record
    seat_id: int
    terms: Terms


def hold(connection: sa.Connection, record: Record, seat_id: int, node: str, amount: Decimal) -> None:
    """Write the record of a batch that `node` is about to send. If the node dies, it is settled like any other."""
    write_record(connection, record, seat_id, node)
    connection.execute(
        table.insert().values(request_id=record.id, seat_id=seat_id, held_usd=exact(amount), due_at=record.created_at)
    )


def accept(connection: sa.Connection, batch: OpenBatch, owned: OwnedObject, amount: Decimal, due_at: datetime) -> None:
    """Hand the batch to whichever node finds it ended. To repeat this changes nothing."""
    stored = find_record(connection, batch.record.id)
    if stored and stored.batch and stored.batch.id:
        return
    # The row may be gone, if this node was wrongly thought dead.
    _release(connection, batch.record.id)
    hold(connection, batch.record, batch.seat_id, AT_UPSTREAM, amount)
    row = table.update().where(table.c.request_id == batch.record.id)
    connection.execute(row.values(batch_id=batch.id, due_at=due_at, terms=msgspec.to_builtins(batch.terms)))
    insert_objects(connection, [owned])


def give_up(connection: sa.Connection, record: Record, seat_id: int) -> None:
    """Settle a batch that no upstream is known to have."""
    _release(connection, record.id)
    write_record(connection, record, seat_id)


def settle(connection: sa.Connection, batch: OpenBatch, records: Sequence[Record], document: bytes | None) -> bool:
    """Return False, and write nothing, if the batch has been settled already."""
    if not _release(connection, batch.record.id):
        return False
    # The name may have been erased while the results were being read.
    end_user = (find_record(connection, batch.record.id) or batch.record).end_user
    for record in records:
        write_record(connection, msgspec.structs.replace(record, end_user=end_user), batch.seat_id)
    if document:
        # The gateway deletes a batch only after this, so it can have seemed gone only under a wrong key.
        mark_present(connection, batch.id, document)
    return True


def write_record(connection: sa.Connection, record: Record, seat_id: int, running_on: str | None = None) -> None:
    overwrite_rows([to_row(record) | {"seat_id": seat_id, "epoch": 0, "running_on": running_on}], connection)


def find_open(connection: sa.Connection, batch_id: str) -> OpenBatch | None:
    row = connection.execute(sa.select(table).where(table.c.batch_id == batch_id)).first()
    record = find_record(connection, row.request_id) if row else None
    return OpenBatch(batch_id, record, row.seat_id, msgspec.convert(row.terms, Terms)) if row and record else None


def claim_next(connection: sa.Connection, again_at: datetime) -> OpenBatch | None:
    """Return a batch that is due to be polled, and keep the other nodes from polling it until `again_at`."""
    connection.execute(table.delete().where(_ABANDONED))
    due = sa.select(table.c.batch_id).where(_IS_DUE).order_by(table.c.due_at).limit(1)
    if not (batch_id := connection.scalar(due, {"now": datetime.now(UTC)})):
        return None
    connection.execute(table.update().where(table.c.batch_id == batch_id).values(due_at=again_at))
    return find_open(connection, batch_id)


def _release(connection: sa.Connection, request_id: str) -> bool:
    return connection.execute(table.delete().where(table.c.request_id == request_id)).rowcount > 0


_IS_DUE = table.c.batch_id.is_not(None) & (table.c.due_at <= sa.bindparam("now"))
_ABANDONED = table.c.batch_id.is_(None) & ~sa.exists().where(
    requests.c.id == table.c.request_id, requests.c.running_on.is_not(None)
)
"""The node that was sending the batch has died, and its record has been settled."""
BATCHES_TO_POLL = sa.select(table.c.request_id).where(_IS_DUE | _ABANDONED)
