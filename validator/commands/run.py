"""`validator run` picks its share of the cells, runs them and compares them with a baseline. `shell` opens one."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from validator.audit import answers
from validator.commands import audit, solve_hints
from validator.matrix import expand
from validator.matrix.model import Cell, Matrix
from validator.model import Report
from validator.reports import diff, files, output_folder
from validator.reports.changes import Thresholds
from validator.running import runner, scopes
from validator.running.options import RunOptions
from validator.running.scopes import Shard
from validator.running.stages import Provisioned, Resolved
from validator.util.errors import UsageError
from validator.util.tasks import Progress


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
    """Runs the cells that the request picks, and compares their results with its baseline.

    `everything` is all of the matrix's cells. Raises HostError if none can run.
    """
    shard = Shard.parse(request.shard) if request.shard else None
    chosen = expand.select(everything, request.only)
    share = {cell.id for cell in (shard.of(chosen) if shard else chosen)}
    with output_folder.owned(options.out):
        before = _earlier_report(options.out, request)
        held = _held_back(before, everything, share)
        cells = [cell for cell in everything if cell.id in share or cell.id in held]
        covered = _covered(everything, chosen, held, before)
        shards = _shards(shard, before if held else None, options.locked, whole=len(cells) == len(covered))
        scope = scopes.of(matrix, everything, covered, options.locked, shared=len(cells) < len(covered))
        baseline = _baseline(request.baseline, options.out, share | held, () if request.only else everything)
        found: list[diff.Diff] = []

        def conclude(report: Report) -> Report:
            """Adds the outlook and the comparison with the baseline to the finished report.

            What decides the exit code goes into the report, so that every format and every gate agrees with it.
            """
            cells = [solve_hints.of_run(cell, report.hosts, _to_mend(options)) for cell in report.cells]
            report = report.model_copy(update={"outlook": answers.outlook(report), "cells": cells})
            if not baseline:
                return report
            limits = Thresholds(request.max_drift or Thresholds.max_drift)
            changes = diff.compare(baseline, report, limits, whole=False)
            found.append(changes)
            uncompared = changes.lines("unknown")
            if not changes.compared:
                uncompared.append("no cell could be compared")
            regressed = sorted({c.cell for c in changes.changes if c.cell and c.effect == "regression"})
            compared = {"regressions": changes.lines("regression"), "regressed": regressed, "uncompared": uncompared}
            return report.model_copy(update=compared)

        options = replace(
            options, resume=before, rerun_failed=request.rerun_failed, held=held, shards=shards, scope=scope
        )
        return Outcome(runner.run(matrix, cells, options, progress, conclude), *found)


def _to_mend(options: RunOptions) -> str | None:
    """Returns what `solve --from` can start from: the environment that was checked, or else the run's report."""
    environment = Path(options.access.python).parent.parent if options.access.python else None
    source = environment if environment and audit.is_environment(environment) else options.out
    return str(source) if source else None


def _covered(everything: Sequence[Cell], chosen: Sequence[Cell], held: Set[str], before: Report | None) -> list[Cell]:
    """Returns the cells that the report will stand for.

    Resuming a part of a run leaves the report standing for all that it did.
    """
    ids = {*(cell.id for cell in chosen), *held}
    if before and before.scopes:
        ids |= {cell.id for cell in everything}.difference(*(scope.left_out for scope in before.scopes))
    return [cell for cell in everything if cell.id in ids]


def _shards(shard: Shard | None, before: Report | None, lock: Report | None, whole: bool) -> tuple[str, ...]:
    if before and whole:
        return ()
    names = list(before.shards) if before else []
    if shard:
        names.append(str(shard))
    elif lock and not lock.scopes:
        names += lock.shards
    return tuple(dict.fromkeys(names))


def _earlier_report(out: Path | None, request: Request) -> Report | None:
    """Returns the report to resume, or None if the run starts afresh.

    A run that was killed before its first save has nothing to keep, so `--resume` starts it afresh.
    """
    if not (request.resume or request.rerun_failed):
        return None
    if not out:
        raise UsageError("to resume a run, name the folder that holds its report")
    saved = next((out / name for name in (files.NAME, files.SET_ASIDE) if (out / name).exists()), None)
    return files.load(saved or out / files.NAME) if saved or request.rerun_failed else None


def _held_back(before: Report | None, everything: Sequence[Cell], share: Set[str]) -> frozenset[str]:
    """Returns the ids of the earlier report's cells that this run leaves out.

    They stay in the report, because dropping them would drop their failures.
    """
    recorded = {record.id for record in before.cells} if before else set()
    return frozenset(recorded & {cell.id for cell in everything} - share)


def _baseline(path: Path | None, out: Path | None, share: Set[str], matrix: Sequence[Cell]) -> Report | None:
    """Loads the baseline, with only the cells that this run must answer for.

    Cells outside the run's share are not lost, unless they are gone from the `matrix` too.
    """
    if not path:
        return None
    if out and files.is_in(path, out):
        raise UsageError(f"--baseline {path} is where this run writes, so it would be lost; copy it, or change --out")
    report, known = files.load(path), {cell.id for cell in matrix}
    report.cells = [cell for cell in report.cells if cell.id in share or (matrix and cell.id not in known)]
    return report


def open_shell(matrix: Matrix, cell: Cell, options: RunOptions, command: Sequence[str], progress: Progress) -> int:
    """Provisions the cell, runs the command or a shell in it, and returns the exit status."""
    with runner.opened(matrix, [cell], options, progress) as opened:
        host_run = opened.host_runs[0]
        backend, (cell_run,) = host_run.backend, host_run.cells
        cell_run.reach(Resolved)
        host_run.announce(progress)
        ready, devices = cell_run.reach(Provisioned), backend.machine.devices
        plan = replace(ready.plan, own=(), gpu=bool(devices))
        return backend.shell(ready.base, plan, devices, command, cell_run.task)
