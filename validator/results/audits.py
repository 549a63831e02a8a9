"""What reading binaries, without running them, says of where they can run."""

from typing import Literal

from pydantic import Field

from validator.results.record import Record
from validator.results.verdicts import Finding, Verdict

AuditKind = Literal["image", "wheel", "folder", "file", "cell"]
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
