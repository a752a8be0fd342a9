"""A request's JSON body. Only its top level is split up; a field is parsed when someone asks for it."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Any, Self, TypeVar

import msgspec
import stringzilla

from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.wire.raw_json import Raw, members_of, object_of, places_of_members, with_member
from tailrace.protocol.wire.sse import BOM
from tailrace.protocol.wire.strict_json import dumps, loads, objects_in

Pairs = list[tuple[str, Any]]

_T = TypeVar("_T")
_MAX_FIELDS = 1000
_ESCAPE, _LETTERS = rb"\u00", (b"5", b"6", b"7")
"""How the JSON escape of any small letter or underscore starts, and goes on."""


class RequestBody:
    """Raises a 400 for a body that we and the upstream might read differently, such as one with a repeated key."""

    def __init__(self, data: bytes, model: str | None = None) -> None:
        """Pass `model` for a platform that names the model in the URL instead of the body."""
        self.data = data.removeprefix(BOM)
        self.members = top_level_of(self.data)
        model = model or self._field("model", str, "a string")
        if model is None:
            raise APIError.new(400, "model: Field required")
        self.model = model
        self.stream = bool(self._field("stream", bool, "true or false"))
        self.max_tokens = self._field("max_tokens", int, "an integer")
        self.findings: dict[object, Any] = {}
        """A body may be large, so it is read only once for each question."""

    def __getstate__(self) -> dict[str, Any]:
        """The members go as their places, so that the bytes are pickled only once."""
        return vars(self) | {"members": places_of_members(self.data, self.members)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        view = memoryview(self.data)
        self.members = {name: msgspec.Raw(view[start:end]) for name, (start, end) in state["members"].items()}

    def contains(self, part: bytes | re.Pattern[bytes]) -> bool:
        if (found := self.findings.get(part)) is None:
            # StringZilla is ten to twenty times as fast as `in`.
            search = stringzilla.contains(self.data, part) if isinstance(part, bytes) else part.search(self.data)
            found = self.findings[part] = bool(search)
        return bool(found)

    def may_spell(self, word: bytes) -> bool:
        """For access rules, since the upstream reads a word whose letters are escaped as that word."""
        return self.contains(word) or _has_escaped_letter(self)

    def has(self, name: str) -> bool:
        return name in self.members and (len(member := self.members[name]) != 4 or bytes(member) != b"null")

    def raw(self, name: str) -> bytes:
        return bytes(self.members.get(name, b"null"))

    def value(self, name: str) -> Any:
        """The parsed field, or None if it is missing or cannot be parsed. Refusing it is left to the upstream."""
        try:
            return loads(self.raw(name)) if name in self.members else None
        except ValueError:
            return None

    def object(self, name: str) -> dict[str, Any]:
        """The field if it is an object, and otherwise an empty one."""
        value = self.value(name)
        return value if isinstance(value, dict) else {}

    def objects(self, name: str) -> list[dict[str, Any]]:
        return objects_in(self.value(name)) if name in self.members else []

    def parse_pairs(self, read_object: Callable[[Pairs], Any], name: str | None = None) -> Any:
        """Parse the body, or one field, replacing each object by what `read_object` makes of its pairs.

        Access rules read a body this way, because it shows repeated keys at any depth. Raises ValueError.
        """
        text = (self.raw(name) if name else self.data).decode(errors="replace")
        try:
            # Python refuses to make an int of thousands of digits.
            return json.loads(text, object_pairs_hook=read_object, parse_int=float)
        except RecursionError as error:
            raise ValueError(error) from None

    @property
    def least_max_tokens(self) -> int:
        """The API wants `max_tokens` to be above the thinking budget."""
        budget = self.object("thinking").get("budget_tokens")
        return budget + 1 if type(budget) is int else 1

    def changed(self, fields: Mapping[str, bytes]) -> Self:
        """A copy with these fields replaced. Every other field keeps its bytes and its place."""
        return type(self)(object_of({**self.members, **fields}), self.model)

    def with_model(self, model: str) -> Self:
        """The same request for another model. No other byte changes."""
        return self if model == self.model else type(self)(with_member(self.data, "model", lambda _: dumps(model)))

    def _field(self, name: str, kind: type[_T], expected: str) -> _T | None:
        try:
            return msgspec.json.decode(self.members[name], type=kind) if self.has(name) else None
        except ValueError:
            raise APIError.new(400, f"{name}: Input should be {expected}") from None


def remembered(read: Callable[[RequestBody], _T]) -> Callable[[RequestBody], _T]:
    """For a function that reads all of a body. Its callers share the result, and must not change it."""
    name = f"{read.__module__}.{read.__name__}"

    @wraps(read)
    def read_once(body: RequestBody) -> _T:
        if name not in body.findings:
            body.findings[name] = read(body)
        finding: _T = body.findings[name]
        return finding

    return read_once


@remembered
def _has_escaped_letter(body: RequestBody) -> bool:
    return has_escaped_letter(body.data)


def has_escaped_letter(data: bytes) -> bool:
    first = stringzilla.find(data, _ESCAPE)
    return first >= 0 and any(stringzilla.contains(data, _ESCAPE + digit, first) for digit in _LETTERS)


def top_level_of(data: bytes) -> dict[str, Raw]:
    try:
        return members_of(data, _check_name)
    except msgspec.ValidationError as error:
        raise APIError.new(400, "The request body must be a JSON object.") from error
    except RecursionError:
        raise APIError.new(400, "The request body is not valid JSON: it is nested too deeply.") from None
    except ValueError as error:
        reason = str(error).removeprefix("JSON is malformed: ") if data.strip() else "it is empty"
        raise APIError.new(400, f"The request body is not valid JSON: {reason}") from error


def _check_name(name: str, earlier: Collection[str]) -> None:
    if name in earlier:
        raise APIError.new(400, f"The request body has the top-level key {name[:100]!r} more than once.")
    if len(earlier) == _MAX_FIELDS:
        raise APIError.new(400, f"The request body has more than {_MAX_FIELDS:,} top-level keys.")
