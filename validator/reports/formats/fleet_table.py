"""A plan for several hosts, for the terminal: the answer, the grid, and each cause once."""

from collections.abc import Iterator, Mapping, Sequence

from validator.model import CellResult, FleetAnswer, Report
from validator.reports import fleet_views, views
from validator.reports.formats.layout import wrap
from validator.reports.formats.table import cells_by_hosts
from validator.util.wording import brief, counted, listed

MOST_ROWS = 40
_MOST_NOTES = 8

Rows = Mapping[str, Sequence[CellResult | None]]


def render(report: Report, answer: FleetAnswer) -> str:
    parts = views.sections(report)
    labels, rows = [part.label for part in parts], views.across_hosts(parts)
    causes = fleet_views.causes(answer, labels, rows)
    numbers = {cause.example.id: number for number, cause in enumerate(causes, 1)}
    named = {choice.cell for choice in (answer.best, answer.upgrade, *answer.fewest_images) if choice}
    kept = named | set(answer.ranking[: MOST_ROWS - len(named)]) if len(rows) > MOST_ROWS else set(rows)
    shown = {name: records for name, records in rows.items() if name in kept}
    lines = [*_answer(report), ""]
    lines += cells_by_hosts({name: [_square(r, numbers) for r in records] for name, records in shown.items()}, labels)
    if len(shown) < len(rows):
        lines += [*wrap(f"These are the best {len(shown)} of {counted(len(rows), 'cell')}."), ""]
    if any(record and record.verdict == "pass" and record.causes for row in shown.values() for record in row):
        lines += [*wrap("A number after `pass` is a risk that this suite does not test."), ""]
    for number, cause in enumerate(causes, 1):
        lines += _cause(number, cause, labels)
    if causes:
        lines.append("")
    if notes := list(_notes(answer, labels, shown)):
        lines += [*notes, ""]
    return "\n".join([*lines, *wrap(views.summary(report)), *wrap(_next_step(answer))]) + "\n"


def _answer(report: Report) -> Iterator[str]:
    for statement in fleet_views.statements(report):
        yield from wrap(statement.text, "", "  ")
        for point in statement.points:
            yield from wrap(point, "  - ")


def _square(record: CellResult | None, numbers: Mapping[str, int]) -> str:
    if not record:
        return "-"
    marks = [str(number) for number in sorted({numbers[cause.id] for cause in record.causes})]
    if record.expected:
        marks.append("expected")
    return f"{record.verdict} ({','.join(marks)})" if marks else str(record.verdict)


def _hosts(some: set[str], labels: Sequence[str]) -> str:
    return "every host" if len(some) == len(labels) else listed(label for label in labels if label in some)


def _cause(number: int, cause: fleet_views.Occurrences, labels: Sequence[str]) -> Iterator[str]:
    example, mark = cause.example, f"({number}) "
    indent = " " * len(mark)
    yield from wrap(f"{example.id}: {counted(len(cause.cells), 'cell')}, on {_hosts(cause.hosts, labels)}", mark)
    yield from wrap(f"For {cause.example_place}: {example.summary}", indent)
    yield from wrap(example.fix, f"{indent}fix: ")


def _notes(answer: FleetAnswer, labels: Sequence[str], shown: Rows) -> Iterator[str]:
    """Yields the notes of the best cell, and those that say why another could not be predicted."""
    best = answer.best and answer.best.cell
    found: dict[str, tuple[list[str], set[str]]] = {}
    for name in sorted(shown, key=lambda name: name != best):
        for label, record in zip(labels, shown[name], strict=True):
            if not record or (name != best and record.verdict != "unverified"):
                continue
            for note in views.notes(record):
                cells, hosts = found.setdefault(note, ([], set()))
                if name not in cells:
                    cells.append(name)
                hosts.add(label)
    for note, (cells, hosts) in list(found.items())[:_MOST_NOTES]:
        where = f" on {_hosts(hosts, labels)}" if len(hosts) < len(labels) else ""
        yield from wrap(f"{brief(cells, 1)}{where}: {note}", "note: ")


def _next_step(answer: FleetAnswer) -> str:
    details = "Add --details to see each cell's causes and notes on each host."
    if not answer.best:
        return details
    return f"To measure the best candidate, run the matrix on each host with `--only {answer.best.cell}`. {details}"
