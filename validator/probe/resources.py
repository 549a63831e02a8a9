"""How much of the machine this process may use, inside a container too."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path
from typing import Iterator


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(allowed, math.ceil(quota / period))
    return allowed


def memory_limits() -> Iterator[int]:
    """Yields the machine's memory and the limit of the container that we may be in, in bytes."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        yield int(Path("/sys/fs/cgroup/memory.max").read_text())


def room_for_processes() -> int:
    """Returns how many processes that run checks there is room for.

    Each keeps about one core busy, and holds up to 3 GB of the host's memory.
    """
    return min([cores(), *(size // (3 << 30) for size in memory_limits())])


def idle_cores() -> int:
    """Returns how many cores are idle at this moment, counting the one that asks.

    Where the system does not say, all of them count as idle.
    """
    with contextlib.suppress(OSError, ValueError, IndexError):
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        return max(1, (os.cpu_count() or 2) - running + 1)
    return cores()
