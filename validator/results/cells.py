"""The result of one cell on one host and GPU model."""

from typing import Any

from pydantic import Field

from validator.results.checks import CheckResult, Status
from validator.results.record import Record
from validator.results.stacks import GpuPackage, Loaded, Resolved
from validator.results.verdicts import Finding, Prediction, Verdict


class CellResult(Record):
    id: str
    host: str | None = None
    gpu: str | None = None
    backend: str | None = None
    suite: str | None = None
    sweep: int = Field(default=0, description="The number of random cases that were asked for.")
    seed: int = Field(default=0, description="Of those cases.")
    speed: bool = Field(default=False, description="The production-size workloads were asked for.")
    predicted: bool = False
    verdict: Verdict | None = None
    prediction: Prediction | None = None
    expected: bool = Field(default=False, description="The matrix expects this verdict, for this cause.")
    expectation: dict[str, str] | None = None
    included: bool = Field(default=False, description="An include row named this cell.")
    absent_version: str | None = Field(
        default=None, description="For a skip: the axis and the value that exist nowhere, as in `torch 2.41`."
    )
    required: list[str] = []
    ignore: list[str] = Field(default=[], description="The matrix's patterns for packages and files to ignore.")
    features: dict[str, Status] = {}
    notes: list[str] = []
    requested: dict[str, str] = {}
    resolved: Resolved = Field(default_factory=Resolved)
    loaded: Loaded = Field(default_factory=Loaded)
    checks: list[CheckResult] = []
    packages: list[GpuPackage] = []
    causes: list[Finding] = []
    binaries: dict[str, Any] | None = Field(
        default=None, description="The device code and the needs of its GPU binaries, which `audit` reads."
    )
    inputs: str | None = Field(default=None, description="A hash of all that the matrix and its files say of it.")
    ran_on_gpu: bool = False
    exclusive: bool = Field(default=False, description="No other cell or process used the GPU while it was timed.")
    seconds: float | None = None
    scope: str | None = Field(default=None, description="The id of the scope that it was run for.")
    differs_from: str | None = Field(
        default=None, description="In a merged report, a host that ran another image or other wheels under this id."
    )
    command: list[str] = Field(default=[], description="In a merged report, the command of this cell's own run.")
    log: str | None = Field(default=None, description="The cell's log, relative to the report.")

    def fork(self, **changes: Any) -> "CellResult":
        """A copy that can be filled in apart from this one. The lock, which is most of a record, is shared."""
        return self.model_copy(update={"resolved": self.resolved.model_copy(), "notes": [*self.notes], **changes})

    @property
    def was_tried(self) -> bool:
        """It is neither a prediction nor merely listed."""
        return bool(self.verdict) and not self.predicted

    @property
    def was_measured_on_gpu(self) -> bool:
        denied = "ran_on_gpu" in self.model_fields_set and not self.ran_on_gpu
        works = self.verdict in ("pass", "limited") and not denied
        return bool(self.gpu) and not self.predicted and (works or self.verdict == "fail")

    @property
    def was_left_unverified(self) -> bool:
        """It had a GPU, and yet nothing in it was run there, not even a check of the user's."""
        has_own_pass = any(check.origin == "matrix" and check.status == "pass" for check in self.checks)
        return self.verdict == "unverified" and bool(self.gpu) and not (self.predicted or has_own_pass)

    @property
    def extras(self) -> list[str]:
        """What runs beside the suite."""
        return [name for name, asked in (("speed", self.speed), ("sweep", self.sweep)) if asked]

    @property
    def own_checks(self) -> set[str]:
        """The names of those from the matrix's `checks`."""
        return {check.name for check in self.checks if check.origin == "matrix"}

    def is_fatal(self, check: CheckResult) -> bool:
        return check.status == "fail" and (not check.optional or check.feature in self.required)
