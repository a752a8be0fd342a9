"""The top level of a request body. The rest stays as bytes, and is neither built into objects nor changed."""

import re
from typing import Any, TypeVar

import msgspec

from tailrace.protocol.api_error import APIError
from tailrace.protocol.sse import BOM

_T = TypeVar("_T")
_MAX_FIELDS = 1000
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


class _Name(str):
    """A top-level key. Being our own class, it passes through the decoder's hook, where repeats can be seen."""


class RequestBody:
    """Raises a 400 for a body that we and the upstream might not read alike."""

    def __init__(self, data: bytes) -> None:
        self.data = data.removeprefix(BOM)
        self._fields = _top_level(self.data)
        model = self._field("model", str, "a string")
        if model is None:
            raise APIError.new(400, "model: Field required")
        self.model = model
        self.stream = bool(self._field("stream", bool, "true or false"))
        self.max_tokens = self._field("max_tokens", int, "an integer")

    def _field(self, name: str, kind: type[_T], expected: str) -> _T | None:
        if (raw := self._fields.get(name)) is None or raw == msgspec.Raw(b"null"):
            return None
        try:
            return msgspec.json.decode(raw, type=kind)
        except ValueError:
            raise APIError.new(400, f"{name}: Input should be {expected}") from None


def _top_level(data: bytes) -> dict[str, msgspec.Raw]:
    try:
        try:
            return _decode(data)
        except msgspec.DecodeError:
            # msgspec refuses half a surrogate pair. That is valid JSON, and for the upstream to judge.
            return _decode(_SURROGATE_ESCAPE.sub(rb"\\u00", data))
    except msgspec.ValidationError as error:
        raise APIError.new(400, "The request body must be a JSON object.") from error
    except (ValueError, RecursionError) as error:
        reason = str(error).removeprefix("JSON is malformed: ") if data.strip() else "it is empty"
        raise APIError.new(400, f"The request body is not valid JSON: {reason}") from error


def _decode(data: bytes) -> dict[Any, msgspec.Raw]:
    seen: set[str] = set()

    def note_name(_: type, name: str) -> _Name:
        if name in seen:
            raise APIError.new(400, f"The request body has the top-level key {name[:100]!r} more than once.")
        if len(seen) == _MAX_FIELDS:
            raise APIError.new(400, f"The request body has more than {_MAX_FIELDS:,} top-level keys.")
        seen.add(name)
        return _Name(name)

    return msgspec.json.decode(data, type=dict[_Name, msgspec.Raw], dec_hook=note_name)
