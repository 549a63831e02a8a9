"""Runs a bisection, and prints its steps and its answer."""

from dataclasses import replace

from validator.cli import output, progress
from validator.commands import bisect
from validator.errors import Exit, UsageError
from validator.launch.machine import this_machine
from validator.matrix.model import Cell, Matrix
from validator.reports.formats import table
from validator.resolving.stacks import Resolver
from validator.results import CellResult
from validator.running import runner
from validator.running.options import RunOptions
from validator.sources import site_settings


def execute(matrix: Matrix, cells: list[Cell], axis: str, good: str, bad: str, options: RunOptions, form: str) -> Exit:
    def with_value(cell: Cell, version: str) -> Cell:
        return Cell(**{**cell.requested, axis: version}, included=False)

    choices = list(dict.fromkeys(with_value(cell, good) for cell in cells if cell.torch))
    if len(choices) != 1:
        raise UsageError(f"bisect needs one value on every other axis, but has {len(choices)} combinations; use --only")
    resolver = Resolver(site_settings.prepare(matrix.site), this_machine().host.arch)
    candidates = bisect.span(bisect.published(axis, choices[0], resolver), good, bad)
    build = good.partition("+")[2]
    with progress.display() as display:

        def measure(version: str) -> list[CellResult]:
            cell = with_value(choices[0], f"{version}+{build}" if build else version)
            report = runner.run(matrix, [cell], replace(options, out=options.out and options.out / version), display)
            if report.interrupted:
                raise KeyboardInterrupt
            return report.cells

        display.say(f"{len(candidates)} published versions from {candidates[0]} to {candidates[-1]}.")
        found = bisect.bisect(candidates, measure)
    data = {
        "axis": axis,
        "complete": not found.stuck_at,
        "last_good": None if found.stuck_at else found.last_good,
        "first_bad": None if found.stuck_at else found.first_bad,
        "skipped": found.skipped,
        "steps": [{"version": v, "verdict": r.verdict, "causes": [c.id for c in r.causes]} for v, r in found.steps],
    }
    output.show(form, data, _lines(axis, found))
    return Exit.UNKNOWN if found.stuck_at else Exit.OK


def _lines(axis: str, found: bisect.Bisection) -> list[str]:
    rows = [
        [version, str(record.verdict), record.causes[0].id if record.causes else ""] for version, record in found.steps
    ]
    lines, records = [*table.simple(rows, (axis, "verdict", "cause")), ""], dict(found.steps)
    if found.stuck_at:
        between = f"The change is still between {found.last_good} and {found.first_bad}."
        lines += table.wrap(f"No answer: {found.stuck_at} ends in an error. {between}")
    else:
        lines += [f"Last good {axis}: {found.last_good}", f"First bad {axis}: {found.first_bad}"]
    lines += [
        line
        for cause in records[found.stuck_at or found.first_bad].causes[:1]
        for line in table.finding_lines(cause, "    ")
    ]
    if any(record.verdict == "unverified" for record in records.values()):
        lines.append("No GPU took part, so good means only that the checks which need none pass.")
    return lines
