"""The model of a report, which has one record for each cell, host and GPU model. Every format is drawn from it."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from validator import __version__


class Record(BaseModel):
    # Fields from a later release survive a load and a save.
    model_config = ConfigDict(extra="allow", populate_by_name=True)


Verdict = Literal["pass", "limited", "fail", "skip", "error", "unverified"]
Blame = Literal["combination", "image", "host", "infrastructure", "nobody", "unknown"]

WORST_TO_BEST: tuple[Verdict, ...] = ("error", "fail", "skip", "unverified", "limited", "pass")
"""The order of verdicts. `limited` is above `unverified`, since it has worked on a GPU."""


def standing(verdict: Verdict | None) -> int:
    """Returns a verdict's rank, where higher is better. A cell with no verdict is below all."""
    return WORST_TO_BEST.index(verdict) if verdict else -1


class Remedy(Record):
    """One way to mend a cause, as data. Any one of a cause's remedies is enough."""

    model_config = ConfigDict(frozen=True)

    action: Literal[
        "set-axis",
        "pin",
        "add",
        "remove",
        "other-build",
        "rebuild",
        "set-variable",
        "add-system-package",
        "move-driver",
    ]
    names: tuple[str, ...] = Field(default=(), description="The axis, the variable, or the packages that it changes.")
    values: tuple[str, ...] = Field(
        default=(), description="The new value, the requirements or system packages to install, or the oldest driver."
    )
    made_for: str | None = Field(
        default=None, description="What the new build is for, such as `CUDA 12`, `torch 2.10.0` or `sm_90`."
    )
    index: str | None = Field(default=None, description="The PyTorch index that has the new build, such as `cu126`.")


class Finding(Record):
    """A cause, worded for one cell."""

    id: str
    blame: Blame
    summary: str
    fix: str
    package: str | None = Field(default=None, description="The distribution at fault, if it is one.")
    file: str | None = Field(default=None, description="The binary at fault, if it is one.")
    axis: str | None = Field(default=None, description="The axis at fault, if it is one.")
    remedies: list[Remedy] = Field(default=[], description="What `fix` says, as far as it can be told as data.")
    known_defects: list[str] = Field(default=[], description="Where each known defect behind it was reported.")
    more_packages: list[str] = Field(default=[], description="Further distributions that have this problem.")
    more_files: list[str] = Field(default=[], description="Further binaries that have this problem.")
    untested: bool = Field(default=False, description="A predicted risk that no check tests. It is not in the verdict.")

    @property
    def label(self) -> str:
        """Returns the id, marked if the risk is untested, for places that list only ids."""
        return f"{self.id} (untested)" if self.untested else self.id


class Prediction(Record):
    """What `plan` would have said of a cell that was then measured."""

    verdict: Verdict
    causes: list[str] = []


Status = Literal["pass", "fail", "unsupported", "not-run"]
Origin = Literal["built-in", "matrix", "import"]
"""Whose check it is: validator's, one from the matrix's `checks`, or the import of one of the user's packages."""


class PytestResult(Record):
    test: str
    status: Literal["pass", "fail", "skip"]
    seconds: float | None = None
    detail: str = ""


class SweepFinding(Record):
    """One problem that a sweep found, which stands for all the cases that failed because of it."""

    id: str
    kind: Literal["non-finite", "wrong", "imprecise", "error", "crash", "hang"]
    results: list[str] = Field(default=[], description="The outputs and gradients that are at fault.")
    error: float | None = Field(default=None, description="Of the first of them, in the example.")
    own_error: float | None = Field(default=None, description="The same for torch's own kernel.")
    message: str = Field(default="", description="What an error, a crash or a hang said.")
    count: int = Field(default=1, description="How many cases failed.")
    cases: list[int] = Field(default=[], description="The numbers of the first hundred, within their check.")
    shrunk: bool = True
    needs: list[str] = Field(default=[], description="The conditions without which the example does not fail.")
    example: dict[str, str | int] = Field(default={}, description="The smallest failing case that was found.")
    by_default: bool = Field(default=True, description="torch sends such a case to cuDNN without being told to.")
    known_defect: str | None = Field(default=None, description="Where it was reported or measured before.")
    workarounds: list[str] = Field(default=[], description="Those that mended the cases on which they were tried.")
    script: str = Field(default="", description="Python that runs the example with torch alone.")
    reproduced: bool = Field(default=False, description="The script failed in a new process.")

    @property
    def lowers_verdict(self) -> bool:
        return self.by_default or not self.known_defect

    @property
    def symptom(self) -> str:
        if not self.results:
            return self.message
        subject = f"{', '.join(self.results)} {'is' if len(self.results) == 1 else 'are'}"
        if self.error is None:
            return f"{subject} not finite"
        return f"{subject} off by {self.error:.1e}, where torch's own kernel is off by {self.own_error or 0:.1e}"

    @property
    def script_file(self) -> str:
        """Returns the path of the finding's script, relative to the report.

        Cells share the file only if their scripts are the same.
        """
        digest = hashlib.sha256(self.script.encode(errors="replace")).hexdigest()
        return f"findings/{re.sub('[^a-z0-9-]', '_', self.id[:60])}.{digest[:6]}.py"


