"""A text that matches a regular expression. The pattern is read and never run, since running one can take for ever."""

import re
import string
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tailrace.simulator.schemas.keywords import NoValue

_TOKEN = re.compile(
    r"""(?P<open>\((?:\?(?:<?[=!]|P?<\w+>|[a-z-]*:))?(?!\?))
      | (?P<nothing>[$^]|\\[AbBZz]|\(\?[a-z]+\))
      | (?P<repeat>[*+?]|\{(?P<least>\d{1,9})(?P<comma>,(?P<most>\d{0,9}))?\})[?+]?
      | (?P<backreference>\\[1-9k])
      | (?P<character>\[(?:\\.|[^\]\\])*+\]|\\(?:[pP]\{[\w=]+\}|u[\da-fA-F]{4}|x[\da-fA-F]{2}|.)|[^()|\[\\])
      | .""",
    re.VERBOSE | re.DOTALL,
)
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CANDIDATES = string.ascii_lowercase + "1234567890" + string.ascii_uppercase + " _-" + string.punctuation + "\t\n\ré"
_PROPERTY = re.compile(r"\\p\{(\w+)\}")
_IN_PROPERTY = {"L": "a-zA-Z", "Letter": "a-zA-Z", "Ll": "a-z", "Lu": "A-Z", "N": "0-9", "Nd": "0-9", "Zs": " "}
_MAX_PATTERN, _MAX_DEPTH, _MAX_STEPS = 5000, 40, 100_000


@dataclass
class _Part:
    """One of some characters, or a group of alternatives, and how often it comes."""

    characters: str = ""
    alternatives: tuple[list["_Part"], ...] = ()
    least: int = 1
    most: int | None = 1


def unsupported_in(pattern: str) -> str | None:
    """Return the first thing in the pattern that structured outputs do not take."""
    tokens = _TOKEN.finditer(pattern[:_MAX_PATTERN])
    return next((one[0] for one in tokens if one["backreference"] or one[0] in (*_LOOKAROUNDS, r"\b", r"\B")), None)


def text_matching(pattern: str, least: int, variant: int) -> str:
    """The text is as short as the pattern allows, but no shorter than `least` if the pattern can reach that."""
    whole = _parsed(pattern)
    shortest = _Writer(0, variant).write(whole)
    text = (writer := _Writer(least - len(shortest), variant)).write(whole)
    if not pattern.endswith("$"):
        return f"{text}{writer.variant or ''}".ljust(least, "a")
    return text if pattern.startswith("^") else text.rjust(least, "a")


class _Writer:
    def __init__(self, missing: int, variant: int) -> None:
        self._missing, self.variant, self._steps = missing, variant, 0

    def write(self, part: _Part) -> str:
        pieces = [self._once(part) for _ in range(part.least)]
        while self._missing > 0 and len(pieces) != part.most:
            missing, self._missing = self._missing, 0
            pieces.append(self._once(part))
            if not pieces[-1]:
                self._missing = missing
                pieces[-1] = self._once(part)
            self._missing = missing - len(pieces[-1])
            if not pieces[-1]:
                break
        return "".join(pieces)

    def _once(self, part: _Part) -> str:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise NoValue("its pattern needs too long a text")
        # The variant is read as a number with one digit for each choice.
        self.variant, choice = divmod(self.variant, len(part.alternatives or part.characters))
        return "".join(map(self.write, part.alternatives[choice])) if part.alternatives else part.characters[choice]


@lru_cache(maxsize=256)
def _parsed(pattern: str) -> _Part:
    if len(pattern) > _MAX_PATTERN:
        raise NoValue("its pattern is too long")
    return _group(_TOKEN.finditer(pattern), 0)


def _group(tokens: Iterator[re.Match[str]], depth: int) -> _Part:
    alternatives: list[list[_Part]] = [[]]
    for token in tokens:
        parts = alternatives[-1]
        if token[0] == ")" and depth:
            break
        if token[0] == "|":
            alternatives.append([])
        elif token["open"] and depth < _MAX_DEPTH:
            group = _group(tokens, depth + 1)
            parts += [] if token[0] in _LOOKAROUNDS else [group]
        elif token["repeat"] and parts:
            parts[-1].least, parts[-1].most = _COUNTS.get(token["repeat"]) or _counts_in_braces(token)
        elif token["character"]:
            parts.append(_Part(_characters_in(token[0])))
        elif not token["nothing"]:
            raise NoValue(f"its pattern has {token[0]!r}, which the simulator cannot follow")
    return _Part(alternatives=tuple(alternatives))


def _counts_in_braces(token: re.Match[str]) -> tuple[int, int | None]:
    least = int(token["least"])
    return least, int(token["most"]) if token["most"] else None if token["comma"] else least


def _characters_in(token: str) -> str:
    """Return characters that match a class, an escape or a literal."""
    if len(token) == 1 and token != ".":
        return token
    known = _PROPERTY.sub(lambda named: _IN_PROPERTY.get(named[1], named[0]), token)
    codes = [int(code[1:], 16) for code in re.findall(r"\\(u[\da-fA-F]{4}|x[\da-fA-F]{2})", token)]
    # A character in a class may begin a range, so the ones after it are tried too.
    nearby = (chr(min(code + step, sys.maxunicode)) for code in [*codes, *map(ord, token)] for step in range(10))
    candidates = dict.fromkeys([*_CANDIDATES, *filter(str.isprintable, nearby)])
    try:
        matches = re.compile(f"[{known}]" if known != token and token[0] != "[" else known, re.ASCII).fullmatch
    except (re.error, FutureWarning):
        raise NoValue(f"its pattern has {token!r}, which the simulator cannot follow") from None
    if found := "".join(filter(matches, candidates)):
        return found
    raise NoValue(f"the simulator knows no character in {token!r}")
