"""How a run should go, apart from what the matrix says."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from validator.backends.interface import BackendOptions
from validator.reports.model import Report

DEFAULT_SUITE = "standard"
DEFAULT_TIMEOUT = 120


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 2
    return min(8, max(2, cores // 2))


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
    fail_fast: bool = False
    skip_predicted_failures: bool = False
    command: tuple[str, ...] = ()
    """Saved in the report, for running a cell again."""
