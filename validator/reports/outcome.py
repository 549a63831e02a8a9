"""What a report means for a gate: which results were expected, and the exit code."""

from collections.abc import Sequence

from validator.cause_ids import CauseId
from validator.errors import Exit
from validator.reports import completeness
from validator.results import CellResult, CheckResult, Report

_ANY_FAILURE_OF_YOURS: tuple[CauseId, ...] = (
    "own-check-failed",
    "package-import-failed",
    "check-timeout",
    "check-crashed",
)
RAN = ("pass", "limited", "fail", "unverified")


def meets_expectation(cell: CellResult) -> bool:
    """The cause must be one that decided the verdict: a mere limitation does not excuse a failure."""
    expectation = cell.expectation
    if not expectation or expectation.get("verdict") != cell.verdict:
        return False
    incidental = {c.cause for c in cell.checks if c.cause} - {c.cause for c in cell.checks if cell.is_fatal(c)}
    deciding = [cause.id for cause in cell.causes if cell.verdict != "fail" or cause.id not in incidental]
    cause, names = expectation.get("cause"), expectation.get("check")
    if cause and cause not in deciding:
        return False
    failed = [c for c in cell.checks if cell.is_fatal(c) or (cell.verdict != "fail" and c.status == "fail")]
    if names:
        known = [c for c in failed if c.name in (names, *names.split(", ")) and cause in (None, c.cause)]
        return bool(known) and _explain_the_rest(known, failed)
    known = [check for check in failed if check.cause == cause]
    if cause in _ANY_FAILURE_OF_YOURS and sum(check.is_own for check in known) > 1:
        return False  # The row does not say which of them is the known one.
    return not cause or _explain_the_rest(known, [check for check in failed if cell.is_fatal(check)])


def _explain_the_rest(known: Sequence[CheckResult], failed: Sequence[CheckResult]) -> bool:
    """A broken stack drags further checks down, but yields no wrong numbers. A check of the user's drags down none."""
    names = {check.name for check in known}
    only_own = bool(known) and all(check.origin == "matrix" for check in known)
    wrong_anyway = any(check.ended == "mismatch" for check in known)
    others = [check for check in failed if check.name not in names]
    return not any(only_own or (check.ended == "mismatch" and not wrong_anyway) for check in others)


def surprising_pass(cell: CellResult) -> bool:
    """Without a GPU, or on a broken host, a failure that did not show may still be there."""
    expected = (cell.expectation or {}).get("verdict")
    return (expected, cell.verdict) in (("fail", "pass"), ("fail", "limited"), ("limited", "pass"))


def breaks_gate(cell: CellResult, strict: bool) -> bool:
    if strict and (cell.verdict in ("unverified", "skip") or surprising_pass(cell)):
        return True
    if cell.expected:
        return False
    missed_pass = cell.verdict in ("limited", "skip") and (cell.expectation or {}).get("verdict") == "pass"
    had_to_exist = cell.included or bool(cell.absent_version)
    broken = cell.verdict == "fail" or (cell.verdict == "skip" and had_to_exist)
    return broken or missed_pass or (strict and cell.verdict == "limited")


def exit_code(report: Report, strict: bool = False) -> Exit:
    if report.interrupted:
        return Exit.INTERRUPTED
    if report.regressions or any(breaks_gate(cell, strict) for cell in report.cells):
        return Exit.FAILED
    if (
        report.uncompared
        or report.unconfirmed
        or nothing_ran(report)
        or any(cell.verdict == "error" or cell.was_left_unverified for cell in report.cells)
    ):
        return Exit.UNKNOWN
    return Exit.OK


def predicted_exit_code(report: Report) -> Exit:
    """Returns what `plan --gate` exits with. A cell that could not be predicted does not open the gate."""
    code = exit_code(report)
    return code or (Exit.UNKNOWN if any(cell.verdict == "unverified" for cell in report.cells) else Exit.OK)


def nothing_ran(report: Report) -> bool:
    return not any(cell.verdict in RAN for cell in report.cells)


def measured_exit_code(report: Report, strict: bool = False) -> Exit:
    """A prediction or a listed cell neither opens the gate nor fails it."""
    measured = [cell for cell in report.cells if cell.was_tried]
    code = exit_code(report.model_copy(update={"cells": measured}), strict)
    return code or (Exit.UNKNOWN if len(measured) < len(report.cells) else Exit.OK)


def gate_exit_code(report: Report, strict: bool = False) -> Exit:
    """For a report that is meant to be the whole result. A single run answers only for its own share."""
    return measured_exit_code(report, strict) or (Exit.UNKNOWN if completeness.gaps([report]) else Exit.OK)
