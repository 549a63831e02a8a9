"""A whole matrix: its axes, its rows and the settings of its runs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from validator.errors import UsageError
from validator.matrix.model.additions import Extras, OwnDockerfile
from validator.matrix.model.cell import Cell, Row
from validator.matrix.model.places import Cluster, Site, Slurm, Target

USUAL_CASES = 2000
MOST_CASES = 100_000
LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True)
class Expectation:
    selector: Row
    verdict: str = "fail"
    cause: str | None = None
    reason: str | None = None
    check: str | None = None
    """The names of the checks that are known to fail, with `, ` between them."""


@dataclass(frozen=True)
class Include:
    row: Row
    where: str


@dataclass(frozen=True)
class WorkflowRow:
    row: Row
    arch: str | None
    """That of its runner."""


@dataclass(frozen=True)
class Matrix:
    source: str
    """The file's name, for messages."""
    folder: str = "."
    """Where relative paths start."""
    axes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    include: tuple[Include, ...] = ()
    exclude: tuple[Row, ...] = ()
    expect: tuple[Expectation, ...] = ()
    require: tuple[str, ...] = ()
    suite: str | None = None
    timeout: float | None = None
    site: Site = field(default_factory=Site)
    extras: tuple[Extras, ...] = ()
    targets: tuple[Target, ...] = ()
    cluster: Cluster = field(default_factory=Cluster)
    narrowed: bool = False
    """Flags replaced some of the file's axes."""
    dockerfile: OwnDockerfile | None = None
    rows: tuple[WorkflowRow, ...] = ()
    """A workflow's combinations, which are expanded already."""
    notes: tuple[str, ...] = ()
    """What was left out of a workflow's matrix, or assumed."""
    ignore: tuple[str, ...] = ()
    """Globs for the distributions and files whose faults are only noted."""
    sweep: int = 0
    seed: int = 0
    speed: bool = False
    slurm: Slurm = field(default_factory=Slurm)

    def with_depth(self, sweep: int | None, seed: int | None, speed: bool | None) -> "Matrix":
        """With what flags or arguments say in the place of the file's keys. None leaves a key as it is."""
        for name, value, most in (("sweep", sweep, MOST_CASES), ("seed", seed, LARGEST_SEED)):
            if value is not None and (type(value) is not int or not 0 <= value <= most):
                raise UsageError(f"{name} must be a whole number from 0 to {most:,}, and not {value!r}")
        changed = replace(
            self,
            sweep=self.sweep if sweep is None else sweep,
            seed=self.seed if seed is None else seed,
            speed=self.speed if speed is None else speed,
        )
        if seed is not None and not changed.sweep_cases:
            raise UsageError("a seed has no effect without a sweep; add --sweep N")
        return changed

    @property
    def sweep_cases(self) -> int:
        """Requiring the sweep adds one, as requiring any feature adds its checks."""
        return self.sweep or (USUAL_CASES if "sweep" in self.require else 0)

    @property
    def own_features(self) -> list[str]:
        return [check.feature for extras in self.extras for check in extras.checks if check.feature]

    def extras_for(self, cell: Cell) -> Extras:
        """Later entries add to earlier ones, and win where a name repeats. Only built cells take packages."""
        matching = [extras for extras in self.extras if cell.matches(extras.selector)]
        checks = tuple({check.name: check for extras in matching for check in extras.checks}.values())
        env = {name: value for extras in matching for name, value in extras.env.items()}
        if not cell.is_built:
            return Extras(env=env if cell.dockerfile else {}, checks=checks)
        return Extras(
            packages=tuple(package for extras in matching for package in extras.packages),
            system_packages=tuple(sorted({name for extras in matching for name in extras.system_packages})),
            env=env,
            checks=checks,
        )

    def replaced_checks(self, cell: Cell) -> list[str]:
        """The names of the checks that an override replaces in this cell."""
        counts = Counter(
            c.name for extras in self.extras if extras.checks and cell.matches(extras.selector) for c in extras.checks
        )
        return [name for name, count in counts.items() if count > 1]

    def expectation(self, cell: Cell) -> Expectation | None:
        return next((expected for expected in self.expect if cell.matches(expected.selector)), None)
