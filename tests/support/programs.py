"""Starting Tailrace and outside programs as a user would."""

import os
import shutil
import signal
import sys
import time
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import psutil
import pytest

from tests import PROJECT
from tests.support import forks
from tests.support.isolation import environment

TAILRACE = [sys.executable, "-m", "tailrace"]

_OFF_THE_PATH = ("sbin", "lib/postgresql/*/bin")
_INSTALLED_BY_CI = PROJECT / ".cache/valkey/bin"


def run_tailrace(*arguments, home, stdin=b"", **variables):
    """Run a command to its end in `home`. Its output comes back as text."""
    return forks.run([*TAILRACE, *map(str, arguments)], cwd=home, env=environment(home, **variables), stdin=stdin)


def find_program(name):
    """On the PATH, or where Debian puts servers beside it. Never at a fixed place, which .ci/bare could not hide."""
    on_path = os.get_exec_path()
    beside = (sorted(Path(folder).parent.glob(place), reverse=True) for folder in on_path for place in _OFF_THE_PATH)
    return shutil.which(name, path=os.pathsep.join(map(str, chain(on_path, *beside, [_INSTALLED_BY_CI]))))


def require_program(name):
    return find_program(name) or pytest.skip(f"{name} is not installed")


@contextmanager
def frozen(process):
    """Pauses a process and its children."""
    processes = [parent := psutil.Process(process.pid), *parent.children()]

    def send(number):
        for one in processes:
            with suppress(psutil.NoSuchProcess):
                one.send_signal(number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


def limit_descriptors(process, count):
    """Sets the soft limit of a psutil process, and returns the one that it had."""
    soft, hard = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (count, hard))
    return soft


def wait_until(condition, seconds=20):
    """Poll until `condition` gives something true, and return that. A poll that began in time may take any time."""
    began = time.monotonic()
    while True:
        waited = time.monotonic() - began
        if result := condition():
            return result
        assert waited < seconds, f"still waiting after {seconds} s"
        # Many conditions call a gateway, so a long wait asks less often.
        time.sleep(min(0.01 + waited / 10, 0.1))
