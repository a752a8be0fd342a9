"""Reading the file that a command is given, where `-` is standard input."""

import sys
from pathlib import Path

from tailrace.problems import BadInput


def name_of_input(file: str) -> str:
    return "standard input" if file == "-" else file


def read_input(file: str, at_most: int = -1) -> bytes:
    if file == "-" and not sys.stdin:
        raise BadInput("cannot read standard input: it is closed")
    try:
        if file == "-":
            return sys.stdin.buffer.read(at_most)
        with Path(file).open("rb") as opened:
            return opened.read(at_most)
    except OSError as error:
        raise BadInput(f"cannot read {name_of_input(file)}: {error.strerror}") from error
