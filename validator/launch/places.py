"""Where a backend starts its probe: on this machine, or inside a job on a compute node."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from validator.launch import processes
from validator.tasks import Task


@dataclass(frozen=True)
class Place:
    lines: Callable[[Sequence[str], Mapping[str, str], float, Task], Iterator[str]]
    """Runs a command there with exactly these variables, as `processes.lines` does on this machine."""
    environ: Mapping[str, str]
    """The variables that a command there would inherit."""
    shared: Path | None = None
    """A folder that both machines see. It is None if there is only this machine."""

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """A private, temporary folder for files that a command there must read."""
        with tempfile.TemporaryDirectory(prefix="validator-", dir=self.shared, ignore_cleanup_errors=True) as name:
            yield Path(name)


HERE = Place(processes.lines, os.environ)
