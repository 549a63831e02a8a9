"""`validator run`: picks this run's share of the cells, runs them, and holds the results against a baseline."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from validator.compare import diff
from validator.errors import UsageError
from validator.matrix import expand
from validator.matrix.model import Cell, Matrix
from validator.reports import files
from validator.results import Report
from validator.running import runner
from validator.running.options import RunOptions
from validator.running.shards import Shard
from validator.tasks import Progress


@dataclass(frozen=True)
class Request:
    """Which cells run, and what their results are held against."""

    only: Sequence[str] = ()
    shard: str | None = None
    resume: bool = False
    rerun_failed: bool = False
    baseline: Path | None = None
    max_drift: float | None = None


@dataclass(frozen=True)
class Outcome:
    report: Report
    against_baseline: diff.Diff | None = None


def run(
    matrix: Matrix, everything: Sequence[Cell], request: Request, options: RunOptions, progress: Progress
) -> Outcome:
    """`everything` is all of the matrix's cells. Raises HostError if none can run."""
    shard, chosen = Shard.parse(request.shard) if request.shard else None, expand.select(everything, request.only)
    share = {cell.id for cell in (shard.of(chosen) if shard else chosen)}
    before = _earlier_report(options.out, request)
    held = _held_back(before, everything, share) if request.only else frozenset()
    cells = [cell for cell in everything if cell.id in share or cell.id in held]
    baseline = _baseline(request.baseline, options.out, share | held, () if request.only else everything)
    options = replace(
        options, resume=before, rerun_failed=request.rerun_failed, held=held, shard=str(shard) if shard else None
    )
    report = runner.run(matrix, cells, options, progress)
    return _against(baseline, report, request.max_drift)


def _earlier_report(out: Path | None, request: Request) -> Report | None:
    """A run that was killed before its first save has nothing to keep, so `--resume` starts it afresh."""
    if not (request.resume or request.rerun_failed):
        return None
    if not out:
        raise UsageError("to resume a run, name the folder that holds its report")
    return files.load(out / files.NAME) if request.rerun_failed or (out / files.NAME).exists() else None


def _held_back(before: Report | None, everything: Sequence[Cell], share: Set[str]) -> frozenset[str]:
    """The earlier report's cells that this run leaves out. Dropping them would drop their failures."""
    recorded = {record.id for record in before.cells} if before else set()
    return frozenset(recorded & {cell.id for cell in everything} - share)


def _baseline(path: Path | None, out: Path | None, share: Set[str], matrix: Sequence[Cell]) -> Report | None:
    """Cells outside the run's share are not lost, unless they are gone from the `matrix` too."""
    if not path:
        return None
    if out and files.is_in(path, out):
        raise UsageError(f"--baseline {path} is where this run writes, so it would be lost; copy it, or change --out")
    report, known = files.load(path), {cell.id for cell in matrix}
    report.cells = [cell for cell in report.cells if cell.id in share or (matrix and cell.id not in known)]
    return report


def _against(baseline: Report | None, report: Report, max_drift: float | None) -> Outcome:
    """What decides the exit code goes into the report, so that every format agrees with it."""
    if not baseline or report.interrupted:
        return Outcome(report)
    found = diff.compare(baseline, report, diff.Thresholds(max_drift or diff.Thresholds.max_drift))
    uncompared = found.lines("unknown") if found.compared else [*found.lines("unknown"), "no cell could be compared"]
    return Outcome(
        report.model_copy(update={"regressions": found.lines("regression"), "uncompared": uncompared}), found
    )
