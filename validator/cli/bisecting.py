"""Runs a bisection, and prints its steps and its answer."""

from validator.cli import output, progress
from validator.commands import bisect
from validator.matrix.model import Cell, Matrix
from validator.reports.formats import layout, table
from validator.running.options import RunOptions
from validator.util.errors import Exit


def execute(
    matrix: Matrix,
    cells: list[Cell],
    axis: str,
    good: str,
    bad: str,
    options: RunOptions,
    form: str,
    finding: str | None = None,
) -> Exit:
    with progress.display() as display:
        found = bisect.search(matrix, cells, axis, good, bad, options, display, finding)
    data = {
        "axis": axis,
        "complete": not found.stuck_at,
        "last_good": None if found.stuck_at else found.last_good,
        "first_bad": None if found.stuck_at else found.first_bad,
        "skipped": found.skipped,
        "steps": [{"version": v, "verdict": r.verdict, "causes": [c.id for c in r.causes]} for v, r in found.steps],
    }
    if finding:
        data |= {"finding": finding, "finding_shown": found.shown}
    output.show(form, data, _lines(axis, found))
    return Exit.UNKNOWN if found.stuck_at else Exit.OK


def _lines(axis: str, found: bisect.Bisection) -> list[str]:
    rows = [
        [version, str(record.verdict), record.causes[0].id if record.causes else ""] for version, record in found.steps
    ]
    headers = [axis, "verdict", "cause"]
    if found.followed:
        headers[2] = found.followed.id
        for row in rows:
            row[2] = {True: "found", False: "not found", None: "not swept"}[found.shown.get(row[0])]
    lines, records = [*layout.simple(rows, headers), ""], dict(found.steps)
    if found.stuck_at:
        between = f"The change is still between {found.last_good} and {found.first_bad}."
        lines += layout.wrap(f"No answer: {found.stuck_at} ends in an error. {between}")
    else:
        lines += [f"Last good {axis}: {found.last_good}", f"First bad {axis}: {found.first_bad}"]
    if found.followed and not found.stuck_at:
        lines += layout.wrap(found.followed.symptom, "    finding: ")
    else:
        for cause in records[found.stuck_at or found.first_bad].causes[:1]:
            lines += table.finding_lines(cause, "    ")
    if any(record.verdict == "unverified" for record in records.values()):
        lines.append("No GPU took part, so good means only that the checks which need none pass.")
    return lines
