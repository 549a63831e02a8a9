"""A cell on its way through a run."""

from dataclasses import dataclass, field

from validator.backends.interface import Base
from validator.diagnosis.evidence import Wanted
from validator.launch.bundle import OwnRun, ProbePlan
from validator.matrix.model import Cell, Extras
from validator.resolving.own_packages import OwnPackages
from validator.resolving.stacks import Locks, Stack
from validator.results import CellResult, Verdict
from validator.tasks import Task


@dataclass
class CellRun:
    cell: Cell
    extras: Extras
    record: CellResult
    """What holds whichever GPU it runs on."""
    task: Task
    checks: tuple[OwnRun, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    """The matrix's variables, filled in."""
    pinned: CellResult | None = None
    """The earlier record whose digests and pins it must repeat."""
    stack: Stack | None = None
    own: OwnPackages = field(default_factory=OwnPackages)
    locks: Locks | None = None
    outlook: Verdict = "unverified"
    """The best verdict that is predicted for it on any GPU model."""
    results: list[CellResult] = field(default_factory=list)
    """One for each GPU model, once probed."""

    @property
    def ended(self) -> list[CellResult]:
        return self.results or ([self.record] if self.record.verdict else [])


@dataclass(frozen=True)
class Provisioned:
    base: Base
    plan: ProbePlan
    wanted: Wanted
