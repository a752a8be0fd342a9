"""A child process for the work on large bodies, so that streams go on meanwhile.

A thread would not do, because a JSON parser or a search keeps the interpreter's lock for the whole body. Nor would
`ProcessPoolExecutor`, which copies its arguments under that lock. Here, pickle passes large bytes straight to the pipe.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any, Self, TypeVar

import stringzilla

LARGE_BODY = 2 * 1024 * 1024
"""Up to this size, the event loop does the work itself, in a few milliseconds."""

# Where the whole body has to be parsed, one object takes about as long as this many bytes of text.
_BYTES_FOR_OBJECT = 200
_SECONDS_FOR_CALL = 30
_NICENESS = 5
_T = TypeVar("_T")
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import answer_calls; answer_calls()"
# The child gets only what Python needs to start, since any other variable may hold a secret.
_SYSTEM_VARIABLES = ("PATH", "HOME", "SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_VARIABLES = (*_SYSTEM_VARIABLES, "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX")

_log = logging.getLogger("tailrace.gateway")


def size_to_parse(data: bytes) -> int:
    """The size to give `ParsingProcess.call` for a function that builds the body's objects."""
    # Even to count a large body's objects could hold up the event loop.
    if len(data) > LARGE_BODY:
        return len(data)
    if (braces := stringzilla.count(data, b"{")) * _BYTES_FOR_OBJECT > LARGE_BODY:
        # A brace before a backslash is inside a string, as are most of those in a prompt that holds code.
        braces -= stringzilla.count(data, b"{\\")
    return int(braces) * _BYTES_FOR_OBJECT


class ParsingProcess:
    """It starts at its first call, and ends when its input closes, as that does if the gateway dies."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = ThreadPoolExecutor(1, "parsing")
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # The thread may be waiting for a child that is stuck.
        if process := self._process:
            process.kill()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._stop)
        self._thread.shutdown(wait=False)

    async def call(self, seat_id: int, size: int, function: Callable[..., _T], *arguments: Any) -> _T:
        """Call a function that only computes, on a body of that size. Seats take turns, however many each has."""
        # A frozen application's executable is not Python, and would start the application again.
        if size <= LARGE_BODY or getattr(sys, "frozen", False):
            return function(*arguments)
        async with self._turns[seat_id]:
            outcome = await asyncio.get_running_loop().run_in_executor(self._thread, self._call, function, arguments)
        # An error that stayed in a variable here would keep the body in memory, through its traceback.
        if isinstance(outcome[0], Exception):
            raise outcome.pop()
        result: _T = outcome.pop()
        return result

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Any]:
        try:
            if not self._process or self._process.poll() is not None:
                self._stop()
                self._process = _start_child()
            calls, results = self._process.stdin, self._process.stdout
            assert calls
            assert results
            with _killing_if_stuck(self._process):
                pickle.dump((function, arguments), calls, protocol=5)
                calls.flush()
                return [_ResultReader(results, arguments).load()]
        except Exception as error:
            # Stray output can make pickle raise nearly anything. The function's own errors come as results.
            _log.warning("the process that parses large bodies has failed: %s", type(error).__name__)
            self._stop()
        return [_outcome_of(function, arguments)]

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError):
                process.__exit__(None, None, None)


@contextmanager
def _killing_if_stuck(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Its death breaks the pipes, which ends a read or a write that waits for it."""
    (timer := threading.Timer(_SECONDS_FOR_CALL, process.kill)).start()
    try:
        yield
    finally:
        timer.cancel()


def _start_child() -> subprocess.Popen[bytes]:
    command, pipe = [sys.executable, "-c", _START, *sys.path], subprocess.PIPE
    variables = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    # In a group of its own, it does not get the terminal's Ctrl-C. In a new session, Linux would ignore its niceness.
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables, process_group=0)


def answer_calls() -> None:
    """The child's main function."""
    if sys.platform != "win32":
        # Where cores are few, streams go first.
        os.nice(_NICENESS)
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            _answer(*pickle.load(sys.stdin.buffer))


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    _ResultWriter(sys.stdout.buffer, arguments).dump(_outcome_of(function, arguments))
    sys.stdout.buffer.flush()


def _outcome_of(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        error.__context__ = error.__cause__ = None
        return error.with_traceback(None)


class _ResultWriter(pickle.Pickler):
    """Bytes that came as an argument are not sent back, but named by their place."""

    def __init__(self, file: IO[bytes], arguments: tuple[Any, ...]) -> None:
        super().__init__(file, protocol=5)
        self._places = {id(one): place for place, one in enumerate(arguments) if isinstance(one, bytes)}

    def persistent_id(self, obj: Any) -> int | None:
        return self._places.get(id(obj))


class _ResultReader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], arguments: tuple[Any, ...]) -> None:
        super().__init__(file)
        self._arguments = arguments

    def persistent_load(self, pid: int) -> Any:
        return self._arguments[pid]
