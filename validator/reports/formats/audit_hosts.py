"""An audit for named hosts, for the terminal: a table of hosts for each thing that was audited."""

from collections.abc import Iterator, Sequence

from validator.reports import views
from validator.reports.formats import audits, layout, table
from validator.results import CellResult, Finding, Report


def render(report: Report) -> str:
    parts, lines = views.sections(report), []
    for name, records in views.across_hosts(parts).items():
        on_hosts = [(part.label, record) for part, record in zip(parts, records, strict=True) if record]
        digests = [line for audit in report.audits if audit.target == name for line in audits.digest_line(audit)]
        lines += [*layout.wrap(name), *dict.fromkeys(digests), "", *_hosts(on_hosts), ""]
    return "\n".join([*lines, *layout.wrap(views.summary(report))]) + "\n"


def _hosts(on_hosts: Sequence[tuple[str, CellResult]]) -> Iterator[str]:
    """The causes and notes that several hosts all have are given once, below the table."""
    records = [record for _, record in on_hosts]
    candidates = records[:1] if len(records) > 1 else []
    causes = [cause for first in candidates for cause in first.causes if all(cause in r.causes for r in records)]
    notes = [note for first in candidates for note in first.notes if all(note in r.notes for r in records)]
    heading, rows = layout.grid([[label, views.verdict_text(r)] for label, r in on_hosts], ("host", "verdict"))
    yield from heading
    for record, row in zip(records, rows, strict=True):
        yield from row
        own_causes = [cause for cause in record.causes if cause not in causes]
        yield from _remarks(own_causes, [note for note in record.notes if note not in notes])
    if causes or notes:
        yield from ("On all of these hosts:", *_remarks(causes, notes))


def _remarks(causes: Sequence[Finding], notes: Sequence[str]) -> Iterator[str]:
    for cause in causes:
        yield from table.finding_lines(cause, "    ")
    for note in notes:
        yield from layout.wrap(note, "    note:  ")
