"""The judge, which turns problems into a verdict and its causes.

`plan`, `audit`, `run` and `explain` differ only in the problems that they collect.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from validator.binaries.names import is_nvidias
from validator.catalog import defects
from validator.judging import remedies
from validator.judging.causes import describe
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Weight, in_package
from validator.model import Finding, Verdict
from validator.util.wording import some

_VERDICTS: dict[Weight, Verdict] = {
    Weight.BREAKS: "fail",
    Weight.BLOCKS: "error",
    Weight.GAP: "unverified",
    Weight.LIMITS: "limited",
    Weight.POSSIBLE: "unverified",
}
"""The first of these weights that a problem has decides the verdict."""
_UNTESTED_RISK = "not tested by this suite, and so not in the verdict"
_MOST_NAMED = 8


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
    """The outcome depends on forward compatibility or on the attach route."""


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
    """Returns the verdict and the causes. Problems of one weight keep their order.

    With `brief`, untested risks are only named in a note.
    """
    weights = {problem.weight for problem in problems}
    verdict: Verdict = next((verdict for weight, verdict in _VERDICTS.items() if weight in weights), "pass")
    roots = _by_root(problems)
    joined = [_joined(same) for same in roots]
    # That a part of a package is spared by default says nothing once the whole has failed for the same reason.
    fatal = {(problem.cause, problem.package) for problem in problems if problem.weight == Weight.BREAKS}
    remarks = [p for p in joined if p.is_note and not (p.package and (p.cause, p.package) in fatal)]
    notes = [problem.summary for problem in remarks if problem.summary]
    causes = [problem for problem in joined if not problem.is_note]
    if brief and (untested := [problem.cause for problem in causes if problem.weight == Weight.UNTESTED]):
        notes.append(f"risks that this suite does not test, and that are not in the verdict: {', '.join(untested)}")
    for first, *others in roots:
        if first.weight != Weight.UNTESTED:  # An untested defect must not hide behind a tested one of the same cause.
            hidden = [defect for other in others if other.weight == Weight.UNTESTED for defect in other.defects]
            notes += [f"a risk that this suite does not test: {defect.description}" for defect in hidden]
    listed = [problem for weight in _order(verdict, brief) for problem in causes if problem.weight == weight]
    return Judgement(
        verdict,
        [worded(problem, facts) for problem in listed],
        list(dict.fromkeys(problem.cause for problem in causes if problem.weight in (Weight.BREAKS, Weight.LIMITS))),
        list(dict.fromkeys(notes)),
        any(problem.conditional for problem in problems),
    )


def _order(verdict: Verdict, brief: bool) -> Collection[Weight]:
    """Returns the weights of the causes that are listed, with those that explain the verdict first."""
    if verdict in ("fail", "error"):
        deciding = [Weight.BREAKS, Weight.BLOCKS, Weight.POSSIBLE, Weight.LIMITS]
    else:
        deciding = [Weight.GAP, Weight.LIMITS, Weight.POSSIBLE]
    return [*deciding, Weight.HARMLESS] if brief else [*deciding, Weight.UNTESTED, Weight.HARMLESS]


def _by_root(problems: Sequence[Problem]) -> list[list[Problem]]:
    """Groups the problems that have one cause and one culprit, each group with its weightiest first.

    A driver that is too old is one root, however many packages it holds back.
    """
    roots: dict[Hashable, list[Problem]] = {}
    for problem in sorted(problems, key=lambda problem: min(problem.weight, Weight.GAP)):
        culprit = problem.package or problem.file or problem.axis or problem.instance
        if problem.is_note:
            root: Hashable = ("note", problem.cause, culprit or problem.summary)
        else:
            root = (problem.cause, None if problem.cause == "driver-too-old" else culprit)
        roots.setdefault(root, []).append(problem)
    return list(roots.values())


def _joined(same: Sequence[Problem]) -> Problem:
    """Returns the first of the problems with one root, with the culprits and the known defects of the others."""
    first, *others = same
    if not others:
        return first
    known = tuple(defect for problem in same if problem.weight == first.weight for defect in problem.defects)
    if len(known) > len(first.defects) > 0:
        summary = "; ".join(defect.description for defect in known)
        return replace(first, summary=summary, fix=defects.advice(known), defects=known)
    # An old driver concerns a package as a whole, and not some of its files.
    files = [other.file for other in others if not (other.package and first.cause == "driver-too-old")]
    costs = [cost for problem in same for cost in problem.costs] if all(problem.costs for problem in same) else []
    return replace(
        first,
        costs=tuple(dict.fromkeys(costs)),
        more_packages=_beside(first.package, [other.package for other in others]),
        more_files=_beside(first.file, files),
    )


def _beside(first: str | None, others: Sequence[str | None]) -> tuple[str, ...]:
    return tuple(name for name in dict.fromkeys(others) if name and name != first)


def worded(problem: Problem, facts: Facts) -> Finding:
    """Puts a problem into words."""
    if problem.file or not problem.check:
        return _worded(problem, facts)
    # Wording is the slowest part of a plan, so cells share it unless a fact that it may quote differs.
    if not problem.cause.startswith("cudnn"):
        facts = replace(facts, cudnn=None, cudnn_compiled=None)
    if problem.defects:
        facts = Facts()
    return _shared(problem, facts)


def _worded(problem: Problem, facts: Facts) -> Finding:
    found = problem.remedies or remedies.of(problem, facts)
    has_culprit = problem.package or problem.file or problem.more_packages or problem.remedies
    fix = problem.fix or (remedies.in_words(found, problem, facts) if has_culprit else None)
    finding = describe(problem.cause, facts, problem.summary, fix, problem.package)
    # NVIDIA's libraries follow the packages that brought them.
    more = [*(name for name in problem.more_packages if not is_nvidias("", name)), *map(in_package, problem.more_files)]
    if more:
        also = "Also too new for it" if problem.cause == "driver-too-old" else "Also at fault"
        finding.summary += f". {also}: {some(more, _MOST_NAMED)}"
    if problem.costs:
        finding.summary += f". That affects only {', and '.join(problem.costs)}"
    if problem.weight == Weight.UNTESTED:
        finding.summary, finding.untested = f"{_UNTESTED_RISK}: {finding.summary}", True
    data = {
        "package": problem.package,
        "file": problem.file,
        "axis": problem.axis,
        "more_packages": list(problem.more_packages),
        "more_files": list(problem.more_files),
        "remedies": list(found),
        "known_defects": [defect.source for defect in problem.defects],
    }
    return finding.model_copy(update=data)


_shared = lru_cache(maxsize=4096)(_worded)
