"""Typed objects that lose nothing: whatever a class does not name is kept in `extra`."""

import re
from functools import cache
from typing import Any, Self, TypeVar, get_args

import msgspec

UNKNOWN = "tailrace:unknown"
"""The tag of the class that stands in for every type its family does not know."""

_EXTRA = "tailrace:extra"
# A null belongs in `extra`, and the names that we use there must not be read from the wire, even if they are escaped.
_NEEDS_SETTING_ASIDE = re.compile(rb"null|tailrace:|\\u")


class Wire(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, repr_omit_defaults=True):
    extra: dict[str, Any] = msgspec.field(default_factory=dict, name=_EXTRA)
    """Fields this version does not know, and fields that were sent as null."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Raises ValueError if a known field is missing or has the wrong type."""
        return msgspec.convert(_set_aside(fields, {None: cls}), cls)

    def to_dict(self) -> dict[str, Any]:
        """The object as wire JSON."""
        tag = self.__struct_config__.tag
        fields: dict[str, Any] = {} if tag is None else {"type": tag}
        known = {
            wire_name: _plain(value)
            for wire_name, (name, _) in _layout(type(self)).items()
            if (value := getattr(self, name)) is not None
        }
        # The known fields come first in the order, and win over a null that they have since replaced.
        return fields | known | self.extra | known


class Tagged(Wire, tag_field="type"):
    """A member of a family (events, blocks, deltas) whose `type` field picks the class."""

    @property
    def type(self) -> str:
        tag = str(self.__struct_config__.tag)
        return str(self.extra.get("type")) if tag == UNKNOWN else tag


_Family = dict[Any, type[Wire]]
_T = TypeVar("_T", bound=Tagged)


def read_exactly(data: bytes, kind: type[_T]) -> _T | None:
    """Read JSON in one pass. Returns None unless it is a `kind` with nothing that belongs in `extra`."""
    if not data.startswith(b'{"type"') or _NEEDS_SETTING_ASIDE.search(data):
        return None
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError):
        return None


def read_member(fields: dict[str, Any], family: Any) -> Any:
    """Build whichever class of the union `family` the fields' `type` names."""
    kinds = _family(family)
    known = _set_aside(fields, kinds)
    # msgspec remembers how to build a class, but works out a union anew each time.
    return msgspec.convert(known, kinds[tag] if isinstance(tag := known.get("type"), str) else family)


def _set_aside(value: Any, family: _Family) -> Any:
    """Move unknown types and fields, at every depth, to where msgspec will accept them."""
    if isinstance(value, list):
        return [_set_aside(item, family) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    known: dict[str, Any] = {}
    if (kind := family.get(None)) is None:
        if not isinstance(tag := value.get("type"), str):
            return value
        known["type"] = tag if tag in family else UNKNOWN
        kind = family[known["type"]]
    layout, extra = _layout(kind), {}
    for name, item in value.items():
        if item is not None and name in layout:
            nested = layout[name][1]
            known[name] = _set_aside(item, nested) if nested else item
        elif name != "type" or known.get("type", UNKNOWN) == UNKNOWN:
            extra[name] = item
    known[_EXTRA] = extra
    return known


@cache
def _layout(kind: type[Wire]) -> dict[str, tuple[str, _Family]]:
    """For each wire name: the attribute, and the classes that its value may have."""
    fields = msgspec.structs.fields(kind)
    return {field.encode_name: (field.name, _family(field.type)) for field in fields if field.name != "extra"}


@cache
def _family(annotation: Any) -> _Family:
    if isinstance(annotation, type) and issubclass(annotation, Wire):
        return {annotation.__struct_config__.tag: annotation}
    return {tag: kind for part in get_args(annotation) for tag, kind in _family(part).items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [item.to_dict() if isinstance(item, Wire) else item for item in value]
    return value.to_dict() if isinstance(value, Wire) else value
