"""What the controller asks of a probe. It travels in the probe's archive as plan.json."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Mapping

SLOW_FACTOR = 3
"""A check that runs a compiler gets this many times the usual timeout."""
_CASES_PER_TIMEOUT = 60


@dataclass(frozen=True)
class UserRun:
    """One of the user's checks, or the import of a local package. Its text form is part of a cell's fingerprint."""

    name: str
    kind: str
    """`run`, `script`, `pytest` or `import`."""
    command: str
    timeout: float
    files: Mapping[str, Path] = field(default_factory=dict)
    """Where to find each file: on the controller's disk at first, and in the archive once the plan is packed."""
    feature: str | None = None
    optional: bool = False
    network: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables for this check alone."""


@dataclass(frozen=True)
class Plan:
    checks: tuple[str, ...] = ()
    own: tuple[UserRun, ...] = ()
    protect: str | None = None
    """The store's folder, where no container keeps the user's checks from writing to it."""
    has_secrets: bool = False
    survey: bool = False
    """List the GPUs instead of running checks."""
    gpu: bool = False
    pythons: Mapping[str, str] = field(default_factory=dict)
    """The interpreter for each group of checks. Empty means the one that starts the probe."""
    env: Mapping[str, str] = field(default_factory=dict)
    nvrtc_sources: tuple[str, ...] = ("system", "wheel")
    nvrtc_promised: bool = False
    """A missing NVRTC is a fault, not a property of the image."""
    whole_image: bool = False
    """Read the binaries of the whole file system, and not only those of the Python environment."""
    ignore: tuple[str, ...] = ()
    """The matrix's `ignore` patterns."""
    listed: tuple[str, ...] = ()
    """The distributions that the matrix names."""
    check_timeout: float = 120
    serial: bool = False
    """Run one group of checks at a time, because the GPU admits only one process."""
    processes: int = 1
    """How many processes may share the torch checks."""
    in_image: bool = False
    """The probe's variables are an image's, and not those of the user who started the run."""
    sweep: int = 0
    """The number of random cases."""
    seed: int = 0
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """For tests of the sweep: the fields of its `Target`."""
    peer: str | None = None
    """The UUID of a second GPU, which only the built-in torch checks get to see."""
    keeps_settings: bool = False
    """The checks run inside the user's own program, and must not change torch's settings."""
    scratch: str | None = None
    token: str = field(default_factory=lambda: os.urandom(6).hex())

    @property
    def group_deadline(self) -> float:
        """Returns the seconds that a group of built-in checks gets: enough for a slow check and two others to hang."""
        return self.check_timeout * (SLOW_FACTOR + 2) + 60

    def sweep_seconds(self, cases: int) -> float:
        """Returns how long one family may take over so many cases and their shrinking. One slow core must be enough."""
        return self.check_timeout * (SLOW_FACTOR + cases / _CASES_PER_TIMEOUT)

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=Path.as_posix)

    @staticmethod
    def from_json(text: str | bytes) -> Plan:
        fields = json.loads(text)
        fields.update({name: tuple(value) for name, value in fields.items() if isinstance(value, list)})
        for own in fields["own"]:
            own["files"] = {name: Path(member) for name, member in own["files"].items()}
        fields["own"] = tuple(UserRun(**own) for own in fields["own"])
        return Plan(**fields)