class CheckResult(Record):
    name: str
    status: Status
    feature: str | None = None
    optional: bool = Field(default=False, description="Its failure limits the cell, and fails it only if required.")
    detail: str = ""
    ended: Literal["mismatch", "exception", "crash", "timeout"] | None = Field(
        default=None, description="How it failed."
    )
    cause: str | None = None
    error: float | None = Field(
        default=None, description="The largest error over the float64 reference's largest value."
    )
    tolerance: float | None = Field(default=None, description="The limit for `error`.")
    first_seconds: float | None = Field(default=None, description="The time of the first call.")
    steady_seconds: float | None = Field(default=None, description="The median of the calls after the first.")
    steady_spread: float | None = Field(default=None, description="The interquartile range of those calls, in seconds.")
    peak_memory_bytes: int | None = None
    seconds: float | None = Field(default=None, description="The whole check, its reference included.")
    facts: dict[str, Any] = Field(
        default={},
        description="For `speed-*`: tflops, backend, shape, shared, throttled_by and clock_mhz.",
    )
    output: str = Field(default="", description="The end of what a failed check printed.")
    tests: list[PytestResult] = Field(default=[], description="For a check of the user's that ran pytest.")
    findings: list[SweepFinding] = Field(default=[], description="For a check of the sweep.")

    @property
    def origin(self) -> Origin:
        kind = self.facts.get("kind")
        if kind is None:
            return "built-in"
        return "import" if kind == "import" else "matrix"

    @property
    def is_of_a_package(self) -> bool:
        """Tells whether this is one of the `package NAME` checks."""
        return "package" in self.facts

    @property
    def is_own(self) -> bool:
        """Tells whether the check runs the user's code, and not validator's."""
        return self.origin != "built-in"


class Pin(Record):
    """One wheel of a lock."""

    name: str
    version: str
    url: str
    sha256: str | None = None
    size: int | None = None


class LineChange(Record):
    file: str
    line: int
    old: str
    new: str


class OwnBuild(Record):
    """How the user's Dockerfile was built for a cell."""

    target: str | None = None
    args: dict[str, str] = Field(default={}, description="The build arguments, with ${NAME} left as it is.")
    bases: dict[str, str] = Field(default={}, description="For each image that the file names, the one that was used.")
    changes: list[LineChange] = Field(default=[], description="What would make the file build this cell by default.")


class Resolved(Record):
    """The image and the packages that were chosen for a cell."""

    image: str | None = None
    digest: str | None = None
    image_pinned: str | None = Field(default=None, description="By digest, or by id for an image from no registry.")
    image_bytes: int | None = None
    cuda: str | None = Field(default=None, description="The cell's CUDA, if it follows from its torch or packages.")
    versions: dict[str, str] = Field(default={}, description="The release of each package that is an axis.")
    python: str | None = None
    torch: str | None = Field(default=None, description="The release with its build: 2.8.0+cu128.")
    cudnn: str | None = None
    cudnn_pinned: str | None = Field(default=None, description="The cuDNN that this torch build asks for.")
    lock: list[Pin] = []
    kernel_lock: list[Pin] = Field(default=[], description="The kernel checks' own wheels.")
    download_bytes: int | None = Field(default=None, description="Of the wheels, with nothing in the store.")
    image_user: str | None = None
    imports: list[str] = Field(default=[], description="The modules of the local packages.")
    built_from: list[str] | None = Field(
        default=None,
        description="For each wheel that was built from a URL or a project: the URL, or a hash of the code.",
    )
    system_packages: list[str] = []
    compiler: bool = Field(default=False, description="The image has a C compiler and Python's headers added.")
    env: dict[str, str] = Field(default={}, description="The matrix's variables, with ${NAME} left as it is.")
    image_requirement: list[str] = Field(default=[], description="The image's NVIDIA_REQUIRE_* expressions.")
    image_requirement_met: bool | None = None
    dockerfile: OwnBuild | None = None


