"""Renders a report in any format, without credentials."""

from validator.model import Report
from validator.reports import view
from validator.reports.files import Logs
from validator.reports.formats import junit, layout, markdown, rows
from validator.reports.scrub import plain, printable, redacted
from validator.util.errors import UsageError
from validator.util.redact import redact_name

FILE_NAMES = {
    "table": "report.txt",
    "json": "report.json",
    "markdown": "report.md",
    "csv": "report.csv",
    "junit": "report.xml",
    "html": "report.html",
}


def file_name(form: str) -> str:
    """Returns the name under which a format is saved. Raises UsageError if there is no such format."""
    if form not in FILE_NAMES:
        raise UsageError(f"unknown format {form!r}; use one of: {', '.join(FILE_NAMES)}")
    return FILE_NAMES[form]


def render(
    report: Report,
    form: str,
    logs: Logs | None = None,
    strict: bool = False,
    details: bool = False,
    max_bytes: int | None = None,
) -> str:
    """Returns the report in this format.

    `strict` makes JUnit count as failures what `--strict` does. `details` and `max_bytes` are for the view.
    """
    file_name(form)
    if form in ("json", "table") and not report.audits and not any(cell.verdict for cell in report.cells):
        # A listing has only what the matrix says, which needs no walk through thousands of empty records.
        return redact_name(report.to_json() if form == "json" else plain(layout.render(view.of(report))))
    if form == "json":
        return redacted(report).to_json()
    report = printable(report)
    if form == "csv":
        return rows.as_csv(report)
    if form == "junit":
        return junit.render(report, logs or {}, strict)
    if form == "html":
        from validator.reports.formats import page

        return page.render(report, logs or {})
    shown = view.of(report, details)
    return markdown.render(shown, max_bytes) if form == "markdown" else layout.render(shown)
