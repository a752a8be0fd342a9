"""The models that a request can use besides its own, which are fallbacks and advisors, and how to rename them."""

import re
from collections.abc import Callable
from typing import Any

from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.body import Pairs, RequestBody, has_escaped_letter, remembered
from tailrace.protocol.wire.raw_json import with_items, with_members
from tailrace.protocol.wire.strict_json import dumps, loads

UNNAMED = "(a model that the request does not name)"

_START_OF_ADVISOR = b'"advisor_'
_ADVISOR = re.compile(r"advisor_[0-9]+")
_FREE_FORM_FIELDS = ("input", "input_schema", "input_examples", "schema")
# An advisor that a message defines is six levels down. Each level reads its part of the body again.
_DEEPEST_ADVISOR = 8
_MOST_RENAMED = 100


def fallback_models(body: RequestBody) -> list[str]:
    if not body.has("fallbacks"):
        return []
    entries = _parsed_or_none(body, lambda pairs: tuple(_values(pairs, "model")), "fallbacks")
    # The value "default" leaves the choice to the API.
    if not isinstance(entries, list):
        return [UNNAMED]
    return [model for entry in entries for model in (entry if isinstance(entry, tuple) and entry else [UNNAMED])]


@remembered
def advisor_models(body: RequestBody) -> list[str]:
    """The whole body is searched, since a message can define an advisor too."""
    if not body.may_spell(_START_OF_ADVISOR):
        return []
    found = _parsed_or_none(body, _advisors_among)
    return [*dict.fromkeys(found)] if isinstance(found, tuple) else [UNNAMED]


def with_models_renamed(body: RequestBody, rename: Callable[[str], str]) -> RequestBody:
    """The request with each model that it names renamed, and every other byte as it was."""
    body = body.with_model(rename(body.model))
    if len(others := [*fallback_models(body), *advisor_models(body)]) > _MOST_RENAMED:
        raise APIError.new(400, f"The request has more than {_MOST_RENAMED} fallbacks and advisors.")
    if all(name == UNNAMED or rename(name) == name for name in others):
        return body

    def in_model(key: str, value: bytes) -> bytes:
        is_name = key == "model" and value.startswith(b'"')
        return dumps(new) if is_name and (new := rename(old := loads(value))) != old else value

    def in_advisors(key: str, value: bytes, depth: int = 1) -> bytes:
        if key in _FREE_FORM_FIELDS or depth > _DEEPEST_ADVISOR or not _may_hold_advisor(value):
            return value
        types: list[str] = []

        def in_part(own_key: str, part: bytes) -> bytes:
            if own_key == "type" and part.startswith(b'"'):
                types.append(loads(part))
            return in_advisors(own_key, part, depth + 1)

        value = _with_parts(value, in_part)
        return _with_parts(value, in_model) if any(map(_ADVISOR.fullmatch, types)) else value

    def in_field(key: str, value: bytes) -> bytes:
        if key == "fallbacks":
            return _with_parts(value, lambda _, entry: _with_parts(entry, in_model))
        return in_advisors(key, value)

    return RequestBody(with_members(body.data, in_field))


def _with_parts(value: bytes, change: Callable[[str, bytes], bytes]) -> bytes:
    """Change an object's values or an array's items. One with a repeated key stays as it is, for the rules to judge."""
    try:
        if value.startswith(b"["):
            return with_items(value, lambda items: [change("", item) for item in items])
        return with_members(value, change) if value.startswith(b"{") else value
    except ValueError:
        return value


def _may_hold_advisor(data: bytes) -> bool:
    return _START_OF_ADVISOR in data or has_escaped_letter(data)


def _advisors_among(pairs: Pairs) -> tuple[str, ...]:
    """The advisors' models in one object. Objects nested in it have already been replaced by such tuples."""
    own = _values(pairs, "model") if any(map(_ADVISOR.fullmatch, _values(pairs, "type"))) else []
    members = (value if isinstance(value, list) else [value] for key, value in pairs if key not in _FREE_FORM_FIELDS)
    return (*own, *(model for items in members for item in items if isinstance(item, tuple) for model in item))


def _values(pairs: Pairs, name: str) -> list[str]:
    """Every string under that key. If the key is repeated, the upstream might read any of them."""
    return [value for key, value in pairs if key == name and isinstance(value, str)]


def _parsed_or_none(body: RequestBody, read_object: Callable[[Pairs], Any], name: str | None = None) -> Any:
    try:
        return body.parse_pairs(read_object, name)
    except ValueError:
        return None
