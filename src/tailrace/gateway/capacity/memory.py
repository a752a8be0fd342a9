"""How much memory this process may use, from which `max_bodies_size` takes its default."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

if sys.platform != "win32":
    import resource

_WHERE_UNKNOWN = 8 * 2**30


@cache
def usable_memory() -> int:
    if sys.platform == "win32":
        return _WHERE_UNKNOWN
    own_limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    containers = cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return min((size for size in (machine, *own_limits, *containers) if size > 0), default=_WHERE_UNKNOWN)


def cgroup_limits(membership: Path, root: Path) -> Iterator[int]:
    """Yield the limits of the process's control group and of those above it, in either version's layout."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for folder in (own := Path(group.lstrip("/")), *own.parents):
                    # A group without a limit says "max".
                    with suppress(OSError, ValueError):
                        yield int((root / controllers / folder / name).read_text())
