"""One level of a JSON document, with its values left as the bytes that they were."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec

from tailrace.protocol.wire.strict_json import dumps, loads

Raw = bytes | msgspec.Raw
_Document = bytes | memoryview

_SLICE = 1024 * 1024
_BEFORE_MEMBER = re.compile(rb'\s*+[{,]\s*+("(?:[^"\\]++|\\.)*+")\s*+:\s*+')
_BEFORE_ITEM = re.compile(rb"\s*+[\[,]\s*+()")


class _Name(str):
    """Keys of a class of our own pass through msgspec's hook, which lets us see repeated ones."""


def members_of(data: bytes, check_name: Callable[[str, Collection[str]], None]) -> dict[str, Raw]:
    """Split an object. `check_name` gets each key and the earlier ones. Raises a ValidationError for no object."""

    def decode(document: _Document) -> Any:
        seen: set[str] = set()

        def note_name(_: type, name: str) -> _Name:
            # Masking can change whether two names are equal, so masked names are checked later, from the original.
            name = name if document is data else str(len(seen))
            check_name(name, seen)
            seen.add(name)
            return _Name(name)

        return msgspec.json.decode(document, type=dict[_Name, msgspec.Raw], dec_hook=note_name)

    members, masked = _despite_lone_surrogates(decode, data)
    if not masked:
        return dict(members)
    originals: dict[str, Raw] = {}
    for spelling, start, end in _places(data, members.values(), _BEFORE_MEMBER):
        check_name(name := loads(spelling), originals)
        originals[name] = data[start:end]
    return originals


def places_of_members(data: bytes, members: Mapping[str, Raw]) -> dict[str, tuple[int, int]]:
    places = _places(data, members.values(), _BEFORE_MEMBER)
    return {name: (start, end) for name, (_, start, end) in zip(members, places, strict=True)}


def items_of(data: bytes) -> list[bytes]:
    return [data[start:end] for start, end in places_of_items(data)]


def with_member(data: bytes, name: str, change: Callable[[bytes], bytes]) -> bytes:
    """The object with one value changed, and every other byte as it was. Raises ValueError for a repeated key."""
    return with_members(data, lambda own_name, value: change(value) if own_name == name else value)


def with_members(data: bytes, change: Callable[[str, bytes], bytes]) -> bytes:
    """As `with_member`, but `change` gets every key with its value."""
    members, parts, copied_to = members_of(data, _refuse_repeat), list[bytes](), 0
    for name, (start, end) in places_of_members(data, members).items():
        if (changed := change(name, value := data[start:end])) is not value:
            parts += data[copied_to:start], changed
            copied_to = end
    return b"".join([*parts, data[copied_to:]])


def with_items(data: bytes, change: Callable[[list[bytes]], list[bytes | None]]) -> bytes:
    """The array with its items changed, or removed where `change` gives None. The others keep their separators."""
    if not (places := places_of_items(data)):
        return data
    changed = change([data[start:end] for start, end in places])
    separators = [b"", *(data[end:start] for (_, end), (start, _) in pairwise(places))]
    parts = [part for pair in zip(separators, changed, strict=True) if pair[1] is not None for part in pair]
    return b"".join([data[: places[0][0]], *filter(None, parts[1:]), data[places[-1][1] :]])


def object_of(members: Mapping[str, Raw]) -> bytes:
    document = io.BytesIO()
    document.write(b"{")
    for number, (name, value) in enumerate(members.items()):
        document.write(b"%s%s:" % (b"," if number else b"", dumps(name)))
        # Between slices, other threads can run.
        for start in range(0, len(value), _SLICE):
            document.write(memoryview(value)[start : start + _SLICE])
    document.write(b"}")
    return document.getvalue()


def array_of(items: Iterable[bytes]) -> bytes:
    return b"[%s]" % b",".join(items)


def _despite_lone_surrogates(decode: Callable[[_Document], Any], data: _Document) -> tuple[Any, bool]:
    """If decoding fails, mask lone surrogates with escapes of the same size. Also returns whether that was needed."""
    try:
        return decode(data), False
    except msgspec.DecodeError:
        return decode(bytes(data).replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")), True


def _refuse_repeat(name: str, earlier: Collection[str]) -> None:
    if name in earlier:
        raise ValueError("an object has a key more than once")


def places_of_items(data: _Document) -> list[tuple[int, int]]:
    items, _ = _despite_lone_surrogates(lambda document: msgspec.json.decode(document, type=list[msgspec.Raw]), data)
    return [(start, end) for _, start, end in _places(data, items, _BEFORE_ITEM)]


def _places(data: _Document, values: Iterable[Raw], before: re.Pattern[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Find each value in the document. Yields its name, which is empty in an array, its start and its end."""
    end = 0
    for value in values:
        opening = before.match(data, end)
        assert opening is not None
        end = opening.end() + len(value)
        yield opening[1], opening.end(), end
