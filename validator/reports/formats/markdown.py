"""A report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from validator.model import CellResult, Report
from validator.reports import fleet_views, speed, views

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_TITLE = "## CUDA, cuDNN and torch"


def escape(text: str) -> str:
    """Escapes the text for use inside a line of Markdown."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    heading, *body = (f"| {' | '.join(map(escape, row))} |" for row in (headers, *rows))
    return [heading, "|" + "---|" * len(headers), *body, ""]


def render(report: Report, max_bytes: int | None = None) -> str:
    """Returns the report as Markdown. To fit `max_bytes`, the cells' details are left out, and then the tables."""
    parts = views.sections(report)
    head = [_TITLE, "", f"**{views.summary(report)}**", "", *_answer(report)]
    tables = list(_tables(parts))
    if report.outlook:
        tables += [f"### {views.OUTLOOK_TITLE}", "", *table(views.OUTLOOK_HEADERS, views.outlook_rows(report))]
    details = [line for part in parts for cell in part.cells for line in _details(report, part, cell, len(parts) > 1)]
    cut = ["The rest is too long for this page; see report.json.", ""]
    for lines in (head + tables + details, head + tables + cut, head + cut):
        text = "\n".join(lines)
        if max_bytes is None or len(text.encode()) <= max_bytes:
            break
    return text


def _answer(report: Report) -> Iterator[str]:
    for statement in fleet_views.statements(report):
        yield from (escape(statement.text), "")
        if statement.points:
            yield from (*(f"- {escape(point)}" for point in statement.points), "")


def _tables(parts: list[views.Section]) -> Iterator[str]:
    if len(parts) > 1:
        rows = views.across_hosts(parts).items()
        yield from table(
            ["cell", *(part.label for part in parts)],
            ([name, *(views.verdict_text(cell) if cell else "-" for cell in cells)] for name, cells in rows),
        )
    for part in parts:
        yield from (f"### {escape(f'{part.label}: {part.description}')}", "")
        yield from table(
            ("cell", "torch", "cuDNN", "NVRTC", "verdict", "cause"),
            (
                [c.id, *views.stack(c), views.verdict_text(c), ", ".join({f.label: None for f in c.causes})]
                for c in part.cells
            ),
        )
        comparison = speed.Comparison(part.cells)
        if comparison.cells:
            yield from (escape(comparison.title), "", *table(*comparison.table()))


def _details(report: Report, part: views.Section, cell: CellResult, many_hosts: bool) -> Iterator[str]:
    notes = views.notes(cell)
    if not (cell.causes or cell.checks or notes):
        return
    where = f" on {part.label}" if many_hosts else ""
    yield from (f"#### {escape(f'{cell.id}{where}: {views.verdict_text(cell)}')}", "")
    for cause in cell.causes:
        heading = "Risk" if cause.untested else "Cause"
        yield f"- **{heading}:** {escape(f'{cause.id} ({cause.blame}): {cause.summary}')}"
        yield f"  - **Fix:** {escape(cause.fix)}"
    if cell.packages:
        yield f"- **GPU packages:** {escape(views.packages(cell))}"
    yield from (f"- **Note:** {escape(note)}" for note in notes)
    yield ""
    if cell.checks:
        passed = sum(check.status == "pass" for check in cell.checks)
        yield from (f"<details><summary>{passed} of {len(cell.checks)} checks passed</summary>", "")
        yield from table(
            ("check", "status", "error (tolerance)", "detail"),
            ([check.name, check.status, views.accuracy(check), check.detail[:300]] for check in cell.checks),
        )
        yield from ("</details>", "")
    if cell.verdict != "pass":
        command = views.rerun_command(report, cell)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", command))])
        yield from (f"{fence}sh", command, fence, "")
