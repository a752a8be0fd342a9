"""Telling running requests from those of a gateway that died.

Each gateway holds the lock of one node's file. The system frees it when the process ends, however it ends.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import sqlalchemy as sa
from filelock import FileLock, Timeout

from tailrace.ledger.record import Outcome
from tailrace.recovery.fault import Ending
from tailrace.store.database import Store
from tailrace.store.tables import requests


@contextmanager
def claim_node(store: Store) -> Iterator[str]:
    """Be the first free node for as long as the block runs."""
    mark_interrupted(store)
    for number in count(1):
        with _lock_if_free(store, node := f"node-{number}") as free:
            if free:
                # Its last holder may have died since the sweep above.
                _interrupt(store, node)
                yield node
                return


def mark_interrupted(store: Store) -> None:
    """Settle the running requests of every gateway that is gone."""
    with store.reading() as connection:
        nodes = connection.scalars(sa.select(requests.c.running_on).where(requests.c.running_on.is_not(None))).all()
    for node in set(nodes):
        with _lock_if_free(store, node) as free:
            if free:
                _interrupt(store, node)


@contextmanager
def _lock_if_free(store: Store, node: str) -> Iterator[bool]:
    lock = FileLock(store.data_dir / f"{node}.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


def _interrupt(store: Store, node: str) -> None:
    with store.writing() as connection:
        running = sa.select(requests.c.id, requests.c.attempts).where(requests.c.running_on == node)
        for request_id, attempts in connection.execute(running).all():
            ended = [attempt | {"ending": attempt["ending"] or Ending.INTERRUPTED} for attempt in attempts]
            settled = requests.update().values(outcome=Outcome.INTERRUPTED, running_on=None, attempts=ended)
            connection.execute(settled.where(requests.c.id == request_id))
