"""Failures that the user can act on. A command prints them as one line, with no traceback."""


class Problem(Exception):
    """The job failed."""

    exit_code = 1


class BadInput(Problem):
    """A flag, value or file is wrong."""

    exit_code = 2
