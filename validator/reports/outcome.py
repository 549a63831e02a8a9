"""What a report means for a gate: which results were expected, and the exit code."""

from validator.errors import Exit
from validator.reports.model import CellResult, Report

RAN = ("pass", "limited", "fail", "unverified")


def meets_expectation(cell: CellResult) -> bool:
    """The cause must be one that decided the verdict: a mere limitation does not excuse a failure."""
    expectation = cell.expectation
    if not expectation or expectation.get("verdict") != cell.verdict:
        return False
    incidental = {c.cause for c in cell.checks if c.cause} - {c.cause for c in cell.checks if cell.is_fatal(c)}
    deciding = [cause.id for cause in cell.causes if cell.verdict != "fail" or cause.id not in incidental]
    return expectation.get("cause") in (None, *deciding)


def surprising_pass(cell: CellResult) -> bool:
    """Without a GPU, or on a broken host, a failure that did not show may still be there."""
    expected = (cell.expectation or {}).get("verdict")
    return (expected == "fail" and cell.verdict in ("pass", "limited")) or (expected, cell.verdict) == (
        "limited",
        "pass",
    )


def breaks_gate(cell: CellResult, strict: bool) -> bool:
    if strict and (cell.verdict in ("unverified", "skip") or surprising_pass(cell)):
        return True
    if cell.expected:
        return False
    missed_pass = cell.verdict in ("limited", "skip") and (cell.expectation or {}).get("verdict") == "pass"
    broken = cell.verdict == "fail" or (cell.verdict == "skip" and cell.included)
    return broken or missed_pass or (strict and cell.verdict == "limited")


def exit_code(report: Report, strict: bool = False) -> Exit:
    if report.interrupted:
        return Exit.INTERRUPTED
    if any(breaks_gate(cell, strict) for cell in report.cells):
        return Exit.FAILED
    if any(cell.verdict == "error" for cell in report.cells) or not any(cell.verdict in RAN for cell in report.cells):
        return Exit.UNKNOWN
    return Exit.OK
