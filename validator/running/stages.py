"""What each stage of a run gives. `cell_run.py` has their order.

A stage never changes what it is given. Its `record` is a new copy, with all that is known of the cell so far, and
becomes the cell's result if the next stage fails.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from validator.backends.bundle import ProbePlan, UserRun
from validator.backends.interface import Base
from validator.judging.axes import Promise
from validator.judging.evidence import Transcript, Wanted
from validator.matrix.model import Cell, Extras, UserDockerfile
from validator.model import CellResult, Verdict
from validator.projects.dockerfile_cells import Goal
from validator.resolving.resolver import BuiltCell as BuiltCell


@dataclass(frozen=True)
class ExistingCell:
    """An image that is tested as it is. Without an image, it is the current Python environment."""

    image: str | None


@dataclass(frozen=True)
class DockerfileCell:
    """A cell that is built from the user's own Dockerfile, and then tested as an existing image."""

    dockerfile: UserDockerfile
    context: Path
    goal: Goal
    template: str
    """The site's `base_image`."""
    promise: Promise | None = None
    """What the image must hold. It is known once the image is built."""


Subject = BuiltCell | ExistingCell | DockerfileCell


@dataclass(frozen=True)
class Stage:
    record: CellResult


@dataclass(frozen=True)
class Requested(Stage):
    """All that the matrix says of a cell."""

    cell: Cell
    extras: Extras
    checks: tuple[UserRun, ...]
    env: Mapping[str, str]
    """The matrix's variables, filled in."""
    pinned: CellResult | None
    """The earlier record whose digests and pins the cell must repeat."""


@dataclass(frozen=True)
class Chosen(Stage):
    """A cell whose torch build and cuDNN are known to exist."""

    subject: Subject


@dataclass(frozen=True)
class Resolved(Stage):
    """A cell with a list of wheels, for the Python that its base is expected to have. Nothing large was downloaded."""

    subject: Subject
    outlook: Verdict = "unverified"
    """The best verdict that is predicted for it on any of the host's GPU models."""


@dataclass(frozen=True)
class OnBase(Stage):
    """A cell whose image, or whose Python, is at hand."""

    subject: Subject
    base: Base


@dataclass(frozen=True)
class GpusProven(Stage):
    """The stage at which the backend knows the host's GPUs as a cell sees them."""


@dataclass(frozen=True)
class Provisioned(Stage):
    """A cell that is installed, and ready to be probed."""

    base: Base
    plan: ProbePlan
    wanted: Wanted
    promise: Promise | None = None


@dataclass(frozen=True)
class Evidence:
    """What one probe said, on one GPU model."""

    transcript: Transcript
    seconds: float
    exclusive: bool
    """Nothing else used the GPU meanwhile."""
    beside_others: bool
    """Another probe ran on the host meanwhile, or this one shared its torch checks among processes."""


@dataclass(frozen=True)
class Finished(Stage):
    results: list[CellResult]
    """One for each GPU model."""


def with_resolved(record: CellResult, notes: Sequence[str] = (), **resolved: Any) -> CellResult:
    """Returns a copy of the record with more notes, and with more of its `resolved` fields set."""
    all_notes = list(dict.fromkeys([*record.notes, *notes]))
    return record.fork(resolved=record.resolved.model_copy(update=resolved), notes=all_notes)
