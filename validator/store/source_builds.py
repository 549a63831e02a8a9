"""Builds a wheel from source inside a cell, and keeps it for as long as nothing that went into it changes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from validator.causes import CAUSES
from validator.judging import logs
from validator.judging.facts import Facts
from validator.resolving import user_files
from validator.resolving.source_code import Source
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.errors import CellProblem, CombinationFault
from validator.util.tasks import Task

BUILD_SECONDS = 6 * 3600


@dataclass(frozen=True)
class WheelJob:
    """A request to build one of the user's packages from source."""

    source: Source
    environment: str
    """The folder of the environment to build in, which has the cell's own torch."""
    env: Mapping[str, str]

    def command(self, uv: str, source: str, out: str) -> list[str]:
        """Returns the command that builds the wheel into `out`. `source` is the folder that holds the job's files."""
        target = f"{source}/{self.source.archive}" if self.source.archive else source
        options = ["--wheel", "--no-build-isolation", "--no-config", "--no-cache", "--no-create-gitignore"]
        return [uv, "build", *options, "--python", f"{self.environment}/bin/python", "--out-dir", out, target]


Builder = Callable[[Path], Iterable[str]]
"""Builds into a folder of this machine, and gives the build's output."""


def cached(job: WheelJob, base: object, build: Builder, task: Task) -> Path:
    """Returns the job's wheel from the cache, and builds it first if it is not there.

    In the cache's key, the environment's path stands for its lock, and `base` for the compilers.
    """
    key = fingerprint(user_files.digest_of_all(job.source.files), base, Path(job.environment).name, dict(job.env))

    def make(out: Path) -> None:
        task.stage(f"building {job.source.name}")
        out.mkdir()
        said = task.logged(build(out))
        if not any(out.glob("*.whl")):
            raise _failure(job, said)

    return next(caches.made("built", key, make, task).glob("*.whl"))


def _failure(job: WheelJob, said: list[str]) -> CellProblem:
    first_error = next((line for line in said if "error" in line.lower() and "error: Failed" not in line), None)
    reason = first_error or " ".join(said[-3:])
    summary = f"building {job.source.name} failed: {' '.join(reason.split())[:400]}"
    named = next(iter(logs.match("\n".join(said), Facts(), guesses=False)), None)
    if named and CAUSES[named].blames_surroundings:
        return CellProblem(named, summary)
    return CombinationFault("source-build-failed", summary)
