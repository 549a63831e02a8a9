"""The Python interface. docs/api.md describes it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from validator.backends.interface import BackendOptions
from validator.commands import audit as audit_command
from validator.commands import loading
from validator.commands import plan as plan_command
from validator.commands import preflight as preflight_command
from validator.commands import run as run_command
from validator.commands.cells import expanded
from validator.commands.hosts import HostChoice
from validator.commands.preflight import PreflightError
from validator.commands.recommend import Recommendation, recommend
from validator.judging import logs as text
from validator.judging.facts import Facts
from validator.matrix import document, expand, reader
from validator.matrix.model import Cell, Matrix
from validator.model import CellResult, Finding, Report
from validator.probe.preflight import TIMEOUT
from validator.probe.registry import SUITES
from validator.reports import files, formats, gates, output_folder
from validator.reports.changes import Thresholds
from validator.reports.diff import compare
from validator.reports.gates import measured_exit_code as exit_code
from validator.reports.ranking import best
from validator.running.options import RunOptions, default_jobs
from validator.solving.answers import Answer
from validator.util.errors import HostError, UsageError, ValidatorError
from validator.util.tasks import Silence

__all__ = [
    "Answer",
    "CellResult",
    "HostError",
    "PreflightError",
    "Recommendation",
    "Report",
    "Thresholds",
    "UsageError",
    "ValidatorError",
    "audit",
    "best",
    "cells",
    "compare",
    "exit_code",
    "explain",
    "load_matrix",
    "load_report",
    "missing",
    "parse_matrix",
    "plan",
    "preflight",
    "recommend",
    "render",
    "run",
    "solve",
]

PathLike = str | os.PathLike[str]


def load_matrix(path: PathLike, job: str | None = None) -> Matrix:
    """Reads a matrix file.

    The file may also be a GitHub workflow. `job` then chooses among its matrices.
    """
    return loading.matrix_at(Path(path), job)


def parse_matrix(yaml: str, folder: PathLike = ".") -> Matrix:
    """Reads a matrix from YAML text. Relative paths in it start at `folder`."""
    return reader.from_tree(document.parse(yaml, "matrix"), "matrix", Path(folder))


def cells(matrix: Matrix, only: Sequence[str] = (), *, offline: bool = False) -> list[Cell]:
    """Returns the cells that `run` would run.

    A range asks the indexes, unless `offline` keeps it to the built-in versions.
    """
    return expand.select(expanded(matrix, offline), _several(only))


def run(
    matrix: Matrix,
    *,
    only: Sequence[str] = (),
    suite: str | None = None,
    backend: str = "auto",
    gpus: str | None = None,
    allow_no_gpu: bool = False,
    jobs: int | None = None,
    out: PathLike | None = None,
    shard: str | None = None,
    resume: bool = False,
    baseline: PathLike | None = None,
    sweep: int | None = None,
    seed: int | None = None,
    speed: bool | None = None,
    slurm: bool = False,
) -> Report:
    """Tests the matrix's cells, and returns the report.

    Raises HostError if no cell can run. With `out`, it also writes report.json, the logs and any scripts there.
    """
    matrix, access = _with_suite(matrix, suite).with_depth(sweep, seed, speed), BackendOptions(gpus, allow_no_gpu)
    options = RunOptions(backend, access, jobs or default_jobs(), Path(out) if out else None, slurm=slurm)
    request = run_command.Request(_several(only), shard, resume, baseline=Path(baseline) if baseline else None)
    report = run_command.run(matrix, expanded(matrix, to_run=Silence()), request, options, Silence()).report
    if out:
        output_folder.save(report, Path(out))
    return report


def plan(
    matrix: Matrix,
    *,
    only: Sequence[str] = (),
    suite: str | None = None,
    driver: Sequence[str] = (),
    gpu: Sequence[str] = (),
    arch: str | None = None,
    backend: str = "auto",
    offline: bool = False,
    slurm: bool = False,
) -> Report:
    """Returns a report that predicts each cell's verdict, without running anything.

    It is for the hosts that `driver` and `gpu` describe, else for the matrix's targets, else for this host.
    """
    hosts, matrix = HostChoice.of(_several(driver), _several(gpu), arch), _with_suite(matrix, suite)
    return plan_command.plan(
        matrix, hosts, Silence(), only=_several(only), backend=backend, offline=offline, slurm=slurm
    )


def audit(
    *targets: PathLike,
    driver: Sequence[str] = (),
    gpu: Sequence[str] = (),
    arch: str | None = None,
    matrix: Matrix | None = None,
) -> Report:
    """Returns a report of where images, wheels, folders, files or recorded cells can run.

    The report has `cells` only if hosts are named.
    """
    hosts = HostChoice.of(_several(driver), _several(gpu), arch)
    return audit_command.audit(
        [os.fspath(target) for target in targets], hosts, matrix or Matrix("the arguments"), Silence()
    )


def preflight(devices: object = None, *, timeout: float = TIMEOUT) -> str:
    """Checks GPUs with this process's torch, and returns a line that says what has passed.

    `devices` is one of torch's CUDA devices or several, and by default the current one. Raises PreflightError if one
    cannot be used. torch's settings and random state stay as they were.
    """
    return preflight_command.check_in_this_process(devices, timeout)


def solve(
    *packages: str,
    driver: Sequence[str] = (),
    gpu: Sequence[str] = (),
    arch: str | None = None,
    python: str | None = None,
    source: PathLike | None = None,
    matrix: Matrix | None = None,
) -> Answer:
    """Returns the newest versions of the packages whose GPU code runs on every host.

    With `source`, it mends that project, environment or report. `matrix` gives the site settings and the targets.
    """
    from validator.commands import solve as command

    asked = replace(matrix or Matrix("the arguments"), extras=command.matrix_of(packages).extras)
    hosts = HostChoice.of(_several(driver), _several(gpu), arch)
    return command.solve(asked, command.Request(hosts, python, Path(source) if source else None), Silence())


def _several(values: Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def _with_suite(matrix: Matrix, suite: str | None) -> Matrix:
    if suite not in (None, *SUITES):
        raise UsageError(f"there is no suite {suite!r}; use one of: {', '.join(SUITES)}")
    return replace(matrix, suite=suite or matrix.suite)


def load_report(path: PathLike) -> Report:
    return files.load(Path(path))


def missing(reports: Sequence[Report]) -> list[str]:
    """Returns the reasons why these reports, taken together, are not the whole result of their matrix.

    The list is empty if they are.
    """
    return [gap.text for gap in gates.gaps(reports)]


def render(report: Report, form: str = "table", folder: PathLike | None = None, details: bool = False) -> str:
    """Returns the report as text in the given format.

    `folder` is where the report's logs are, for the formats that show them.
    """
    return formats.render(report, form, files.logs_of(report, Path(folder) if folder else None), details=details)


def explain(log: str) -> list[Finding]:
    return text.explain(log, Facts())
