"""Finds the first version on one axis at which a cell stops working."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from validator.backends.machine import this_machine
from validator.catalog import images, wheels
from validator.commands import run
from validator.matrix import spellings
from validator.matrix.model import Cell, Matrix, is_package
from validator.model import CellResult, SweepFinding, standing
from validator.projects import dependencies
from validator.reports import changes, output_folder
from validator.reports.formats import layout
from validator.resolving.resolver import Request, Resolver
from validator.running.options import RunOptions
from validator.sources import published, site_settings
from validator.util import versions
from validator.util.errors import CellProblem, UsageError
from validator.util.tasks import Progress

AXES = ("cuda", "cudnn", "torch", "python")
ATTEMPTS = 2

Measure = Callable[[str], list[CellResult]]
"""Runs the cell with this value on the axis, and returns a record for each GPU model."""


@dataclass
class Bisection:
    last_good: str
    first_bad: str
    skipped: list[str] = field(default_factory=list)
    stuck_at: str | None = None
    """A version that ended in `error`, which is no result. The answer is then still open."""
    steps: list[tuple[str, CellResult]] = field(default_factory=list)
    followed: SweepFinding | None = None
    shown: dict[str, bool] = field(default_factory=dict)
    """Whether each version has the finding that is followed. One whose sweep did not run is left out."""

    def to_data(self, axis: str, finding: str | None) -> dict[str, Any]:
        data = {
            "axis": axis,
            "complete": not self.stuck_at,
            "last_good": None if self.stuck_at else self.last_good,
            "first_bad": None if self.stuck_at else self.first_bad,
            "skipped": self.skipped,
            "steps": [{"version": v, "verdict": r.verdict, "causes": [c.id for c in r.causes]} for v, r in self.steps],
        }
        return data | ({"finding": finding, "finding_shown": self.shown} if finding else {})

    def lines(self, axis: str) -> list[str]:
        rows = [
            [version, str(record.verdict), record.causes[0].id if record.causes else ""]
            for version, record in self.steps
        ]
        headers = [axis, "verdict", "cause"]
        if self.followed:
            headers[2] = self.followed.id
            for row in rows:
                row[2] = {True: "found", False: "not found", None: "not swept"}[self.shown.get(row[0])]
        lines, records = [*layout.simple(rows, headers), ""], dict(self.steps)
        if self.stuck_at:
            between = f"The change is still between {self.last_good} and {self.first_bad}."
            lines += layout.wrap(f"No answer: {self.stuck_at} ends in an error. {between}")
        else:
            lines += [f"Last good {axis}: {self.last_good}", f"First bad {axis}: {self.first_bad}"]
        if self.followed and not self.stuck_at:
            lines += layout.wrap(self.followed.symptom, "    finding: ")
        else:
            for cause in records[self.stuck_at or self.first_bad].causes[:1]:
                lines += layout.finding_lines(cause)
        if any(record.verdict == "unverified" for record in records.values()):
            lines.append("No GPU took part, so good means only that the checks which need none pass.")
        return lines


def axis_named(text: str) -> tuple[str, str]:
    """Returns the axis that `--axis` names, and a package's extras in their brackets."""
    axis = spellings.key(text)
    if axis in AXES:
        return axis, ""
    if not is_package(axis):
        raise UsageError(f"--axis {axis}: bisect works on {', '.join(AXES)}, or a package")
    with spellings.given_as("--axis"):
        return spellings.package(text)


def search(
    matrix: Matrix,
    cells: Sequence[Cell],
    axis: str,
    good: str,
    bad: str,
    options: RunOptions,
    progress: Progress,
    finding: str | None = None,
) -> Bisection:
    """Bisects the published versions from `good` to `bad`, by running the cell with them.

    Each step's report goes into a folder of its own under `options.out`.
    """
    if finding and not matrix.sweep_cases:
        raise UsageError("--finding needs the sweep that showed it; add the --sweep and --seed of that run")

    def with_value(cell: Cell, version: str) -> Cell:
        return Cell.of({**cell.axes, axis: version})

    choices = list(dict.fromkeys(with_value(cell, good) for cell in cells if cell.is_built or cell.torch))
    if len(choices) != 1:
        raise UsageError(f"bisect needs one value on every other axis, but has {len(choices)} combinations; use --only")
    candidates = span(_published(axis, choices[0], matrix), good, bad)
    build = good.partition("+")[2]

    def measure(version: str) -> list[CellResult]:
        cell = with_value(choices[0], f"{version}+{build}" if build else version)
        step = replace(options, out=options.out and options.out / version)
        report = run.run(matrix, [cell], run.Request(), step, progress).report
        if step.out:
            output_folder.save(report, step.out)
        if report.interrupted:
            raise KeyboardInterrupt
        return report.cells

    progress.say(f"{len(candidates)} published versions from {candidates[0]} to {candidates[-1]}.")
    return follow(candidates, measure, finding) if finding else bisect(candidates, measure)


