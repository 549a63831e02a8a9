"""A whole report, as report.json holds it, with its hosts, its audits and its answer for a fleet."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field, model_validator

from validator import __version__
from validator.model.cells import CellResult, Finding, Record, Verdict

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
