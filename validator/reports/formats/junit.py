"""A report as JUnit XML, in the shape that GitLab, Jenkins and GitHub's reporters all read."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from validator.model import AUDIT_SUITE, Audit, CellResult, Report
from validator.reports import axes, files, gates, wording
from validator.reports.gates import breaks_gate, nothing_ran


def render(report: Report, log_files: files.Logs, strict: bool = False) -> str:
    root = Element("testsuites", name="validator")
    if report.audits and not report.cells:
        root.extend([_audit_suite(audit, strict) for audit in report.audits])
        return _document(root)
    for label, places in axes.by_host(axes.placed(report)).items():
        suite = SubElement(root, "testsuite", name=f"{label}: {wording.describe_setting(places)}")
        for cell in (place.cell for place in places):
            case = _case(report, label, cell, files.log_tail(log_files, cell), strict)
            suite.append(case)
            suite.extend(list(_pytest_cases(case, cell, counts=breaks_gate(cell, strict))))
    if faults := list(_of_the_run(report)):
        suite = SubElement(root, "testsuite", name="validator")
        for name, tag, lines in faults:
            case = SubElement(suite, "testcase", classname="validator.run", name=name, time="0")
            SubElement(case, tag, message=lines[0]).text = "\n".join(lines)
    return _document(root)


def _document(root: Element) -> str:
    for element in (root, *root):
        _count(element)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _pytest_cases(of_cell: Element, cell: CellResult, counts: bool) -> Iterator[Element]:
    """Yields a test case for each pytest test in the cell.

    A failed test is a failure only if its cell `counts` as one, so that JUnit agrees with the exit code.
    """
    for check in cell.checks:
        for test in check.tests:
            name, time = f"{check.name}: {test.test} in {of_cell.attrib['name']}", f"{test.seconds or 0:.3f}"
            case = Element("testcase", classname=of_cell.attrib["classname"], name=name, time=time)
            if test.status == "skip":
                SubElement(case, "skipped", message=test.detail)
            elif test.status == "fail" and counts:
                SubElement(case, "failure", message=test.detail)
            elif test.status == "fail":
                SubElement(case, "skipped", message=f"it failed, which does not fail the run: {test.detail}")
            yield case


def _of_the_run(report: Report) -> Iterator[tuple[str, str, list[str]]]:
    """Yields what stops a gate and is no cell's own result, each as a name, a JUnit tag and lines of text."""
    if report.interrupted:
        yield "the run is complete", "error", ["the run was interrupted"]
    elif nothing_ran(report) and not any(cell.verdict == "error" for cell in report.cells):
        yield "the run is complete", "error", ["no cell ran" if report.cells else "the report has no cells"]
    is_a_merge = len(report.shards) > 1 or len(report.scopes) > 1  # One shard's own JUnit answers only for that shard.
    if is_a_merge:
        gaps = [gap.text for gap in gates.gaps([report]) if gap.kind == "cells"]
        if gaps:
            yield "every cell has a result", "error", gaps
    if unjudged := [f"{audit.target}: {reason}" for audit in report.audits for reason in audit.unjudged]:
        yield "all that was named could be judged", "error", unjudged
    if report.unconfirmed:
        yield "the results are current", "error", report.unconfirmed
    if report.regressions:
        yield "nothing regressed from the baseline", "failure", report.regressions
    if report.uncompared:
        yield "every cell was held against the baseline", "error", report.uncompared


def _count(element: Element) -> None:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
    element.set("time", f"{sum(float(case.attrib['time']) for case in element.iter('testcase')):.3f}")


def _outcome(cell: CellResult, strict: bool) -> str | None:
    """Returns the cell's JUnit tag, or None for a passed test. Only what worked on a GPU counts as one."""
    if cell.predicted:  # An audit is a gate of its own, so what it predicts to fail does fail.
        return "failure" if cell.suite == AUDIT_SUITE and breaks_gate(cell, strict) else "skipped"
    if breaks_gate(cell, strict):
        return "failure"
    if cell.verdict == "error" or cell.was_left_unverified:
        return "error"
    return None if cell.verdict in ("pass", "limited") else "skipped"


def _case(report: Report, label: str, cell: CellResult, log: str, strict: bool) -> Element:
    # Jenkins splits a class name at its last dot, and GitLab drops a case whose name it has seen.
    classname = "validator." + re.sub(r"[^\w-]+", "_", label)
    case = Element("testcase", classname=classname, name=f"{cell.id} [{label}]", time=f"{cell.seconds or 0:.3f}")
    properties = SubElement(case, "properties")
    for name, value in {"verdict": wording.verdict_text(cell), **cell.axes}.items():
        SubElement(properties, "property", name=name, value=value)
    lines = [f"verdict: {wording.verdict_text(cell)}"]
    for cause in cell.causes:
        lines += [f"cause: {cause.id} [{cause.blame}]: {cause.summary}", f"fix: {cause.fix}"]
    if cell.packages:
        lines.append(f"packages: {wording.packages(cell)}")
    lines += [f"note: {note}" for note in wording.notes(cell)]
    lines += [f"failed: {check.name}: {check.detail}" for check in cell.checks if check.status == "fail"]
    lines.append(f"rerun: {wording.rerun_command(report, cell)}")
    if tag := _outcome(cell, strict):
        root = cell.causes[0] if cell.causes else None
        reason = f": {root.id}: {root.summary}" if root else ""
        if not root and cell.verdict == "unverified" and not cell.gpu:
            reason = ": no GPU took part"
        SubElement(case, tag, message=wording.verdict_text(cell) + reason).text = "\n".join(lines)
    checks = [f"{check.status:12}{check.name}" for check in cell.checks]
    SubElement(case, "system-out").text = "\n".join([*lines, "", *checks, "", log]).rstrip()
    return case


def _audit_suite(audit: Audit, strict: bool) -> Element:
    """Returns the suite of an audit for no host in particular.

    Only a fault on every host fails, since no GPU was asked for. A prediction is never a passed test.
    """
    title = wording.audit_title(audit)
    causes = "\n".join(f"{cause.id}: {cause.summary}\nfix: {cause.fix}" for cause in audit.causes)
    fails = audit.broken or (strict and bool(audit.causes))
    cases = [("its files are whole", "failure" if fails else "skipped", causes or "no fault (predicted)")]
    if audit.unjudged:
        cases.append(("it could be judged", "error", "\n".join(audit.unjudged)))
    for generation, _, *limits in map(wording.reach_row, audit.generations):
        cases.append((generation, "skipped", f"{', '.join(limits)} (predicted)"))
    suite = Element("testsuite", name=title)
    for name, tag, text in cases:
        case = SubElement(suite, "testcase", classname="validator.audit", name=f"{name} [{title}]", time="0")
        SubElement(case, tag, message=text.partition("\n")[0]).text = text
    return suite
