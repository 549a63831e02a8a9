"""How a run should go, apart from what the matrix says."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from validator.backends.interface import BackendOptions
from validator.results import Report, Scope

DEFAULT_SUITE = "standard"
DEFAULT_TIMEOUT = 120


def default_jobs() -> int:
    """A probe keeps about one core busy, and holds up to 3 GB of the host's memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2
    return max(2, min(16, cores, *(size // (3 << 30) for size in _memory_limits())))


def _memory_limits() -> Iterator[int]:
    """The machine's, and that of the container which we may be in."""
    with suppress(AttributeError, OSError, ValueError):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        yield int(Path("/sys/fs/cgroup/memory.max").read_text())


@dataclass(frozen=True)
class RunOptions:
    backend: str = "auto"
    access: BackendOptions = field(default_factory=BackendOptions)
    jobs: int = field(default_factory=default_jobs)
    out: Path | None = None
    """Where report.json and the logs go. With None, nothing is written."""
    locked: Report | None = None
    """Repeat exactly this report's digests and pins."""
    resume: Report | None = None
    """Keep this report's finished cells."""
    rerun_failed: bool = False
    """Of those, run the unexpected failures again."""
    held: frozenset[str] = frozenset()
    """The ids of cells that only keep their earlier results, and never run."""
    shards: tuple[str, ...] = ()
    """The shares of the matrix that the report will hold, if it is not all of them."""
    scope: Scope | None = None
    keep_pins: bool = False
    """The report replaces the one in `locked`, so it must carry on the pins of the cells that do not run."""
    fail_fast: bool = False
    skip_predicted_failures: bool = False
    command: tuple[str, ...] = ()
    """Saved in the report, for running a cell again."""
