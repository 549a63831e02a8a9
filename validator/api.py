"""The Python interface. docs/api.md describes it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from validator.backends.interface import BackendOptions
from validator.compare.diff import Thresholds, compare
from validator.diagnosis import text
from validator.diagnosis.facts import Facts
from validator.errors import HostError, UsageError, ValidatorError
from validator.matrix import document, expand, reader
from validator.matrix.model import Cell, Matrix
from validator.probe.registry import SUITES
from validator.recommend.ranking import best
from validator.reports import files, formats, logs
from validator.reports.outcome import measured_exit_code as exit_code
from validator.results import CellResult, Finding, Report
from validator.running import runner
from validator.running.options import RunOptions, default_jobs

__all__ = [
    "CellResult",
    "HostError",
    "Report",
    "Thresholds",
    "UsageError",
    "ValidatorError",
    "best",
    "cells",
    "compare",
    "exit_code",
    "explain",
    "load_matrix",
    "load_report",
    "parse_matrix",
    "render",
    "run",
]

PathLike = str | os.PathLike[str]


def load_matrix(path: PathLike) -> Matrix:
    return reader.read(Path(path))


def parse_matrix(yaml: str, folder: PathLike = ".") -> Matrix:
    """Relative paths in it start at `folder`."""
    return reader.from_tree(document.parse(yaml, "matrix"), "matrix", Path(folder))


def cells(matrix: Matrix, only: Sequence[str] = ()) -> list[Cell]:
    return expand.select(expand.expand(matrix), [only] if isinstance(only, str) else only)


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
) -> Report:
    """Raises HostError if no cell can run. With `out`, it also writes report.json and the logs there."""
    if suite not in (None, *SUITES):
        raise UsageError(f"there is no suite {suite!r}; use one of: {', '.join(SUITES)}")
    options = RunOptions(
        backend, BackendOptions(gpus, allow_no_gpu), jobs or default_jobs(), Path(out) if out else None
    )
    return runner.run(replace(matrix, suite=suite or matrix.suite), cells(matrix, only), options)


def load_report(path: PathLike) -> Report:
    return files.load(Path(path))


def render(report: Report, form: str = "table", folder: PathLike | None = None) -> str:
    """`folder` is where the report's logs are, for the formats that show them."""
    return formats.render(report, form, logs.locate(report, Path(folder) if folder else None), False)


def explain(log: str) -> list[Finding]:
    return text.explain(log, Facts())
