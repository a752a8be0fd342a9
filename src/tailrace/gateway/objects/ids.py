"""Finds the ids of the objects that a request names, and of those that an answer has made."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tailrace.gateway.objects.rows import Kind, is_id
from tailrace.protocol.message.api_error import APIError
from tailrace.protocol.request.body import RequestBody, remembered
from tailrace.protocol.wire.strict_json import objects_in

# These hold the caller's own JSON, in which `file_id` means nothing to the API.
_FREE_FORM = {"input", "input_schema", "input_examples", "schema", "metadata"}
_HOLD_A_NEW_FILE = ("code_execution_output", "bash_code_execution_output", "container_upload")


class Reference(NamedTuple):
    kind: Kind
    id: str
    built_in: bool = False
    """Whether the request says that it is one of Anthropic's skills, which no seat owns."""


def may_name_objects(body: RequestBody) -> bool:
    """This is cheap, and false of nearly every request."""
    return body.has("container") or body.may_spell(b'"file_id"')


@remembered
def named_in(body: RequestBody) -> set[Reference]:
    """Every value of a repeated key counts, since the upstream might read any of them."""
    if not may_name_objects(body):
        return set()
    try:
        # An object becomes a tuple of its pairs, and an array stays a list.
        fields = body.parse_pairs(tuple)
    except ValueError as error:
        raise APIError.new(400, "The request body is not valid JSON: it is nested too deeply.") from error
    return {*_files_in(fields), *(found for value in _values(fields, "container") for found in _in_container(value))}


def made_in(message: dict[str, Any]) -> Iterator[Reference]:
    """Yield a message's container and the files that its code wrote. The request may have named some of them."""
    for container in objects_in(message.get("container")):
        if is_id(container.get("id")):
            yield Reference(Kind.CONTAINER, container["id"])
    blocks = objects_in(message.get("content"))
    while blocks:
        block = blocks.pop()
        if block.get("type") in _HOLD_A_NEW_FILE and is_id(block.get("file_id")):
            yield Reference(Kind.FILE, block["file_id"])
        blocks += objects_in(block.get("content"))


def _files_in(fields: object) -> Iterator[Reference]:
    """Every block is searched, so that a kind of block which we do not know is checked too."""
    unread = [fields]
    while unread:
        value = unread.pop()
        if isinstance(value, list):
            unread += value
        elif isinstance(value, tuple):
            yield from (Reference(Kind.FILE, found) for found in _strings(value, "file_id"))
            unread += (member for name, member in value if name not in _FREE_FORM)


def _in_container(container: object) -> Iterator[Reference]:
    ids = [container.strip()] if isinstance(container, str) else _strings(container, "id")
    yield from (Reference(Kind.CONTAINER, found) for found in ids if found)
    for skills in _values(container, "skills"):
        for skill in skills if isinstance(skills, list) else [skills]:
            built_in = _values(skill, "type") == ["anthropic"]
            yield from (Reference(Kind.SKILL, found, built_in) for found in _strings(skill, "skill_id"))


def _values(pairs: object, name: str) -> list[object]:
    return [value for key, value in pairs if key == name] if isinstance(pairs, tuple) else []


def _strings(pairs: object, name: str) -> list[str]:
    return [value.strip() for value in _values(pairs, name) if isinstance(value, str)]
