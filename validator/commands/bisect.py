"""Finds the first version on one axis at which a cell stops working."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from validator import versions
from validator.catalog import images, wheels
from validator.commands import run
from validator.errors import UsageError
from validator.launch.machine import this_machine
from validator.matrix.model import Cell, Matrix
from validator.resolving.stacks import Resolver
from validator.results import CellResult, standing
from validator.running.options import RunOptions
from validator.sources import site_settings
from validator.tasks import Progress

AXES = ("cuda", "cudnn", "torch", "python")
ATTEMPTS = 2

Measure = Callable[[str], list[CellResult]]
"""Runs the cell with this value on the axis, and gives a record for each GPU model."""


@dataclass
class Bisection:
    last_good: str
    first_bad: str
    skipped: list[str] = field(default_factory=list)
    stuck_at: str | None = None
    """A version that ended in `error`, which is no result. The answer is then still open."""
    steps: list[tuple[str, CellResult]] = field(default_factory=list)


def search(
    matrix: Matrix, cells: Sequence[Cell], axis: str, good: str, bad: str, options: RunOptions, progress: Progress
) -> Bisection:
    """Each step's report goes into a folder of its own under `options.out`."""

    def with_value(cell: Cell, version: str) -> Cell:
        return Cell.of({**cell.requested, axis: version})

    choices = list(dict.fromkeys(with_value(cell, good) for cell in cells if cell.torch))
    if len(choices) != 1:
        raise UsageError(f"bisect needs one value on every other axis, but has {len(choices)} combinations; use --only")
    resolver = Resolver(site_settings.prepare(matrix.site), this_machine().host.arch)
    candidates, build = span(published(axis, choices[0], resolver), good, bad), good.partition("+")[2]

    def measure(version: str) -> list[CellResult]:
        cell = with_value(choices[0], f"{version}+{build}" if build else version)
        step = replace(options, out=options.out and options.out / version)
        report = run.run(matrix, [cell], run.Request(), step, progress).report
        if report.interrupted:
            raise KeyboardInterrupt
        return report.cells

    progress.say(f"{len(candidates)} published versions from {candidates[0]} to {candidates[-1]}.")
    return bisect(candidates, measure)


def published(axis: str, cell: Cell, resolver: Resolver) -> list[str]:
    """`cell` has the good value on the axis."""
    if axis == "cuda":
        return list(dict.fromkeys(versions.trim(release, 2) for release in images.releases()))
    torch = resolver.stack(cell).torch
    if axis == "python":
        return list(torch.pythons)
    offered = resolver.indexes.main("torch" if axis == "torch" else wheels.cudnn_package(torch.cuda))
    usable = {w.version for w in offered if w.runs_on(resolver.arch) and not (w.yanked or w.version.is_prerelease)}
    return list(dict.fromkeys(version.public for version in sorted(usable)))


def span(released: Sequence[str], good: str, bad: str) -> list[str]:
    """From the good end to the bad one, in either direction. A prefix means its newest release, as in a matrix."""
    ordered = sorted(released, key=versions.parts)
    ends = []
    for flag, wanted in (("--good", good), ("--bad", bad)):
        found = [index for index, version in enumerate(ordered) if versions.matches(versions.trim(wanted, 4), version)]
        if not found:
            raise UsageError(f"{flag} {wanted} is not a published version; they run from {ordered[0]} to {ordered[-1]}")
        ends.append(found[-1])
    if ends[0] == ends[1]:
        raise UsageError(f"--good and --bad both mean {ordered[ends[0]]}")
    between = ordered[min(ends) : max(ends) + 1]
    return between if ends[0] < ends[1] else between[::-1]


def bisect(candidates: Sequence[str], measure: Measure) -> Bisection:
    """Both ends are measured too. A version is bad if its verdict is below the good end's."""
    left = list(candidates)
    found = Bisection(left[0], left[-1])

    def worst(version: str) -> CellResult:
        for _ in range(ATTEMPTS):
            record = min(measure(version), key=lambda result: standing(result.verdict))
            if record.verdict != "error":
                break
        found.steps.append((version, record))
        found.stuck_at = version if record.verdict == "error" else None
        return record

    good = worst(left[0])
    bad = good if found.stuck_at else worst(left[-1])
    if found.stuck_at:
        return found
    if "skip" in (good.verdict, bad.verdict) or standing(good.verdict) <= standing(bad.verdict):
        raise UsageError(
            f"nothing to bisect: --good {left[0]} gives {good.verdict} and --bad {left[-1]} gives {bad.verdict}"
        )
    while len(left) > 2 and not found.stuck_at:
        middle = len(left) // 2
        verdict = worst(left[middle]).verdict
        if verdict == "skip":
            found.skipped.append(left.pop(middle))
        elif verdict != "error":
            left = left[middle:] if standing(verdict) >= standing(good.verdict) else left[: middle + 1]
    found.last_good, found.first_bad = left[0], left[-1]
    return found
