"""Words what a sweep found, and decides which findings are only notes."""

from collections.abc import Sequence

from validator.catalog import defects
from validator.cause_ids import CauseId
from validator.diagnosis.causes import describe
from validator.diagnosis.facts import Facts
from validator.results import CheckResult, Finding, SweepFinding
from validator.wording import counted

_CAUSES: dict[str, CauseId] = {"error": "check-crashed", "crash": "check-crashed", "hang": "check-timeout"}


def weigh(checks: Sequence[CheckResult], facts: Facts) -> tuple[dict[str, list[Finding]], list[str]]:
    """The causes of each sweep check, by its name, and the notes.

    A known defect on a path that torch does not take by itself is a note. Every other finding is a cause.
    """
    causes, notes = {}, []
    for check in (check for check in checks if check.findings):
        for found in check.findings:
            defect = defects.behind_finding(found)
            found.known_defect = defect.source if defect else None
        notes += [
            f"{_summary(found)}. To avoid it, {_fix(found)}" for found in check.findings if not found.lowers_verdict
        ]
        causes[check.name] = [
            describe(_CAUSES.get(found.kind, "cudnn-wrong-results"), facts, _summary(found), _fix(found))
            for found in check.findings
            if found.lowers_verdict
        ]
        if causes[check.name]:
            check.cause = causes[check.name][0].id
        else:
            check.status, check.cause, check.ended, check.facts["dormant"] = "unsupported", None, None, True
    return causes, notes


def _summary(found: SweepFinding) -> str:
    sentences = [f"{found.id}, in {counted(found.count, 'case')} of the sweep: {found.symptom}"]
    if found.needs:
        sentences.append(f"It needs {'; '.join(found.needs)}")
    else:
        sentences.append("It needs nothing in particular" if found.shrunk else "What it needs was not found out")
    sentences.append(
        "torch takes this path by default" if found.by_default else "torch takes this path only when it is told to"
    )
    sentences.append(f"It is a known defect ({found.known_defect})" if found.known_defect else "It is no known defect")
    return ". ".join(sentences)


def _fix(found: SweepFinding) -> str:
    if found.workarounds:
        advice = f"{', or '.join(found.workarounds)} (tried by the sweep)"
    else:
        advice = "try another cuDNN or torch release, since no workaround that the sweep tried has helped"
    if found.reproduced:
        return f"{advice}. {found.script_file}, beside the report, reproduces it"
    return f"{advice}. {found.script_file}, beside the report, has the case, but did not fail in a new process"
