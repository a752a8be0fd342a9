"""Other people's text, made safe for the place where it is going."""

import difflib
import re
from collections.abc import Collection

# Controls, half surrogate pairs, and the marks that reorder or break a line on screen.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[{_UNSAFE}\t\n]")


def printable(text: str) -> str:
    """For a terminal: lines and tabs stay, and anything else that it would act on is spelled out."""
    return _UNSAFE_IN_TEXT.sub(_spelled_out, text)


def one_line(text: str, limit: int | None = None) -> str:
    """For a log, a table or a database column. Past `limit` characters the text ends in an ellipsis."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    return _UNSAFE_IN_LINE.sub(_spelled_out, text)


def spreadsheet_cell(text: str) -> str:
    """For CSV: a spreadsheet would run text that starts like a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def advice_on(unknown_name: str, known: Collection[str], what: str) -> str:
    """For a message about a name that may be mistyped."""
    similar = difflib.get_close_matches(unknown_name.lower(), known, n=1)
    return f"did you mean {similar[0]}?" if similar else f"the {what} here are {', '.join(known)}"


def _spelled_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
