"""Turns problems into a verdict and its causes.

`plan` and `audit` call `judge`. A run first sorts out the host's faults in `verdict.py`, and then uses `verdict_of` and
`one_for_each_root`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from validator.binaries.names import is_nvidias
from validator.catalog import defects
from validator.causes import CAUSES
from validator.judging import fixes
from validator.judging.causes import describe, placeholders
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Weight, in_package
from validator.model import Finding, Verdict
from validator.util.wording import some

_UNTESTED_RISK = "not tested by this suite, and so not in the verdict"
_MOST_NAMED = 8
_describe = lru_cache(maxsize=4096)(describe)


@dataclass(frozen=True)
class Judgement:
    """A verdict with its causes and notes."""

    verdict: Verdict
    findings: list[Finding] = field(default_factory=list)
    """Every cause that applies, the root first."""
    shown: list[str] = field(default_factory=list)
    """The ids of those that a run should show."""
    notes: list[str] = field(default_factory=list)
    conditional: bool = False
    """The outcome depends on forward compatibility or on the attach route, as a note says."""


def verdict_of(weights: Collection[Weight]) -> Verdict:
    if Weight.BREAKS in weights:
        return "fail"
    if Weight.GAP in weights:
        return "unverified"
    if Weight.LIMITS in weights:
        return "limited"
    return "unverified" if Weight.POSSIBLE in weights else "pass"


def in_suite(problems: Iterable[Problem], checks: Mapping[str, bool]) -> list[Problem]:
    """Weighs each predicted problem as its check would count. `checks` says of each whether it fails a cell."""

    def weighed(problem: Problem) -> Problem:
        if not problem.check:
            return problem
        if problem.check not in checks:
            return replace(problem, weight=Weight.UNTESTED)
        only_limits = problem.weight == Weight.BREAKS and not checks[problem.check]
        return replace(problem, weight=Weight.LIMITS) if only_limits else problem

    return [weighed(problem) for problem in problems]


def judge(problems: Sequence[Problem], facts: Facts, brief: bool = False) -> Judgement:
    """Returns the verdict and the causes. With `brief`, untested risks are only named in a note."""
    verdict = verdict_of({problem.weight for problem in problems})
    notes = [str(problem.summary) for problem in problems if problem.weight >= Weight.GAP]
    by_culprit: dict[object, list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: problem.weight):
        if problem.weight < Weight.GAP:
            by_culprit.setdefault((problem.cause, problem.package or problem.file), []).append(problem)
    causes = [_together(same) for same in by_culprit.values()]
    untested = [problem.cause for problem in causes if problem.weight == Weight.UNTESTED]
    if untested and brief:
        notes.append(f"risks that this suite does not test, and that are not in the verdict: {', '.join(untested)}")
    for first, *others in by_culprit.values():
        if first.weight != Weight.UNTESTED:  # An untested defect must not hide behind a tested one of the same cause.
            hidden = [other.defect for other in others if other.defect and other.weight == Weight.UNTESTED]
            notes += [f"a risk that this suite does not test: {defect.description}" for defect in hidden]
    order = [Weight.BREAKS, Weight.POSSIBLE, Weight.LIMITS] if verdict == "fail" else [Weight.LIMITS, Weight.POSSIBLE]
    if not brief:
        order.append(Weight.UNTESTED)
    findings = [worded(problem, facts) for weight in order for problem in causes if problem.weight == weight]
    shown = [problem.cause for problem in causes if problem.weight in (Weight.BREAKS, Weight.LIMITS)]
    return Judgement(
        verdict,
        one_for_each_root(findings, facts),
        list(dict.fromkeys(shown)),
        list(dict.fromkeys(notes)),
        any(problem.conditional for problem in problems),
    )


def _together(same: Sequence[Problem]) -> Problem:
    """Returns the weightiest of the problems with one cause and one culprit. It names each known defect among them."""
    known = [problem.defect for problem in same if problem.defect and problem.weight == same[0].weight]
    if len(known) < 2:
        return same[0]
    return replace(same[0], summary="; ".join(defect.description for defect in known), fix=defects.advice(known))


def worded(problem: Problem, facts: Facts) -> Finding:
    """Puts a problem into words."""
    # Wording is the slowest part of a plan, so cells share it unless a fact that it may quote differs.
    if problem.summary and problem.fix:
        facts = Facts()
    if not problem.binary and not problem.cause.startswith("cudnn"):
        facts = replace(facts, cudnn=None, cudnn_compiled=None)
    if problem.check and "arch" not in problem.cause and "triton" not in problem.cause:
        facts = replace(facts, torch=None, torch_archs=())
    finding = _describe(problem.cause, facts, problem.summary, problem.fix)
    if problem.package or problem.binary:
        finding = finding.model_copy(update={"package": problem.package, "file": problem.file})
    if problem.more_files:
        more = some([in_package(path) for path in problem.more_files], _MOST_NAMED)
        changes = {"summary": f"{finding.summary}. Also at fault: {more}", "more_files": list(problem.more_files)}
        finding = finding.model_copy(update=changes)
    if problem.weight == Weight.UNTESTED and CAUSES[problem.cause].blame != "nobody":
        return finding.model_copy(update={"summary": f"{_UNTESTED_RISK}: {finding.summary}", "untested": True})
    return finding


def one_for_each_root(findings: Sequence[Finding], facts: Facts) -> list[Finding]:
    """Joins the findings that follow from one driver being too old. The first names the others' packages."""
    same = [finding for finding in findings if finding.id == "driver-too-old" and not finding.untested]
    if len(same) < 2:
        return list(findings)
    first, *others = same
    packages = [name for name in dict.fromkeys(other.package for other in others) if name not in (None, first.package)]
    files = [other.file for other in others if other.file and not other.package]
    # NVIDIA's libraries follow the packages that brought them.
    named = [*(str(name) for name in packages if not is_nvidias("", name)), *files]
    summary = first.summary + (f". Also too new for it: {some(named, _MOST_NAMED)}" if named else "")
    advice = [fixes.release_for_driver(name, facts) for name in (first.package, *packages) if name]
    releases = [release for release in advice if release]
    fix = f"{'; '.join(releases)}, or {placeholders(facts)['update_for_runtime']}" if releases else first.fix
    changes = {"summary": summary, "fix": fix, "more_packages": packages, "more_files": [*first.more_files, *files]}
    joined = first.model_copy(update=changes)
    return [joined if finding is first else finding for finding in findings if not any(finding is o for o in others)]
