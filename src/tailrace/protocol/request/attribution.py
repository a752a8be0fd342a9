"""Whom and what a request is for: its end user and its tags. A reader raises ValueError for a bad value."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from urllib.parse import quote, unquote

import msgspec

from tailrace.protocol.gateway_headers import END_USER, TAGS
from tailrace.protocol.request.body import RequestBody
from tailrace.protocol.wire.strict_json import as_text
from tailrace.text import one_line

MAX_END_USER = 200
MOST_TAGS = 10
MAX_TAG_VALUE = 100
# The totals index the tags beside the end user and the model, and PostgreSQL limits the size of what it indexes.
MAX_TAGS_BYTES = 800

_MAX_METADATA = 64 * 1024
_TAG_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,39}")
_CLAUDE_CODE = re.compile(
    r'user_[0-9a-f]*_account_[0-9a-f-]*_session_[0-9a-f-]+|\{(?=.*"device_id"\s*:)(?=.*"session_id"\s*:).*\}', re.DOTALL
)


class Attribution(msgspec.Struct, frozen=True):
    end_user: str | None = None
    tags: dict[str, str] = {}

    def over(self, other: "Attribution") -> "Attribution":
        """Take from the other what this one leaves open."""
        if other == NOBODY:
            return self
        return Attribution(self.end_user or other.end_user, _checked_together(other.tags | self.tags))

    def headers(self) -> dict[str, str]:
        values = {END_USER: quote(self.end_user or "", safe="@"), TAGS: quote(tags_as_text(self.tags), safe="=,%")}
        return {name: value for name, value in values.items() if value}


NOBODY = Attribution()


def attribution_in(end_users: Sequence[str], tags: Sequence[str]) -> Attribution:
    """Read the values of the two headers, each of which may have come several times."""
    if not (end_users or tags):
        return NOBODY
    try:
        names = {read_end_user(_decoded(value)) for value in end_users if value.strip()}
        if len(names) > 1:
            raise ValueError("it comes twice, with different names")
    except ValueError as error:
        raise ValueError(f"{END_USER}: {error}") from None
    try:
        return Attribution(next(iter(names), None), read_tags(",".join(tags)))
    except ValueError as error:
        raise ValueError(f"{TAGS}: {error}") from None


def end_user_in(body: RequestBody) -> str | None:
    """Return the end user that `metadata.user_id` names. Refusing a bad one is left to the upstream."""
    if not 0 < len(body.members.get("metadata", b"")) <= _MAX_METADATA:
        return None
    user_id = body.object("metadata").get("user_id")
    # Claude Code's value changes with each session, and is no person's name.
    return as_end_user(user_id) if isinstance(user_id, str) and not _CLAUDE_CODE.fullmatch(user_id) else None


def as_end_user(text: str) -> str | None:
    """Make a name of any text. One that is cut ends in a hash, so that two long names stay apart."""
    if len(name := one_line(_tidy(text))) > MAX_END_USER:
        return f"{name[: MAX_END_USER - 17]}…{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name or None


def read_end_user(value: object) -> str:
    return _checked_text(value, "a name", MAX_END_USER)


def read_tags(value: object) -> dict[str, str]:
    """Read a mapping, or text as the header has it. The result is sorted by name."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    elif isinstance(value, str):
        pairs = [_pair_in(item) for item in value.split(",") if item.strip()]
    else:
        raise ValueError("expected names with their values, such as feature=search,env=prod")
    tags: dict[str, str] = {}
    for typed_name, typed_value in pairs:
        name = read_tag_name(typed_name)
        text = _checked_text(typed_value, f"a value for {name}", MAX_TAG_VALUE)
        if tags.setdefault(name, text) != text:
            raise ValueError(f"{name} comes twice, with different values")
    return _checked_together(tags)


def tags_as_text(tags: Mapping[str, str]) -> str:
    """Write tags as `read_tags` reads them, and escape no more than that needs."""
    return ",".join(f"{name}={value.replace('%', '%25').replace(',', '%2C')}" for name, value in tags.items())


def read_tag_name(value: object) -> str:
    if not (isinstance(value, str) and value.isascii() and _TAG_NAME.fullmatch(name := value.strip().lower())):
        rule = "1 to 40 ASCII letters, digits, dots, dashes or underscores, and begins with a letter or a digit"
        raise ValueError(f"{str(value)[:50]!r} is not a tag's name, which has {rule}")
    return name


def _pair_in(item: str) -> tuple[str, str]:
    name, equals, value = item.partition("=")
    if not equals:
        raise ValueError(f"{item.strip()[:50]!r} has no value; write name=value, with commas between tags")
    return name, _decoded(value)


def _checked_together(tags: dict[str, str]) -> dict[str, str]:
    if len(tags) > MOST_TAGS:
        raise ValueError(f"expected at most {MOST_TAGS} tags")
    if len(as_text(tags).encode()) > MAX_TAGS_BYTES:
        raise ValueError(f"expected tags of at most {MAX_TAGS_BYTES} bytes in all, counted as JSON")
    return dict(sorted(tags.items()))


def _checked_text(value: object, what: str, longest: int) -> str:
    value = str(value) if type(value) is int else value
    if not (isinstance(value, str) and 0 < len(text := _tidy(value)) <= longest):
        raise ValueError(f"expected {what} of 1 to {longest} characters")
    if one_line(text) != text:
        raise ValueError(f"expected {what} in UTF-8, with no control characters")
    return text


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _decoded(text: str) -> str:
    return unquote(text, errors="surrogateescape")
