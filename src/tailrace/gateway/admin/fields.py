"""Reading an action's fields, from flags, a JSON body or a form. A reader raises ValueError for a bad value."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from tailrace.gateway.accounts.names import checked_name
from tailrace.problems import BadInput, BadValue
from tailrace.text import one_line
from tailrace.user_input import advice_on, split_list

Given = Mapping[str, object]
"""The fields as a front end received them. One that is left out stays as it is, and None clears one."""
Readers = Mapping[str, Callable[[Any], Any]]

_Choice = TypeVar("_Choice", bound=str)
_NO_LIMIT = ("none", "off", "unlimited", "never")
_COUNT = re.compile(r"\d{1,9}|\d{1,3}(?:[,_]\d{3}){1,2}", re.ASCII)


def read_fields(given: Given, readers: Readers, *required: str) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        if name not in readers:
            raise BadInput(f"{one_line(name, 100)} is not a field; {advice_on(name[:100], readers, 'fields')}")
        try:
            values[name] = readers[name](value)
        except ValueError as error:
            raise BadValue(name, str(error)) from None
    for name in required:
        if name not in values:
            raise BadValue(name, "it is missing")
    return values


def says_none(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _NO_LIMIT)


def says_all(names: list[str]) -> bool:
    """Return True if the list is one word such as "all". A word that could also mean "nothing" raises ValueError."""
    words = [name.lower() for name in names]
    if len(words) == 1 and words[0] in ("all", "any", "unlimited", "*"):
        return True
    if {"all", *_NO_LIMIT} & {*words}:
        raise ValueError("write all, by itself, to take the list off; to stop a seat, suspend it")
    return False


def read_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("expected a string")
    return value


def read_label(value: object) -> str | None:
    try:
        return None if value in (None, "") else checked_name(read_text(value), "a key's or token's")
    except BadInput as error:
        raise ValueError(str(error)) from None


def read_count(value: object) -> int:
    if not (_COUNT.fullmatch(text := str(value).strip()) and (count := int(text.replace(",", "")))):
        raise ValueError("expected a whole number from 1 up")
    return count


def read_words(value: object) -> list[str]:
    """Read a list, or text with commas or spaces between its words. Repeats are dropped."""
    items = value if isinstance(value, list | tuple) else [value]
    return [*dict.fromkeys(word for item in items for word in split_list(read_text(item)))]


def read_choice(choices: Iterable[_Choice], value: object) -> _Choice:
    """Letter case, dashes and underscores make no difference."""
    for choice in choices:
        if _letters_of(choice) == _letters_of(str(value)):
            return choice
    raise ValueError(f"expected one of {', '.join(choices)}")


def _letters_of(word: str) -> str:
    return word.strip().lower().replace("-", "").replace("_", "")