class Loaded(Record):
    """What the probe's processes had mapped."""

    python: str | None = None
    torch: str | None = None
    torch_cuda: str | None = None
    torch_archs: list[str] = []
    cudnn: str | None = None
    cudnn_compiled: str | None = None
    cudnn_pinned: str | None = None
    nvrtc: str | None = None
    cuda_python: str | None = None
    libcuda: str | None = None
    driver_cuda: str | None = None
    forward_compat: bool | None = Field(default=None, description="The image's libcuda ran, not the host's.")
    libraries: dict[str, list[str]] = Field(default={}, description="Paths, for each process of the probe.")


class GpuPackage(Record):
    """A distribution that has device code, links CUDA or torch, or is a known library."""

    name: str
    version: str
    verified: Literal["read", "loaded", "ran"] = Field(
        default="read", description="How far it got: its files were read, it loaded, or its operation ran on the GPU."
    )
    broken: bool = False
    ignored: bool = Field(default=False, description="The matrix's `ignore` names it, so it was not loaded.")
    for_torch_only: bool = Field(default=False, description="It is installed only because torch requires it.")
    built_for: str | None = Field(default=None, description="The CUDA that it was built with, if its binaries tell.")


class CellResult(Record):
    id: str
    host: str | None = None
    gpu: str | None = None
    backend: str | None = None
    suite: str | None = None
    sweep: int = Field(default=0, description="The number of random cases that were asked for.")
    seed: int = Field(default=0, description="Of those cases.")
    speed: bool = Field(default=False, description="The production-size workloads were asked for.")
    predicted: bool = Field(default=False, description="The verdict is only a prediction.")
    verdict: Verdict | None = Field(default=None, description="It is null in what `list` prints.")
    prediction: Prediction | None = None
    expected: bool = Field(default=False, description="The matrix expects this verdict, for this cause.")
    expectation: dict[str, str] | None = Field(default=None, description="The matrix's `expect` row for this cell.")
    included: bool = Field(default=False, description="An include row named this cell.")
    absent_version: str | None = Field(
        default=None, description="For a skip: the axis and the value that exist nowhere, as in `torch 2.41`."
    )
    required: list[str] = Field(default=[], description="The features that must pass.")
    ignore: list[str] = Field(default=[], description="The matrix's patterns for packages and files to ignore.")
    features: dict[str, Status] = Field(default={}, description="Each feature's status.")
    notes: list[str] = []
    requested: dict[str, Any] = Field(
        default={}, description="The value on each axis. Those of packages stand under `versions`."
    )
    resolved: Resolved = Field(default_factory=Resolved)
    loaded: Loaded = Field(default_factory=Loaded)
    checks: list[CheckResult] = []
    packages: list[GpuPackage] = []
    causes: list[Finding] = Field(default=[], description="The root cause comes first.")
    binaries: dict[str, Any] | None = Field(
        default=None, description="The device code and the needs of its GPU binaries, which `audit` reads."
    )
    inputs: str | None = Field(default=None, description="A hash of all that the matrix and its files say of it.")
    ran_on_gpu: bool = Field(default=False, description="Work was seen to run on the GPU.")
    exclusive: bool = Field(default=False, description="No other cell or process used the GPU while it was timed.")
    seconds: float | None = None
    scope: str | None = Field(default=None, description="The id of the scope that it was run for.")
    differs_from: str | None = Field(
        default=None, description="In a merged report, a host that ran another image or other wheels under this id."
    )
    command: list[str] = Field(default=[], description="In a merged report, the command of this cell's own run.")
    log: str | None = Field(default=None, description="The cell's log, relative to the report.")

    def fork(self, **changes: Any) -> "CellResult":
        """Returns a copy that can be filled in apart from this one.

        The lock, which is most of a record, is shared.
        """
        return self.model_copy(update={"resolved": self.resolved.model_copy(), "notes": [*self.notes], **changes})

    @property
    def axes(self) -> dict[str, str]:
        """Returns the value that was requested on each axis. A package's name is an axis like any other."""
        values: dict[str, str] = {}
        for axis, value in self.requested.items():
            values |= value if isinstance(value, dict) else {axis: value}
        return values

    @property
    def is_built(self) -> bool:
        """Tells whether validator put the cell together from a base image and wheels."""
        return bool(self.requested) and not self.requested.keys() & {"image", "dockerfile"}

    @property
    def was_tried(self) -> bool:
        """Tells whether the cell was tried, and so is neither a prediction nor merely listed."""
        return bool(self.verdict) and not self.predicted

    @property
    def was_measured_on_gpu(self) -> bool:
        denied = "ran_on_gpu" in self.model_fields_set and not self.ran_on_gpu
        works = self.verdict in ("pass", "limited") and not denied
        return bool(self.gpu) and not self.predicted and (works or self.verdict == "fail")

    @property
    def was_left_unverified(self) -> bool:
        """Tells whether the cell had a GPU, and yet nothing was run there, not even a check of the user's."""
        has_own_pass = any(check.origin == "matrix" and check.status == "pass" for check in self.checks)
        return self.verdict == "unverified" and bool(self.gpu) and not (self.predicted or has_own_pass)

    @property
    def extras(self) -> list[str]:
        """Returns the names of what runs beside the suite: `speed`, `sweep`, both or neither."""
        return [name for name, asked in (("speed", self.speed), ("sweep", self.sweep)) if asked]

    @property
    def own_checks(self) -> set[str]:
        """Returns the names of the checks that come from the matrix's `checks`."""
        return {check.name for check in self.checks if check.origin == "matrix"}

    def is_fatal(self, check: CheckResult) -> bool:
        return check.status == "fail" and (not check.optional or check.feature in self.required)


