"""What a matrix file says, once it is normalised."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from validator.util import versions
from validator.util.errors import DoesNotExist, UsageError

AXES = ("cuda", "cudnn", "torch", "python", "os", "flavor", "image")
"""The built-in axes. Each package under `versions` is one more, by its name."""
CUDA_MAJOR = "{cuda_major}"
DEFAULTS = {"cudnn": "bundled", "flavor": "runtime"}

Row = Mapping[str, str]
"""Values by axis. As a selector, it matches the cells that have all of them."""


def is_package(axis: str) -> bool:
    return axis not in (*AXES, "dockerfile")


def value_matches(axis: str, wanted: str, actual: str | None) -> bool:
    if actual is None:
        return False
    return wanted == actual or (axis not in ("os", "image") and versions.matches(wanted, actual))


def is_torch_source(value: str) -> bool:
    """Tells whether a value on the torch axis names a wheel or an index, not a version."""
    return value.endswith(".whl") or "://" in value


def _brief(value: str) -> str:
    """Shortens a value for a cell's id: a wheel to its file's version and tag, and an index to its address."""
    if value.endswith(".whl"):
        return "wheel-" + "-".join(re.split(r"[/\\]", value)[-1].removesuffix(".whl").split("-")[1:3])
    if "://" in value:
        return "index-" + re.sub(r"[^\w.]+", "-", value.partition("://")[2]).strip("-")
    return value


@dataclass(frozen=True)
class Cell:
    cuda: str | None = None
    cudnn: str | None = None
    torch: str | None = None
    python: str | None = None
    os: str | None = None
    flavor: str | None = None
    image: str | None = None
    included: bool = field(default=False, compare=False)
    """An `include` row named it, so the user counts on it to exist."""
    dockerfile: str | None = None
    """The user's own Dockerfile, as the matrix names it, if the cell is built from that."""
    arch: str | None = field(default=None, compare=False)
    """The CPU architecture, if a workflow runs it on only one."""

    versions: tuple[tuple[str, str], ...] = ()
    """The name and the value of each axis that is a package."""

    @classmethod
    def of(cls, row: Row, included: bool = False) -> "Cell":
        """Makes a cell from values by axis, as `axes` gives them."""
        built_in: dict[str, Any] = {axis: value for axis, value in row.items() if not is_package(axis)}
        packages = sorted((axis, value) for axis, value in row.items() if is_package(axis))
        return cls(**built_in, included=included, versions=tuple(packages))

    @property
    def is_built(self) -> bool:
        """Tells whether validator puts the cell together from a base image and wheels."""
        is_given = any((self.cuda, self.cudnn, self.torch, self.python, self.os, self.flavor, self.versions))
        return is_given and not (self.image or self.dockerfile)

    @property
    def needs_images(self) -> bool:
        return bool(self.image or self.dockerfile or self.cudnn == "image")

    @property
    def axes(self) -> dict[str, str]:
        """Returns the cell's value on each axis that it has."""
        cudnn = self.cudnn or (DEFAULTS["cudnn"] if self.is_built else None)
        values = {"dockerfile": self.dockerfile, "cuda": self.cuda, "cudnn": cudnn, "torch": self.torch}
        values |= dict(self.versions)
        values |= {"python": self.python, "os": self.os, "flavor": self.flavor, "image": self.image}
        return {axis: value for axis, value in values.items() if value}

    @property
    def requested(self) -> dict[str, Any]:
        """Returns the values as a report holds them, with the packages under `versions`."""
        built_in = {axis: value for axis, value in self.axes.items() if not is_package(axis)}
        return {**built_in, "versions": dict(self.versions)} if self.versions else {**built_in}

    def filled(self, text: str) -> str:
        """Returns the text with the cell's CUDA in place of `{cuda_major}`."""
        return text.replace(CUDA_MAJOR, versions.trim(self.cuda, 1)) if self.cuda else text

    @property
    def id(self) -> str:
        """Returns the cell's name, which is made from the requested values alone.

        Defaults are left out, so spelling one out changes nothing.
        """
        if self.image:
            return f"image:{self.image}"
        words = []
        for axis, value in self.axes.items():
            if axis == "dockerfile":
                words.append(axis)
            elif value != DEFAULTS.get(axis) or (axis == "flavor" and self.dockerfile):
                value = _brief(value)
                label = {"python": "py", "os": "", "flavor": ""}.get(axis, self.filled(axis))
                needs_no_dash = not label or (value[0].isdigit() and not label[-1].isdigit())
                words.append(label + value if needs_no_dash else f"{label}-{value}")
        return "-".join(words) or ("packages" if self.is_built else "current-environment")

    def require_arch(self, arch: str) -> None:
        if self.arch not in (None, arch):
            raise DoesNotExist(
                "other-cpu-architecture", f"the workflow runs this row on {self.arch} only, not on {arch}"
            )

    def matches(self, selector: Row) -> bool:
        values = self.axes if self.image else DEFAULTS | self.axes
        return all(value_matches(axis, wanted, values.get(axis)) for axis, wanted in selector.items())


