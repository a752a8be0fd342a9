"""Turns a request's `tools`, `system` or `messages` into blocks, and parses only what it has not seen before.

Parsing a megabyte costs as much as all else that the gateway does with it, but hashing it costs a fiftieth of that.
So the raw bytes are hashed a chunk at a time, and the blocks that end in a chunk are kept under the hash of all the
bytes up to the chunk's end. A conversation's next turn begins with the same bytes, and finds them.
"""

import asyncio
from collections import OrderedDict, defaultdict
from typing import NamedTuple

import stringzilla

from tailrace.gateway.cache.blocks import Blocks, Level, blocks_in
from tailrace.gateway.cache.hashing import Hasher
from tailrace.gateway.cache.long_strings import original_size, shortened
from tailrace.protocol.wire.raw_json import Raw, places_of_items
from tailrace.protocol.wire.strict_json import loads

MOST_BLOCKS = 20_000

_CHUNK = 8 * 1024
_MOST_PARSED_ON_THE_LOOP = 128 * 1024
_MOST_BYTES_KEPT = 8 * 1024 * 1024


class _Run(NamedTuple):
    """The items that end in one chunk. `start` is where the item before them ends."""

    start: int
    end: int
    next_index: int
    blocks: Blocks

    @property
    def memory(self) -> int:
        return 600 + 30 * self.blocks.length


_NO_RUN = _Run(0, 0, 0, Blocks())


class BlockReader:
    def __init__(self) -> None:
        self._runs: OrderedDict[int, _Run] = OrderedDict()
        self._memory = 0

    async def read(self, raw: Raw, level: Level, hasher: Hasher) -> Blocks:
        """Raise ValueError if the field has the wrong type, or too many blocks."""
        data, key = memoryview(raw), stringzilla.hash(level, hasher.seed)
        keys = [key := stringzilla.hash(data[at : at + _CHUNK], key) for at in range(0, len(data), _CHUNK)]
        runs = [last := _NO_RUN]
        for key in filter(self._runs.__contains__, keys):
            if (run := self._runs[key]).start != last.end:
                break
            self._runs.move_to_end(key)
            runs.append(last := run)
        if last.end != len(data) - 1:
            rest = shortened(data[last.end :], hasher)
            if len(rest) > _MOST_PARSED_ON_THE_LOOP:
                new = await asyncio.to_thread(_parse, rest, last, level, hasher)
            else:
                new = _parse(rest, last, level, hasher)
            runs += new
            if bytes(data[:1]) == b"[":
                self._keep({keys[(run.end - 1) // _CHUNK]: run for run in new})
        return Blocks.joined([run.blocks for run in runs])

    def _keep(self, runs: dict[int, _Run]) -> None:
        for key, run in runs.items():
            if key not in self._runs:
                self._runs[key] = run
                self._memory += run.memory
        while self._memory > _MOST_BYTES_KEPT:
            self._memory -= self._runs.popitem(last=False)[1].memory


def _parse(rest: bytes, known: _Run, level: Level, hasher: Hasher) -> list[_Run]:
    """`rest` is the field from the end of what is known, with its long strings shortened."""
    if rest.startswith(b'"') and level is Level.SYSTEM:
        rest = b'[{"type":"text","text":%s}]' % rest
    # The rest begins with a comma, so it needs an item in front to be an array.
    opening = b"[0" if known.end else b""
    rest, read_to = opening + rest, len(opening)
    end, count = known.end, 0
    blocks_by_chunk: defaultdict[int, list[Blocks]] = defaultdict(list)
    ends_by_chunk: dict[int, tuple[int, int]] = {}
    for index, (item_start, item_end) in enumerate(places_of_items(rest)[bool(opening) :], known.next_index):
        end, read_to = end + original_size(rest[read_to:item_end], hasher), item_end
        ends_by_chunk[chunk := (end - 1) // _CHUNK] = end, index + 1
        for block in blocks_in(loads(rest[item_start:item_end]), level, index, hasher):
            blocks_by_chunk[chunk].append(block)
            if (count := count + 1) > MOST_BLOCKS:
                raise ValueError("too many blocks")
    runs = [known]
    for chunk, ends in ends_by_chunk.items():
        runs.append(_Run(runs[-1].end, *ends, Blocks.joined(blocks_by_chunk[chunk])))
    return runs[1:]
