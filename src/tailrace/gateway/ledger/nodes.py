"""The records that a dead node left running. Each is settled, or taken over by the node that finishes its stream."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from tailrace.gateway.ledger.reading.lookup import RUNNING_ON_A_NODE, find_record
from tailrace.gateway.ledger.record import Outcome, Record
from tailrace.gateway.store.database import Store
from tailrace.gateway.store.leases import FileLeases
from tailrace.gateway.store.sqlite.engine import SQLite
from tailrace.gateway.store.tables import requests
from tailrace.recovery.fault import Ending

RUNNING_ON_OTHER_NODES = sa.select(requests.c.running_on).where(
    RUNNING_ON_A_NODE, requests.c.running_on != sa.bindparam("node")
)


class RunningRecord(NamedTuple):
    id: str
    node: str
    resumable: bool


def running_nodes(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(requests.c.running_on).where(RUNNING_ON_A_NODE).distinct()))


def running_on(nodes: Iterable[str], connection: sa.Connection) -> list[RunningRecord]:
    query = sa.select(requests.c.id, requests.c.running_on, requests.c.resumable).where(
        requests.c.running_on.in_(nodes)
    )
    return [RunningRecord(*row) for row in connection.execute(query)]


def interrupt_dead_nodes(store: Store, *, resumable_too: bool = False) -> None:
    """Settle dead nodes' records from a command, which can only detect them on SQLite. Gateways finish streams."""
    if isinstance(store.database, SQLite):
        with store.reading() as connection:
            left = running_on(list(filter(FileLeases(store.database).is_dead, running_nodes(connection))), connection)
        if due := [one for one in left if resumable_too or not one.resumable]:
            with store.writing() as connection:
                interrupt_running(due, connection)


def interrupt_running(which: Sequence[RunningRecord], connection: sa.Connection) -> None:
    for one in which:
        still_there = (requests.c.id == one.id) & (requests.c.running_on == one.node)
        for attempts in connection.scalars(sa.select(requests.c.attempts).where(still_there).with_for_update()).all():
            ended = [attempt | {"ending": attempt["ending"] or Ending.INTERRUPTED} for attempt in attempts]
            update = requests.update().where(still_there)
            connection.execute(update.values(outcome=Outcome.INTERRUPTED, running_on=None, attempts=ended))


def take_over_record(connection: sa.Connection, request_id: str, epoch: int) -> Record | None:
    """Raise the record's epoch, so that no earlier producer of its stream can write it, and return the record."""
    connection.execute(
        requests.update().where(requests.c.id == request_id, requests.c.epoch < epoch).values(epoch=epoch)
    )
    return find_record(connection, request_id)