APPTAINER_ROUTE = "nv"


class Gpu(Record):
    name: str
    compute_capability: str | None = None
    memory_bytes: int | None = None
    brand: str | None = None
    count: int = 1


class Host(Record):
    id: str
    arch: str
    driver: str | None = None
    driver_cuda: str | None = Field(default=None, description="The newest CUDA that the host's own driver implements.")
    gpus: list[Gpu] = []
    wsl: bool = False
    engine: str | None = None
    nodes: list[str] = Field(default=[], description="The Kubernetes or Slurm nodes that this host stands for.")
    gpu_route: str | None = Field(
        default=None, description="How containers got the GPU: cdi, hook or runtime, or nv for Apptainer's --nv."
    )

    def gpu_named(self, name: str | None) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.name == name), None)


class TargetHost(Record):
    """A kind of host that the chosen cell must work on."""

    name: str
    driver: str
    gpu: str
    arch: str | None = None


AuditKind = Literal["image", "wheel", "folder", "file", "cell", "lock"]
AUDIT_SUITE = "audit"
"""The suite of a record that comes from reading files, and not from running checks."""


class Reach(Record):
    """What an audited target offers one GPU generation."""

    name: str
    compute_capability: str
    examples: str
    code: Literal["native", "ptx", "none", "run-time"] = Field(
        description="The worst that any of its packages offers. `run-time` means that it has no device code at all."
    )
    code_set_by: list[str] = Field(default=[], description="The packages or files that have only PTX, or nothing.")
    oldest_driver: str | None = Field(default=None, description="The first branch that runs it. Null if none does.")
    driver_set_by: list[str] = []
    oldest_driver_for_all: str | None = Field(
        default=None, description="The first branch that also runs its side libraries and compiles all the PTX needed."
    )
    driver_for_all_set_by: list[str] = []
    parts_without_code: list[str] = Field(default=[], description="Side libraries that lack code for this generation.")


class GpuPart(Record):
    """One binary that has device code or links to CUDA."""

    path: str
    package: str | None = None
    has_device_code: bool
    has_native_code: bool


class Audit(Record):
    """Where one image, wheel, folder, file or recorded cell can run, as its files tell."""

    target: str
    kind: AuditKind
    arch: str | None = None
    digest: str | None = None
    packages: dict[str, str] = Field(default={}, description="The version of each distribution with GPU binaries.")
    parts: list[GpuPart] | None = Field(
        default=None, description="Its binaries that use CUDA, apart from NVIDIA's. Null in an audit by release 0.1."
    )
    cpu_parts: list[str] = Field(default=[], description="The names of the other binaries in the folders of `parts`.")
    unjudged: list[str] = Field(default=[], description="Why the answer is not complete. With any, the exit code is 3.")
    skipped: bool = Field(default=False, description="It is a pure-Python or non-Linux wheel beside Linux ones.")
    generations: list[Reach] = []
    broken: bool = Field(default=False, description="One of its causes keeps it from running on any host.")
    causes: list[Finding] = Field(default=[], description="What is wrong with it on every host.")
    needs: list[str] = Field(default=[], description="The libraries that a wheel, file or folder expects around it.")
    notes: list[str] = []


