"""Telling running gateways from dead ones.

Each gateway holds the lock of one node's file. The system frees it when the process ends, however it ends.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from tailrace.store.database import Store


def free_among(store: Store, nodes: Iterable[str]) -> Iterator[str]:
    """Each is held while it is being looked at, so that no gateway takes it meanwhile."""
    for node in nodes:
        with lock_if_free(store, node) as free:
            if free:
                yield node


@contextmanager
def lock_if_free(store: Store, node: str) -> Iterator[bool]:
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