@dataclass(frozen=True)
class Package:
    """One entry of `packages`, or of a dependency file that stands there."""

    kind: Literal[
        "requirement",
        "indirect",  # A requirement from a lock, which only another package needs and which has to be built.
        "constraint",  # It limits a package's versions, if something else needs that package.
        "locked",  # A constraint from a lock.
        "override",  # It replaces what other packages ask of this one.
        "requirements",  # The path of a dependency file, perhaps with extras in brackets.
        "constraints",  # The path of a file of constraints.
        "wheel",
        "project",
        "index",  # The URL of an index. It is an extra one, unless it is its own `default_index`.
        "links",  # A page or a folder of wheels.
    ]
    text: str
    where: str
    index: str | None = None
    """The one index that this package may come from."""
    in_matrix: bool = False
    """It is written in the matrix itself, and not in a file that the matrix names."""
    default_index: str | None = None
    """The `--index-url` that takes the main index's place for it and for what it needs. `--no-index` makes it empty."""
    hashes: tuple[str, ...] = ()
    """Each as in `sha256:0123`. Its file must have one of them."""
    extras: tuple[str, ...] = ()
    """Those of a wheel or a project. A requirement has its own in its text."""
    no_deps: bool = False
    """As with `pip install --no-deps`: it replaces what others ask of it, and what it requires is not installed."""
    axis: str | None = None
    """Set for the requirement that stands for one of the cell's `versions`."""

    @classmethod
    def index_url(cls, url: str, where: str) -> "Package":
        return cls("index", url, where, default_index=url)

    @property
    def is_requirement(self) -> bool:
        """Tells whether it asks for a package to be installed, where a constraint only limits its versions."""
        return self.kind in ("requirement", "indirect")

    @property
    def is_index_url(self) -> bool:
        return self.kind == "index" and self.default_index is not None

    def from_index(self, default_index: str | None) -> "Package":
        """Returns the package with this default index, unless it has one already or is itself a source of packages."""
        has_one = self.default_index is not None or self.kind in ("index", "links")
        return self if has_one else replace(self, default_index=default_index)


def in_brackets(extras: Iterable[str]) -> str:
    """Returns extras as they follow a package's name, or nothing if there are none."""
    names = ",".join(sorted(extras))
    return f"[{names}]" if names else ""


def as_one_install(packages: Iterable[Package]) -> list[Package]:
    """Applies the last `--index-url` among them to all of them, as pip does with one command or one file."""
    packages = list(packages)
    urls = [package.text for package in packages if package.is_index_url]
    default = None
    if urls:
        default = urls[-1] if all(urls) else ""  # An empty one is `--no-index`, which wins wherever it stands.
    kept = (package for package in packages if not package.is_index_url or (default and package.text == default))
    return [package.from_index(default) for package in kept]


@dataclass(frozen=True)
class UserDockerfile:
    name: str
    """The path as the user wrote it."""
    path: str
    context: str | None = None
    """None leaves it to be worked out from what the file copies."""
    target: str | None = None
    args: Mapping[str, str] = field(default_factory=dict)
    """They may hold placeholders, such as `{torch}`, and `${VARIABLE}`."""
    secrets: Mapping[str, str] = field(default_factory=dict)
    """By id: `${VARIABLE}`, or the path of a file."""


@dataclass(frozen=True)
class UserCheck:
    name: str
    kind: str
    """`run`, `script` or `pytest`."""
    command: str
    folder: str
    """Where its paths start."""
    files: tuple[str, ...] = ()
    timeout: float | None = None
    network: bool = False
    optional: bool = False
    feature: str | None = None
    where: str = ""
    env: tuple[tuple[str, str], ...] = ()
    """The secrets that the check had in its cell, when it runs in an image that must not hold them."""