class TargetOutlook(Record):
    """What a cell's binaries mean for a target that the run did not measure. It is a prediction."""

    cell: str
    target: str
    verdict: Verdict
    causes: list[Finding] = []


class Placement(Record):
    """A cell, and the hosts that it is meant for."""

    cell: str
    verdicts: dict[str, Verdict] = Field(description="The predicted verdict on each of those hosts.")


class DriverMove(Record):
    host: str
    driver: str = Field(description="The oldest driver, or branch, that is enough.")


class Upgrade(Placement):
    """A cell, with the verdicts that it would have after some hosts had moved to newer drivers."""

    moves: list[DriverMove]


class FleetAnswer(Record):
    """What a plan for several hosts comes to."""

    best: Placement | None = Field(description="The cell to measure first. Null if none can work on any host.")
    suits_all: bool = Field(description="That cell is predicted to pass, or to be limited, on every host.")
    fewest_images: list[Placement] = Field(
        default=[], description="The fewest cells that together do better than the best one alone, if any do."
    )
    unserved: list[str] = Field(default=[], description="The hosts on which no cell can work.")
    upgrade: Upgrade | None = Field(
        default=None, description="The smallest one after which a cell suits every host or, if one does, passes on all."
    )
    ranking: list[str] = Field(default=[], description="The ids of all cells, the best first.")


class Scope(Record):
    """Which matrix a run stands for, and which of its cells. The shards of one matrix have the same scope."""

    id: str = Field(description="A hash of what the matrix asks of these cells, which is the same on every machine.")
    cells: list[str] = Field(description="The ids of the cells that a complete result has.")
    left_out: list[str] = Field(default=[], description="The ids of the matrix's cells that --only left out.")


class KeptPins(Record):
    """Records of an earlier run, kept only for their digests and pins."""

    hosts: list[Host] = []
    cells: list[CellResult] = []


class Report(Record):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    tool: str = f"validator {__version__}"
    started: str | None = None
    interrupted: bool = Field(default=False, description="The run did not finish.")
    command: list[str] = Field(default=[], description="Runs these cells again; add --only ID for one of them.")
    settings: dict[str, str] = Field(default={}, description="The matrix's site settings, without logins.")
    targets: list[TargetHost] = []
    shards: list[str] = Field(default=[], description="The I/N of each run in it that was one share of a matrix.")
    scopes: list[Scope] = Field(default=[], description="One for each matrix that went into the report.")
    unconfirmed: list[str] = Field(default=[], description="Why these results may not be the current ones.")
    regressions: list[str] = Field(default=[], description="From the run's --baseline.")
    regressed: list[str] = Field(default=[], description="The ids of the cells that `regressions` is about.")
    uncompared: list[str] = Field(default=[], description="What could not be held against the run's --baseline.")
    audits: list[Audit] = Field(default=[], description="Only in an audit: one for each thing that was read.")
    outlook: list[TargetOutlook] = Field(default=[], description="Predictions for the targets that were not measured.")
    fleet: FleetAnswer | None = Field(default=None, description="Only in a plan for several hosts.")
    hosts: list[Host] = []
    cells: list[CellResult] = Field(default=[], description="One for each cell, host and GPU model.")
    kept_pins: KeptPins | None = Field(
        default=None,
        description="For a --locked run that replaced its own lock: the pins of the cells that did not run.",
    )

    @model_validator(mode="after")
    def _with_regressed(self) -> "Report":
        """Fills in `regressed` for a report of a release that stored an id only as the start of a regression's line."""
        if self.regressions and "regressed" not in self.model_fields_set:
            self.regressed = [line.partition(": ")[0] for line in self.regressions]
        return self

    def to_json(self) -> str:
        return self.model_dump_json(by_alias=True, indent=1) + "\n"

    def json_parts(self) -> Iterator[str]:
        """Yields the text of `to_json` a cell at a time, since a large report's text outweighs the report."""
        head, mark, tail = self.model_copy(update={"cells": []}).to_json().partition('\n "cells": [')
        yield head + mark
        for number, cell in enumerate(self.cells):
            text = f"\n{cell.model_dump_json(by_alias=True, indent=1)}".replace("\n", "\n  ")
            yield f",{text}" if number else text
        yield f"\n {tail}" if self.cells else tail
