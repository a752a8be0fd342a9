"""A child process for the work on large bodies, so that streams go on meanwhile.

A thread would not do, because a JSON parser or a search keeps the interpreter's lock for the whole body. Nor would
`ProcessPoolExecutor`, which copies its arguments under that lock. Here, pickle passes large bytes straight to the pipe.
"""

import asyncio
import logging
import pickle
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, Self, TypeVar

LARGE_BODY = 2 * 1024 * 1024
"""Up to this size, the event loop does the work itself, in a few milliseconds."""

_T = TypeVar("_T")
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import answer_calls; answer_calls()"

_log = logging.getLogger("tailrace.gateway")


class ParsingProcess:
    """It starts at its first call, and ends when its input closes, as that does if the gateway dies."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = ThreadPoolExecutor(1, "parsing")
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._stop)
        self._thread.shutdown(wait=False)

    async def call(self, seat_id: int, size: int, function: Callable[..., _T], *arguments: Any) -> _T:
        """Call a function that only computes, on a body of that size. Seats take turns, however many each has."""
        if size <= LARGE_BODY:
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
                # In a session of its own, it does not get the terminal's Ctrl-C.
                command, pipe = [sys.executable, "-c", _START, *sys.path], subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
            calls, results = self._process.stdin, self._process.stdout
            assert calls
            assert results
            pickle.dump((function, arguments), calls, protocol=5)
            calls.flush()
            return [_ResultReader(results, arguments).load()]
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            _log.warning("the process that parses large bodies has failed: %s", type(error).__name__)
            self._stop()
        except BaseException:
            # Half of a call may be in the pipe.
            self._stop()
            raise
        return [_outcome_of(function, arguments)]

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError):
                process.__exit__(None, None, None)


def answer_calls() -> None:
    """The child's main function."""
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
