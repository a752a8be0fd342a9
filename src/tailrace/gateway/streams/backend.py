"""The storage that all nodes share for resumable streams: the database, or Valkey.

For each stream it keeps a row, the events in batches, and the request until the stream ends. One node, the producer,
appends a stream's events, and any node may read them. When the producer's lease ends (see `store/leases.py`), another
node takes the stream over and raises its epoch, which is the number of takeovers so far. A batch from an earlier epoch
is refused, so a node that was only frozen cannot write over its successor.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple, Protocol, Self

import msgspec

IDEMPOTENCY_LIFETIME = timedelta(days=1)
PAGE_SIZE = 256 * 1024
# A larger request is stored in pieces of this size, so that other seats' writes go between.
PIECE_SIZE = 512 * 1024
UNKNOWN_SEAT = 0


class StreamIdentity(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who may read a stream, and the digests that identify a repeat of its request.

    Valkey stores it by field name. Defaults are left out, because an older node refuses a field that it does not know.
    """

    id: str
    seat_id: int
    token_digest: str | None
    user_digest: str | None
    idempotency_digest: str | None
    body_digest: str | None
    rewind: bool = False
    """Whether the log may hold `rewind` events, which every reader must then accept."""


class StreamRow(StreamIdentity, frozen=True):
    number: int = 0
    """The primary key in the database. Valkey does not use it."""
    epoch: int = 0
    last_id: int = 0
    size: int = 0
    outcome: str | None = None
    """This is None until the stream's last event is stored."""
    cancelled: bool = False
    read_at: datetime | None = None
    ended_at: datetime | None = None
    deleted_at: datetime | None = None


class StreamStatus(NamedTuple):
    epoch: int
    last_id: int
    outcome: str | None
    read_at: datetime | None


class Followed(NamedTuple):
    statuses: dict[str, StreamStatus]
    notified: Collection[str] = ()
    """The streams of whose next events this node will get a notice. The others must be polled."""


class Batch(msgspec.Struct, gc=False):
    stream: StreamRow
    after_id: int
    last_id: int
    events: bytes
    outcome: str | None = None
    """Only a stream's last batch has an outcome."""
    withdrawn: bool = False
    """This may be set while a write waits for a lock. That write should then leave the batch out."""


class ReadRange(NamedTuple):
    stream: StreamRow
    after_id: int
    up_to_id: int
    """This must be the last id of a batch."""


class StreamBackend(Protocol):
    """Every method raises a StoreError while the storage cannot be reached."""

    store_name: str

    def for_polling(self) -> Self:
        """Return the same storage with a connection of its own, so that a poll never waits behind callers."""

    async def create(self, identity: StreamIdentity, node: str, request: bytes | None) -> StreamRow | None:
        """Return the stream that has the same idempotency key. Otherwise create one, unless `request` is None."""

    async def find_repeated(self, identity: StreamIdentity) -> StreamRow | None: ...

    async def find(self, stream_id: str) -> StreamRow | None: ...

    async def append(self, batches: Sequence[Batch]) -> set[str]:
        """Store the batches that are not stored yet. Return the ids of the streams that were taken over or lost."""

    async def read(self, ranges: Sequence[ReadRange]) -> list[Batch]:
        """Return the first page of events in each range. A page is empty if its events have been deleted."""

    async def statuses(self, stream_ids: Collection[str]) -> dict[str, StreamStatus]: ...

    async def follow(self, stream_ids: Collection[str]) -> Followed:
        """Return the statuses, and ask for notices of later events."""

    async def receive_notices(self, on_notice: Callable[[str], None]) -> None:
        """Until it is cancelled, pass on the id of each followed stream that has new events. A notice may be lost."""

    async def mark_read(self, stream_ids: Collection[str]) -> None: ...

    async def cancel(self, stream_id: str) -> None:
        """Ask the stream's producer, on whichever node, to stop."""

    async def cancelled(self) -> set[str]:
        """Return the ids of the cancelled streams that are still running."""

    async def producers(self) -> set[str]: ...

    async def running_on(self, node: str) -> set[str]: ...

    async def take_over(self, stream_id: str, from_node: str, to_node: str) -> tuple[StreamRow, bytes | None] | None:
        """Start a new epoch, and return the row and the stored request. Of several nodes that try, one succeeds."""

    async def sweep(self) -> dict[int, int]:
        """Delete the events that have expired. Return the bytes of the ended streams that are left, by seat."""


def pieces_of(request: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield each piece with its offset."""
    return ((offset, request[offset : offset + PIECE_SIZE]) for offset in range(0, len(request), PIECE_SIZE))
