"""Renders a report in any format, without credentials."""

from validator.model import AUDIT_SUITE, Report
from validator.reports.files import Logs
from validator.reports.formats import audits, fleet_table, junit, markdown, spreadsheet, table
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


def render(report: Report, form: str, logs: Logs | None = None, strict: bool = False) -> str:
    """Returns the report in this format. `strict` makes JUnit count as failures what `--strict` does."""
    if form not in FILE_NAMES:
        raise UsageError(f"unknown format {form!r}; use one of: {', '.join(FILE_NAMES)}")
    if report.audits and not report.cells and form not in ("json", "html"):
        return audits.render(printable(report).audits, form, strict)
    if form in ("json", "table") and not report.audits and not any(cell.verdict for cell in report.cells):
        # A listing has only what the matrix says, which needs no walk through thousands of empty records.
        return redact_name(report.to_json() if form == "json" else plain(table.render(report)))
    if form == "json":
        return redacted(report).to_json()
    report = printable(report)
    if form == "html":
        from validator.reports.formats import page

        return page.render(report, logs or {})
    if form == "junit":
        return junit.render(report, logs or {}, strict)
    if form == "table" and report.audits and all(cell.suite == AUDIT_SUITE for cell in report.cells):
        return audits.as_host_tables(report)
    if form == "table" and report.fleet:
        return fleet_table.render(report, report.fleet)
    return {"table": table.render, "markdown": markdown.render, "csv": spreadsheet.render}[form](report)