@dataclass(frozen=True)
class Extras:
    """The packages, variables and checks that the user adds to the cells that match the selector."""

    selector: Row = field(default_factory=dict)
    packages: tuple[Package, ...] = ()
    system_packages: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    checks: tuple[UserCheck, ...] = ()


@dataclass(frozen=True)
class Site:
    """The settings that say where images and wheels come from.

    Values may hold `${VARIABLE}`, which is filled in when a run starts.
    """

    base_image: str | None = None
    index_url: str | None = None
    torch_index_url: str | None = None
    apt_mirror: str | None = None
    python_mirror: str | None = None
    wheelhouse: str | None = None
    ca_bundle: str | None = None
    http_proxy: str | None = None
    https_proxy: str | None = None
    no_proxy: str | None = None
    network: str | None = None


@dataclass(frozen=True)
class Target:
    """A kind of host that the chosen cell must work on."""

    name: str
    driver: str
    gpu: str
    """A compute capability or a common name."""
    arch: str | None = None


@dataclass(frozen=True)
class Cluster:
    registry: str | None = None
    """The repository that built cells are pushed to."""
    context: str | None = None
    namespace: str | None = None
    selector: str | None = None
    resource: str = "nvidia.com/gpu"
    runtime_class: str | None = None
    tolerations: tuple[str, ...] = ()
    """Each as kubectl spells a taint: KEY[=VALUE][:EFFECT]."""
    pull_secrets: tuple[str, ...] = ()
    every_node: bool = False


@dataclass(frozen=True)
class Slurm:
    partitions: tuple[str, ...] = ()
    """Empty means every partition with GPUs that the user can see."""
    gpu_types: tuple[str, ...] = ()
    account: str | None = None
    srun_options: tuple[str, ...] = ()
    """Each as it would be typed after srun."""
    every_node: bool = False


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
    dockerfile: UserDockerfile | None = None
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
    axis_extras: Mapping[str, str] = field(default_factory=dict)
    """The extras, in their brackets, of each axis that is a package and has some."""

    def with_depth(self, sweep: int | None, seed: int | None, speed: bool | None) -> "Matrix":
        """Returns the matrix with the `sweep`, `seed` and `speed` of flags or arguments in place of the file's.

        None leaves a key as it is.
        """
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
        """Returns how many cases the sweep has, or 0 if there is no sweep.

        Requiring the sweep adds one of the usual size, as requiring any feature adds its checks.
        """
        return self.sweep or (USUAL_CASES if "sweep" in self.require else 0)

    @property
    def own_features(self) -> list[str]:
        return [check.feature for extras in self.extras for check in extras.checks if check.feature]

    def extras_for(self, cell: Cell) -> Extras:
        """Returns all that the matrix and its overrides add to this cell.

        Later entries add to earlier ones, and win where a name repeats. Only built cells take packages.
        """
        matching = [extras for extras in self.extras if cell.matches(extras.selector)]
        checks = tuple({check.name: check for extras in matching for check in extras.checks}.values())
        env = {name: value for extras in matching for name, value in extras.env.items()}
        if not cell.is_built:
            return Extras(env=env if cell.dockerfile else {}, checks=checks)
        packages = [package for extras in matching for package in extras.packages]
        packages += [self._requirement(axis, value) for axis, value in cell.versions]
        return Extras(
            packages=tuple(replace(package, text=cell.filled(package.text)) for package in packages),
            system_packages=tuple(sorted({name for extras in matching for name in extras.system_packages})),
            env=env,
            checks=checks,
        )

    def _requirement(self, axis: str, value: str) -> Package:
        specifier = "" if value == "latest" else f"=={value}"
        if re.fullmatch(r"[\d.]+", value):
            specifier += ".*"
        return Package(
            "requirement", axis + self.axis_extras.get(axis, "") + specifier, "versions", in_matrix=True, axis=axis
        )

    def replaced_checks(self, cell: Cell) -> list[str]:
        """Returns the names of the checks that an override replaces in this cell."""
        counts = Counter(
            c.name for extras in self.extras if extras.checks and cell.matches(extras.selector) for c in extras.checks
        )
        return [name for name, count in counts.items() if count > 1]

    def expectation(self, cell: Cell) -> Expectation | None:
        return next((expected for expected in self.expect if cell.matches(expected.selector)), None)
