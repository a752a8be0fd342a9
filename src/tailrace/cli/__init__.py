"""The `tailrace` command, with one module or folder for each group of commands. They parse arguments and print results.

It may import any other package. Each command's module is imported only when that command runs.
"""

import atexit
import gc
import io
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TextIO

from cyclopts import App, Parameter

from tailrace._version import __version__
from tailrace.cli.options.flags import flag_of
from tailrace.cli.output.messages import note
from tailrace.problems import BadValue, Problem

app = App(
    name="tailrace",
    help="Dependable streaming for Claude.",
    version=__version__,
    default_parameter=Parameter(negative=()),
)
app.command("tailrace.cli.serve:serve", help="Run the gateway.")
app.command("tailrace.cli.keys:keys", help="Create, list, change, revoke and rotate keys.")
app.command("tailrace.cli.accounts.seats:seats", help="Create and list seats, set their limits and suspend them.")
app.command("tailrace.cli.accounts.teams:teams", help="Group seats into teams that share a budget.")
app.command("tailrace.cli.accounts.budget:budget", help="Set and show the overall budget.")
app.command("tailrace.cli.reports:usage", help="Show totals from the ledger.")
app.command("tailrace.cli.explain:explain", help="Say why spending went up or down.")
app.command("tailrace.cli.reports:requests", help="Show records from the ledger, newest first.")
app.command("tailrace.cli.reports:statement", help="Print a month's statement for finance, as CSV.")
app.command(
    "tailrace.cli.reports:erase_end_user", name="erase-end-user", help="Erase an end user's name. The totals stay."
)
app.command("tailrace.cli.reports:prune", help="Delete old records. The totals stay.")
app.command("tailrace.cli.captures:captures", help="List, export and delete what upstreams sent.")
app.command("tailrace.cli.prices:prices", help="Show the prices in force.")
app.command("tailrace.cli.admin:admin", help="Make and revoke admin tokens, and show the audit trail.")
app.command("tailrace.cli.sign_on.people:people", help="List the people who use single sign-on, and sign them out.")
app.command("tailrace.cli.database:database", help="Back up, restore and check the database, or move it.")
app.command("tailrace.cli.config:config", help="Check the gateway's settings.")
app.command("tailrace.cli.upstreams:upstreams", help="Check the gateway's upstreams.")
app.command("tailrace.cli.sign_on.login:login", help="Sign in to a gateway from this terminal.")
app.command("tailrace.cli.sign_on.token:token", help="Print a short-lived key from your login.")
app.command("tailrace.cli.sign_on.login:logout", help="End your login to a gateway.")
app.command("tailrace.cli.doctor:doctor", help="Check that streams get here from a gateway.")
app.command("tailrace.cli.ask.command:ask", help="Stream an answer in the terminal.")
app.command("tailrace.cli.inspect.command:inspect", help="Check a captured stream.")
app.command("tailrace.cli.simulate:simulate", help="Run a fake Claude API that breaks on request.")


def main(arguments: list[str] | None = None) -> None:
    if sys.platform != "win32" and (sys.argv[1:] if arguments is None else arguments)[:1] == ["serve"]:
        # Until the gateway runs, which takes a second of imports, SIGHUP would kill. It now waits, and then reloads.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    # Garbage collection of the imported modules at exit takes longer than most commands do.
    atexit.register(gc.freeze)
    # Python gives None for a stream that was closed before it started.
    sys.stdout, sys.stderr = sys.stdout or _null_output(), sys.stderr or _null_output()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(arguments)
        finally:
            sys.stdout.flush()
    except Problem as problem:
        _fail(_with_flag_name(problem), problem.exit_code)
    except OSError as error:
        # A reader such as `head` closes the pipe once it has what it wanted.
        _fail(None if isinstance(error, BrokenPipeError) else str(error), 1)


def _fail(reason: str | None, exit_code: int) -> NoReturn:
    if reason:
        with suppress(OSError):
            note(f"tailrace: {reason}")
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(exit_code)


def _null_output() -> TextIO:
    return Path(os.devnull).open("w", encoding="utf-8", errors="replace")


def _with_flag_name(problem: Problem) -> str:
    if isinstance(problem, BadValue):
        return f"{flag_of(problem.field)}: {problem.reason}"
    return str(problem)
