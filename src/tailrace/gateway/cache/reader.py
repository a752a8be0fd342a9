"""Turns a request's `tools`, `system` or `messages` into blocks, and parses only what it has not seen before.

Parsing a megabyte costs as much as all else that the gateway does with it, but hashing it costs a fiftieth of that.
So the raw bytes are hashed a chunk at a time, and the blocks that end in a chunk are kept under the hash of all the
bytes up to the chunk's end. A conversation's next turn begins with the same bytes, and finds them. Chunks are large,
which makes them few, except in the last large one, where the next turn will differ.
"""

import asyncio
from collections import OrderedDict, defaultdict
from itertools import groupby
from pickle import PickleBuffer
from typing import NamedTuple

import stringzilla

from tailrace.gateway.cache.blocks import Blocks, Level, blocks_in
from tailrace.gateway.cache.hashing import Hasher
from tailrace.gateway.cache.long_strings import original_size, shortened
from tailrace.gateway.capacity.parsing_process import LARGE_BODY, ParsingProcess
from tailrace.protocol.wire.raw_json import Raw, places_of_items
from tailrace.protocol.wire.strict_json import loads

MOST_BLOCKS = 20_000

_LARGE_CHUNK, _CHUNK = 64 * 1024, 4 * 1024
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


class _Chunks:
    """A chunk's key is a hash of all the bytes up to its end."""

    def __init__(self, data: memoryview, seed: int) -> None:
        self._data, self._seed = data, seed
        self.large_keys = _chained(data[: len(data) - len(data) % _LARGE_CHUNK], _LARGE_CHUNK, seed)
        self._last_keys = self._small_keys(len(self.large_keys))

    def small_keys_after(self, end: int) -> list[int]:
        """Return the keys within the first large chunk that begins at or after that offset, and within the last."""
        large = -(-end // _LARGE_CHUNK)
        return (self._small_keys(large) if large < len(self.large_keys) else []) + self._last_keys

    def key_for(self, run: _Run) -> int:
        large, offset = divmod(run.end - 1, _LARGE_CHUNK)
        return self.large_keys[large] if large < len(self.large_keys) else self._last_keys[offset // _CHUNK]

    def _small_keys(self, large: int) -> list[int]:
        seed = self.large_keys[large - 1] if large else self._seed
        return _chained(self._data[large * _LARGE_CHUNK :][:_LARGE_CHUNK], _CHUNK, seed)


class BlockReader:
    def __init__(self) -> None:
        self._runs: OrderedDict[int, _Run] = OrderedDict()
        self._memory = 0

    async def read(self, raw: Raw, level: Level, hasher: Hasher, parser: ParsingProcess) -> Blocks:
        """Raise ValueError if the field has the wrong type, or too many blocks."""
        data, runs = memoryview(raw), [_NO_RUN]
        chunks = _Chunks(data, stringzilla.hash(level, hasher.seed))
        self._recall(chunks.large_keys, runs)
        settled = len(runs)
        self._recall(chunks.small_keys_after(runs[-1].end), runs)
        if (known := runs[-1]).end != len(data) - 1:
            if (size := len(data) - known.end) > LARGE_BODY:
                unread = PickleBuffer(data[known.end :])
                runs += await parser.call(hasher.seat_id, size, _parse_large, unread, known, level, hasher)
            elif len(rest := shortened(data[known.end :], hasher)) > _MOST_PARSED_ON_THE_LOOP:
                runs += await asyncio.to_thread(_parse, rest, known, level, hasher)
            else:
                runs += _parse(rest, known, level, hasher)
            if bytes(data[:1]) == b"[":
                self._keep({key: _joined(list(some)) for key, some in groupby(runs[settled:], chunks.key_for)})
        return Blocks.joined([run.blocks for run in runs])

    def _recall(self, keys: list[int], runs: list[_Run]) -> None:
        """Add the runs that are kept under these keys, as long as each begins where the last one ends."""
        for key in filter(self._runs.__contains__, keys):
            if (run := self._runs[key]).start != runs[-1].end:
                break
            self._runs.move_to_end(key)
            runs.append(run)

    def _keep(self, runs: dict[int, _Run]) -> None:
        for key, run in runs.items():
            if key not in self._runs:
                self._runs[key] = run
                self._memory += run.memory
        while self._memory > _MOST_BYTES_KEPT:
            self._memory -= self._runs.popitem(last=False)[1].memory


def _chained(data: memoryview, size: int, key: int) -> list[int]:
    return [key := stringzilla.hash(data[at : at + size], key) for at in range(0, len(data), size)]


def _joined(runs: list[_Run]) -> _Run:
    if len(runs) == 1:
        return runs[0]
    return runs[-1]._replace(start=runs[0].start, blocks=Blocks.joined([run.blocks for run in runs]))


def _parse_large(rest: bytes, known: _Run, level: Level, hasher: Hasher) -> list[_Run]:
    """The runs of each large chunk come joined already, since there may be thousands."""
    runs = _parse(shortened(memoryview(rest), hasher), known, level, hasher)
    size = known.end + len(rest)
    early = [run for run in runs if run.end <= size - size % _LARGE_CHUNK]
    by_chunk = groupby(early, lambda run: (run.end - 1) // _LARGE_CHUNK)
    return [*(_joined(list(some)) for _, some in by_chunk), *runs[len(early) :]]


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
