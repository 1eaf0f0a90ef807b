"""How much more memory this process can take before the system kills it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def free_bytes() -> int:
    """What the machine has free, but no more than the limit of a container or a Slurm job leaves this process."""
    used = psutil.Process().memory_info().rss
    within_limits = [max(0, limit - used) for limit in _limits()]
    return min([psutil.virtual_memory().available, *within_limits])


def _limits() -> Iterator[int]:
    """Those of this process's control group and of the groups above it, in either version of Linux's interface."""
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # it is hidden in a container, or says "max"
                yield int((_GROUPS / controllers / folder / name).read_text())
