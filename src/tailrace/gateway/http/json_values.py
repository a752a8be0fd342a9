"""Counting a JSON document's values without building them.

As Python objects, tiny values such as `{}` take thirty times their bytes, so one body within the size limit could take
a gigabyte. Our JSON parsers have no limit on the number of values, so they are counted before any of them runs.
"""

from tailrace.protocol.message.api_error import APIError

MAX_VALUES = 1_000_000

# Splitting a slice at its quotes takes little memory.
_SLICE = 256 * 1024
_MARKS = b",[{"


def check_values(data: bytes, limit: int) -> None:
    # Valid JSON has at most two values in three bytes, as in `[],`.
    if len(data) > limit * 3 // 2 and has_more_values(data, limit):
        raise APIError.new(413, f"The request body has more than {limit:,} JSON values.")


def has_more_values(data: bytes, limit: int) -> bool:
    """Counts the commas and opening brackets outside strings, so an empty object or list counts twice."""
    starts = range(0, len(data), _SLICE)
    # Counting the marks inside strings too is much faster, and nearly every body is under the limit even so.
    if sum(data.count(mark, start, start + _SLICE) for start in starts for mark in _MARKS) <= limit:
        return False
    count, in_string, escape = 0, False, b""
    for start in starts:
        text = escape + data[start : start + _SLICE]
        # Once the escapes are gone, each quote begins or ends a string. A final backslash goes to the next slice.
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if text.endswith(b"\\") else b""
        parts = text.split(b'"') if b'"' in text else [text]
        count += sum(map(b"".join(parts[in_string::2]).count, _MARKS))
        if count > limit:
            return True
        in_string ^= len(parts) % 2 == 0
    return False
