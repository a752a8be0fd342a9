"""Settling the requests of a gateway that died."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count

import sqlalchemy as sa

from tailrace.ledger.record import Outcome
from tailrace.recovery.fault import Ending
from tailrace.store.database import Store
from tailrace.store.nodes import free_among, lock_if_free
from tailrace.store.tables import requests


@contextmanager
def claim_node(store: Store) -> Iterator[str]:
    """Be the first free node for as long as the block runs."""
    mark_interrupted(store)
    for number in count(1):
        with lock_if_free(store, node := f"node-{number}") as free:
            if free:
                # Its last holder may have died since the sweep above.
                _interrupt(store, node)
                yield node
                return


def mark_interrupted(store: Store) -> None:
    """Settle the running requests of every gateway that is gone."""
    with store.reading() as connection:
        running = sa.select(requests.c.running_on).where(requests.c.running_on.is_not(None))
        nodes = connection.scalars(running.distinct()).all()
    for node in free_among(store, nodes):
        _interrupt(store, node)


def interrupt_requests(connection: sa.Connection, node: str, cut_streams: Collection[str] = ()) -> None:
    """A stream's record is settled just before its last events are stored, so a crash can cut a complete one."""
    running = sa.select(requests.c.id, requests.c.attempts).where(requests.c.running_on == node)
    interrupted = requests.update().values(outcome=Outcome.INTERRUPTED, running_on=None)
    for request_id, attempts in connection.execute(running).all():
        ended = [attempt | {"ending": attempt["ending"] or Ending.INTERRUPTED} for attempt in attempts]
        connection.execute(interrupted.values(attempts=ended).where(requests.c.id == request_id))
    for request_id in cut_streams:
        connection.execute(interrupted.where(requests.c.id == request_id))


def _interrupt(store: Store, node: str) -> None:
    with store.writing() as connection:
        interrupt_requests(connection, node)
