"""What a model's name says about it."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from fnmatch import fnmatchcase
from typing import TypeVar

SNAPSHOTS = {
    "claude-haiku-4-5": "claude-haiku-4-5-20251001",
    "claude-opus-4-5": "claude-opus-4-5-20251101",
    "claude-sonnet-4-5": "claude-sonnet-4-5-20250929",
    "claude-opus-4-1": "claude-opus-4-1-20250805",
    "claude-opus-4-0": "claude-opus-4-20250514",
    "claude-sonnet-4-0": "claude-sonnet-4-20250514",
}
LONGEST_ID = 2048
RETIREMENTS = {"claude-opus-4-5": date(2027, 1, 22)}

_T = TypeVar("_T")
_SHORT_NAMES = {dated: short for short, dated in SNAPSHOTS.items()}
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)", re.ASCII | re.IGNORECASE)
_DATE_OF_SNAPSHOT = re.compile(r"[-@]20[0-9]{6}\Z")
_LAST_WITH_PREFILL = (4, 5)
_LAST_WITH_OLD_TOKENIZER = (4, 6)
_SHORTEST_CACHED = {"haiku-4-5": 4096, "opus-4-5": 4096, "opus-4-6": 4096, "opus-4-7": 2048}
_SONNET_5 = re.compile(r"sonnet-5(?![-.]\d\b)")


def version_of(model: str) -> tuple[int, int] | None:
    version = _VERSION.search(model)
    return (int(version[1]), int(version[2] or 0)) if version else None


def undated(model: str) -> str:
    return _DATE_OF_SNAPSHOT.sub("", model)


def is_among(model: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern matches the model. A plain name also matches its dated ids, and `*` matches any text."""
    model = model.lower()
    names = model, undated(model), _SHORT_NAMES.get(model, model), SNAPSHOTS.get(model, model)
    # Claude Code has names such as `claude-opus-5-6[1m]`.
    return any(fnmatchcase(name, pattern.lower().replace("[", "[[]")) for pattern in patterns for name in names)


def entry_for(model: str, table: Mapping[str, _T]) -> _T | None:
    """The value under the model's exact name, or else under the first name that matches it as in `is_among`."""
    if model in table:
        return table[model]
    # Each pattern reads the whole name, which a caller can make as long as a body.
    if not table or len(model) > LONGEST_ID:
        return None
    return next((value for name, value in table.items() if is_among(model, [name])), None)


def takes_prefill(model: str) -> bool | None:
    """Whether the model continues a final assistant message. None if the name does not say."""
    if version := version_of(model):
        return version <= _LAST_WITH_PREFILL
    return False if "claude-mythos" in model.lower() else None


def bytes_per_token(*names: str) -> int:
    """The figure for the first name that has a version, or else the figure that errs toward more tokens."""
    version = next(filter(None, map(version_of, names)), None)
    return 4 if version and version <= _LAST_WITH_OLD_TOKENIZER else 3


def shortest_cached_prompt(model: str) -> int:
    """The fewest tokens that the model caches. A name that does not say gets the most common figure."""
    name = model.lower()
    if (version_of(name) or (0, 0)) >= (5, 0) and not _SONNET_5.search(name):
        return 512
    return next((tokens for part, tokens in _SHORTEST_CACHED.items() if part in name), 1024)
