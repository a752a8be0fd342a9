"""Making untrusted text safe to put in a terminal, a log or a spreadsheet."""

import re

# Control characters, lone surrogates, and the marks that reorder or break a line on screen.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[{_UNSAFE}\t\n]")
# Text that already begins with an apostrophe gets another, or the guard could not be told from it and taken off.
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, except line breaks and tabs."""
    return _UNSAFE_IN_TEXT.sub(_spelled_out, text)


def one_line(text: str, limit: int | None = None) -> str:
    """Escape line breaks and control characters. Text that is longer than `limit` is cut, and ends in an ellipsis."""
    if limit is not None and len(text) > limit:
        text = text[: limit - 1] + "…"
    return _UNSAFE_IN_LINE.sub(_spelled_out, text)


def spreadsheet_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def without_formula_guard(cell: str) -> str:
    """Undo `spreadsheet_cell`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _spelled_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
