"""Failures that the user can act on. A command prints them as one line, with no traceback."""


class Problem(Exception):
    """The job failed."""

    exit_code = 1


class BadInput(Problem):
    """A flag, value or file is wrong."""

    exit_code = 2


class BadValue(BadInput):
    """One field has a wrong value. The field is kept apart, since each front end has its own name for it."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(f"{field}: {reason}")
        self.field, self.reason = field, reason


class Forbidden(Problem):
    """The caller's role does not allow it."""


class NotFound(Problem):
    """There is no such seat, key or token."""


class Conflict(Problem):
    """The action is not allowed in the present state, as when a name is taken."""
