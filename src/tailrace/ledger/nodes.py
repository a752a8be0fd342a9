"""Settling the requests of a gateway that died."""

from collections.abc import Iterator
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
        nodes = connection.scalars(sa.select(requests.c.running_on).where(requests.c.running_on.is_not(None))).all()
    for node in free_among(store, set(nodes)):
        _interrupt(store, node)


def _interrupt(store: Store, node: str) -> None:
    with store.writing() as connection:
        running = sa.select(requests.c.id, requests.c.attempts).where(requests.c.running_on == node)
        for request_id, attempts in connection.execute(running).all():
            ended = [attempt | {"ending": attempt["ending"] or Ending.INTERRUPTED} for attempt in attempts]
            settled = requests.update().values(outcome=Outcome.INTERRUPTED, running_on=None, attempts=ended)
            connection.execute(settled.where(requests.c.id == request_id))
