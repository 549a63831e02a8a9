"""What the commands that run cells have in common."""

import re
import sys
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

import typer

from validator.cli import inputs, output, progress
from validator.compare import diff
from validator.errors import UsageError
from validator.launch.machine import this_machine
from validator.matrix import expand, reader
from validator.matrix.model import Cell, Matrix
from validator.reports import files, outcome
from validator.results import Report
from validator.running import runner
from validator.running.locked import locked_matrix
from validator.running.options import RunOptions
from validator.sources import published, site_settings

_ONE_RUN_ONLY = ("--only", "--shard", "--out", "--format", "--save", "--baseline", "--max-drift")
_ONE_RUN_SWITCHES = ("--resume", "--rerun-failed", "--fail-fast", "--skip-predicted-failures")


@dataclass(frozen=True)
class Gate:
    strict: bool = False
    baseline: Report | None = None
    max_drift: float | None = None


def cells_for(
    path: Path | None,
    axes: Mapping[str, Sequence[str] | None],
    site: Sequence[str] | None,
    only: Sequence[str] | None,
    locked: Report | None = None,
) -> tuple[Matrix, list[Cell]]:
    if locked:
        if any(axes.values()):
            raise UsageError("--locked takes its cells from the report; choose among them with --only")
        if path:
            output.say(f"--locked takes its cells, packages and variables from the report, not from {path}.")
        matrix, cells = locked_matrix(locked, reader.read(path) if path else None)
        return inputs.adjusted(matrix, site), expand.select(cells, only or [])
    matrix = inputs.adjusted(inputs.matrix_from(path, axes), site)
    return matrix, expand.select(expand.expand(matrix, lambda axis: _published(matrix, axis)), only or [])


def _published(matrix: Matrix, axis: str) -> Sequence[str]:
    """Called only for a range, so that a matrix without one asks nobody."""
    return published.online(site_settings.prepare(matrix.site), this_machine().host.arch)(axis)


def earlier_report(out: Path, must_exist: bool) -> Report | None:
    """A run that was killed before its first save has nothing to keep, so `--resume` starts it afresh."""
    return files.load(out / files.NAME) if must_exist or (out / files.NAME).exists() else None


def held_back(before: Report | None, everything: Sequence[Cell], chosen: Sequence[Cell]) -> frozenset[str]:
    """The earlier report's cells that `--only` leaves out. Dropping them would drop their failures."""
    recorded = {record.id for record in before.cells} if before else set()
    return frozenset(recorded & {cell.id for cell in everything} - {cell.id for cell in chosen})


def baseline_for(path: Path | None, out: Path, share: Set[str], matrix: Sequence[Cell] | None) -> Report | None:
    """Cells outside the run's share are not lost, unless they are gone from the `matrix` too."""
    if not path:
        return None
    if path.resolve() in (out.resolve(), (out / files.NAME).resolve()):
        raise UsageError(f"--baseline {path} is where this run writes, so it would be lost; copy it, or change --out")
    report, known = files.load(path), {cell.id for cell in matrix or ()}
    report.cells = [cell for cell in report.cells if cell.id in share or (matrix and cell.id not in known)]
    return report


def command_again() -> tuple[str, ...]:
    """This command, without logins and without the flags that belong to this one run."""
    words, kept = iter(sys.argv[1:]), ["validator"]
    for word in words:
        if word in _ONE_RUN_ONLY:
            next(words, None)
        elif word.partition("=")[0] not in (*_ONE_RUN_ONLY, *_ONE_RUN_SWITCHES):
            kept.append(re.sub(r"(?<=://)[^/]*@", "", word))
    return tuple(kept)


def execute(
    matrix: Matrix, cells: list[Cell], options: RunOptions, gate: Gate, form: str, save: Sequence[str] = ()
) -> None:
    with progress.display() as display:
        report = runner.run(matrix, cells, options, display)
    found = _against_baseline(report, gate)
    if options.out:
        # Saving again raises, where the runner only warned: a gate must not pass on a stale file.
        output.save_reports(report, options.out, ["json", *(name for name in save if name != "table")], gate.strict)
        output.say(f"The report and the logs are in {options.out}.\n")
    output.show_report(report, form, options.out, gate.strict)
    output.step_summary(report)
    if found:
        (output.write if form == "table" else output.say)(f"\nAgainst the baseline:\n{diff.render(found)}")
        output.diff_summary(found)
    raise typer.Exit(outcome.exit_code(report, gate.strict))


def _against_baseline(report: Report, gate: Gate) -> diff.Diff | None:
    """Also puts into the report what decides the exit code, so that every format agrees with it."""
    if not gate.baseline or report.interrupted:
        return None
    found = diff.compare(gate.baseline, report, diff.Thresholds(gate.max_drift or diff.Thresholds.max_drift))
    report.regressions, report.uncompared = found.lines("regression"), found.lines("unknown")
    if not found.compared:
        report.uncompared.append("no cell could be compared")
    return found
