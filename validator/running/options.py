"""How a run should go, apart from what the matrix says."""

from dataclasses import dataclass, field
from pathlib import Path

from validator.backends.interface import BackendOptions
from validator.model import Report, Scope
from validator.probe import resources

DEFAULT_SUITE = "standard"
DEFAULT_TIMEOUT = 120


def default_jobs() -> int:
    return max(2, min(16, resources.room_for_processes()))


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
    fail_fast: bool = False
    skip_predicted_failures: bool = False
    command: tuple[str, ...] = ()
    """Saved in the report, for running a cell again."""
    shards: tuple[str, ...] = ()
    """The shares of the matrix that the report will hold, if it is not all of them."""
    scope: Scope | None = None
    keep_pins: bool = False
    """The report replaces the one in `locked`, so it must carry on the pins of the cells that do not run."""
    slurm: bool = False
    """The probes run in Slurm jobs, and the backend only installs on this machine."""