def _published(axis: str, cell: Cell, matrix: Matrix) -> Sequence[str]:
    """Returns the published versions of the axis. `cell` has the good value on it."""
    if axis == "cuda":
        return list(dict.fromkeys(versions.trim(release, 2) for release in images.releases()))

    def give_up(_: str, problem: CellProblem) -> None:  # The built-in list may lack the very version that broke.
        raise problem

    sources, arch = site_settings.prepare(matrix.site), this_machine().host.arch
    releases_of, resolver = published.online(sources, arch, give_up), Resolver(sources, arch)
    if axis == "torch" or is_package(axis):
        return releases_of(cell.filled(axis))
    if cell.torch:
        stack = resolver.stack(cell, matrix.folder)
    else:
        packages = dependencies.flatten(matrix.extras_for(cell).packages).packages
        stack = resolver.choose(Request(cell, matrix, packages)).stack
    if axis == "python":
        return stack.pythons
    return releases_of(wheels.cudnn_package(stack.torch.cuda if stack.torch else stack.cuda))


def span(released: Sequence[str], good: str, bad: str) -> list[str]:
    """Returns the versions from the good end to the bad one, in either direction.

    A prefix means its newest release, as in a matrix.
    """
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
    """Finds the first version whose verdict is below the good end's. Both ends are measured too."""
    found = Bisection(candidates[0], candidates[-1])

    def worst(version: str) -> CellResult:
        return _worst(_step(found, measure, version))

    good = worst(candidates[0])
    bad = good if found.stuck_at else worst(candidates[-1])
    if found.stuck_at:
        return found
    if "skip" in (good.verdict, bad.verdict) or standing(good.verdict) <= standing(bad.verdict):
        ends = f"--good {candidates[0]} gives {good.verdict} and --bad {candidates[-1]} gives {bad.verdict}"
        raise UsageError(f"nothing to bisect: {ends}")

    def is_bad(version: str) -> bool | None:
        verdict = worst(version).verdict
        return None if verdict == "skip" else standing(verdict) < standing(good.verdict)

    return _narrow(found, candidates, is_bad)


def follow(candidates: Sequence[str], measure: Measure, wanted: str) -> Bisection:
    """Finds the first version whose sweep has the `wanted` finding, whatever its verdict.

    The finding's id is the one at the bad end.
    """
    found = Bisection(candidates[0], candidates[-1])
    checks = [check for record in _step(found, measure, candidates[-1]) for check in record.checks]
    if found.stuck_at:
        return found
    known = {each.id: (check.name, each) for check in checks for each in check.findings}
    if wanted not in known:
        others = f"its findings are {', '.join(known)}" if known else "it has no finding at all"
        raise UsageError(f"nothing to bisect: --bad {candidates[-1]} does not show {wanted}; {others}")
    name, followed = known[wanted]
    found.followed, found.shown[candidates[-1]] = followed, True

    def is_bad(version: str) -> bool | None:
        records = _step(found, measure, version)
        swept = [check for record in records for check in record.checks if check.name == name and changes.swept(check)]
        if swept:
            found.shown[version] = any(changes.has_finding(check, followed, same_seed=True) for check in swept)
        return found.shown.get(version)

    at_good_end = is_bad(candidates[0])
    if at_good_end is not False and not found.stuck_at:
        why = f"shows {wanted} too" if at_good_end else f"did not run {name}"
        raise UsageError(f"nothing to bisect: --good {candidates[0]} {why}")
    return _narrow(found, candidates, is_bad)


def _worst(records: Sequence[CellResult]) -> CellResult:
    return min(records, key=lambda record: standing(record.verdict))


def _step(found: Bisection, measure: Measure, version: str) -> list[CellResult]:
    for _ in range(ATTEMPTS):
        records = measure(version)
        if _worst(records).verdict != "error":
            break
    found.steps.append((version, _worst(records)))
    found.stuck_at = version if _worst(records).verdict == "error" else None
    return records


def _narrow(found: Bisection, candidates: Sequence[str], is_bad: Callable[[str], bool | None]) -> Bisection:
    """Halves the candidates until the last good one and the first bad one are neighbours, or a step is stuck.

    `is_bad` gives None for a version that cannot be tested.
    """
    left = list(candidates)
    while len(left) > 2 and not found.stuck_at:
        middle = len(left) // 2
        bad = is_bad(left[middle])
        if found.stuck_at:
            break
        if bad is None:
            found.skipped.append(left.pop(middle))
        else:
            left = left[: middle + 1] if bad else left[middle:]
    found.last_good, found.first_bad = left[0], left[-1]
    return found
