"""Puts a hash in place of the middle of each long string in some JSON, so that the rest is quick to parse."""

import re
from collections.abc import Iterator

import stringzilla

from tailrace.gateway.cache.hashing import DIGEST_SIZE, Hasher

_WINDOW = 16 * 1024
# A string this long covers a whole window wherever it stands, so it is always found.
_SHORTEST = 2 * _WINDOW + 2
_KEPT = 500
_DIGITS = 10
_KEY_END = re.compile(rb'":(?<!\\":)')
_STRING_START = re.compile(rb'\s*"')
_SPACE = re.compile(rb" ")


def shortened(data: memoryview, hasher: Hasher) -> bytes:
    """`data` is valid JSON, or a part of it that begins outside any string."""
    if len(data) < _SHORTEST:
        return bytes(data)
    parts: list[bytes | memoryview] = []
    copied_to = 0
    for start, end in _long_strings(data):
        # A timestamp is usually near one end. A space is a safe place to cut, since no escape or character holds one.
        head, tail = (_SPACE.search(data, at, at + _KEPT) for at in (start + _KEPT, end - 2 * _KEPT))
        middle = data[(cut := head.start() if head else start) : (end := tail.start() if tail else end)]
        parts += (
            data[copied_to:cut],
            b"%s%s%0*d" % (hasher.tag, hasher.digest(middle).hex().encode(), _DIGITS, len(middle)),
        )
        copied_to = end
    return b"".join([*parts, data[copied_to:]])


def original_size(data: bytes, hasher: Hasher) -> int:
    """Return the size of a part of what `shortened` gave, as it was before."""
    size, at = len(data), 0
    while (at := stringzilla.find(data, hasher.tag, at)) >= 0:
        at += len(hasher.tag) + 2 * DIGEST_SIZE
        size += int(data[at : at + _DIGITS]) - (len(hasher.tag) + 2 * DIGEST_SIZE + _DIGITS)
    return size


def _long_strings(data: memoryview) -> Iterator[tuple[int, int]]:
    if bytes(data[:1]) == b'"':
        spans = iter([(1, len(data) - 1)])
    else:
        spans = filter(None, (_string_between_keys(data, *run) for run in _runs_without_keys(data)))
    return ((start, end) for start, end in spans if end - start >= _SHORTEST)


def _runs_without_keys(data: memoryview) -> Iterator[tuple[int, int]]:
    """Yield each run of whole windows in which no key ends. Inside a string, a quote always follows a backslash."""
    run_start = 0
    for start in range(0, len(data), _WINDOW):
        # It overlaps its neighbours, so that no key's end is split.
        window = data[max(start - 1, 0) : start + _WINDOW + 1]
        colons = stringzilla.count(window[1:], b'":')
        if colons and colons > stringzilla.count(window, b'\\":'):
            if run_start < start:
                yield run_start, start
            run_start = start + _WINDOW
    if run_start + _WINDOW <= len(data):
        yield run_start, len(data)


def _string_between_keys(data: memoryview, run_start: int, run_end: int) -> tuple[int, int] | None:
    """Return the place of the string that is the value of the last key before the run, if the value is one."""
    keys = list(_KEY_END.finditer(data, max(run_start - _WINDOW, 0), run_start + 1))
    if not (keys and (opening := _STRING_START.match(data, keys[-1].end()))):
        return None
    start, next_key = opening.end(), _KEY_END.search(data, run_end)
    limit = stringzilla.rfind(data[: next_key.start()], b'"') if next_key else len(data)
    return start, stringzilla.rfind(data[:limit], b'"')
