"""Reads a schema's keywords, and those that the official SDKs have moved into its description."""

import ast
import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_TEXTS = ("$ref", "format", "pattern", "contentMediaType")
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(BOUNDS, (int, float)),
    **dict.fromkeys(_COUNTS, (int,)),
    **dict.fromkeys(_TEXTS, (str,)),
    **dict.fromkeys(("enum", "required", "allOf", "anyOf", "oneOf", "prefixItems"), (list,)),
    **dict.fromkeys(("properties", "patternProperties", "propertyNames", "contentSchema", "not"), (dict,)),
    "additionalProperties": (dict, bool),
    "items": (dict, bool, list),
    "type": (str, list),
    "uniqueItems": (bool,),
}
_NAME = re.compile(r"(?:^|, )([A-Za-z$_][\w$-]*): ")
_MAX_DESCRIBED = 20_000


class NoValue(Exception):
    """No value that fits was found. The message says why."""


def keywords_of(schema: Schema) -> Schema:
    """A keyword with the wrong kind of value is left out, since the API takes a sloppy schema for a plain tool."""
    return {name: value for name, value in schema.items() if name == "const" or type(value) in _KINDS.get(name, ())}


def described_in(schema: Schema) -> Schema:
    """The SDKs end a description with what the API would refuse, as in `{minimum: 1, maximum: 10}`."""
    description = schema.get("description")
    last = description.rpartition("\n\n")[2] if isinstance(description, str) else ""
    return _read_described(last) if last.startswith("{") and last.endswith("}") and len(last) < _MAX_DESCRIBED else {}


def types_of(schema: Schema) -> list[Any]:
    named = schema.get("type", [])
    return named if isinstance(named, list) else [named]


def resolve(root: Any, reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        raise NoValue(f"the external reference {reference!r} is not supported")
    try:
        for step in unquote(reference).split("/")[1:]:
            root = root[int(step) if isinstance(root, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise NoValue(f"the reference {reference!r} leads nowhere") from None
    return root


@lru_cache(maxsize=256)
def _read_described(text: str) -> Schema:
    _, *parts = _NAME.split(text[1:-1])
    return keywords_of({name: _read_value(name, value) for name, value in zip(parts[::2], parts[1::2], strict=True)})


def _read_value(name: str, text: str) -> Any:
    """The TypeScript SDK writes JSON, and the Python SDK writes what `str` gives."""
    if name in _TEXTS and not text.startswith('"'):
        return text
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(read(text), allow_nan=False))
    return text
