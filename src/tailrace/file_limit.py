"""This process's limit on file descriptors. Windows has no such limit for sockets."""

import asyncio
import errno
import logging
import math
import os
import sys
import time

if sys.platform != "win32":
    import resource

_IN_PLACE_OF_UNLIMITED = 2**20
_SHARE_TO_WARN_AT, _SHARE_WITH_ROOM = 0.9, 0.8
_SECONDS_BETWEEN_CHECKS = 1
_SECONDS_BETWEEN_WARNINGS = 60

_log = logging.getLogger("tailrace.http")


def raise_soft_limit() -> None:
    """Each stream takes two descriptors, and the usual soft limit is only 1,024."""
    if sys.platform == "win32":
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _IN_PLACE_OF_UNLIMITED if hard == resource.RLIM_INFINITY else hard
    while soft != resource.RLIM_INFINITY and wanted > soft:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
        except (ValueError, OSError):
            # macOS has a maximum of its own, below the hard limit that it reports.
            wanted //= 2


class DescriptorMonitor:
    """libuv closes the connections that it has no descriptor for and reports nothing, so we must check."""

    def __init__(self) -> None:
        self._warned_at = -math.inf

    def check(self) -> None:
        if time.monotonic() - self._warned_at >= _SECONDS_BETWEEN_WARNINGS and (shortage := _shortage()):
            self._warned_at = time.monotonic()
            _log.error("running out of file descriptors, and without them calls are dropped: %s", shortage)

    async def keep_checking(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            self.check()


def is_out_of_descriptors(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def is_short_of_descriptors(newest: int) -> bool:
    """`newest` is a descriptor that has just been opened. A shortage at that moment counts too."""
    return _shortage(newest) is not None


def has_descriptors_to_spare() -> bool:
    """This counts them all, which is slow. On a system that has no list of them, it assumes so."""
    if sys.platform == "win32":
        return True
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        return limit == resource.RLIM_INFINITY or len(os.listdir("/dev/fd")) < limit * _SHARE_WITH_ROOM  # noqa: PTH208
    except OSError as error:
        return not is_out_of_descriptors(error)


def _shortage(newest: int = 0) -> str | None:
    """If descriptors are running out, returns the cause and the remedy."""
    if sys.platform == "win32":
        return None
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        # A new descriptor gets the lowest free number, so at least that many are in use.
        os.close(in_use := os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno == errno.ENFILE:
            return "the whole system has none left. Raise its limit (fs.file-max on Linux)"
        in_use = limit if error.errno == errno.EMFILE else 0
    in_use = max(in_use, newest)
    if limit == resource.RLIM_INFINITY or in_use < limit * _SHARE_TO_WARN_AT:
        return None
    return (
        f"at least {in_use:,} are in use of the limit of {limit:,}. Raise the hard limit (ulimit -Hn, LimitNOFILE in "
        "systemd, --ulimit nofile in Docker) and restart, or add a node"
    )
