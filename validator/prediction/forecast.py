"""From what the rules say to a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

from validator.catalog import defects
from validator.diagnosis.causes import CAUSES, describe
from validator.diagnosis.facts import Facts
from validator.prediction import drivers, features, libraries
from validator.prediction.cell_on_host import CellOnHost, Place
from validator.prediction.rule_results import Gap, Note, RuleResult, Trouble
from validator.probe import checks
from validator.resolving.stacks import Stack
from validator.results import CellResult, Finding, Gpu, Host, Prediction, Verdict

_FATAL, _POSSIBLE, _LIMITING, _UNTESTED = range(4)
_UNTESTED_RISK = "not tested by this suite, and so not in the verdict"
_describe = lru_cache(maxsize=4096)(describe)

_CASES_TO_MEET_A_DEFECT = 1000


@dataclass(frozen=True)
class Forecast:
    verdict: Verdict
    findings: list[Finding] = field(default_factory=list)
    """Every cause that applies, the root first."""
    shown: list[str] = field(default_factory=list)
    """The ids of those that a run of this suite should show."""
    notes: list[str] = field(default_factory=list)
    hinges: bool = False
    """The outcome depends on forward compatibility or on the attach route, as a note says."""


def foresee(record: CellResult, stack: Stack, host: Host, gpu: Gpu | None, has_images: bool) -> Prediction:
    """Offline, for the record's suite and required features."""
    outlook = forecast(record, stack, host, gpu, has_images)
    return Prediction(verdict=outlook.verdict, causes=outlook.shown)


def forecast(
    record: CellResult, stack: Stack, host: Host, gpu: Gpu | None, has_images: bool, more: Sequence[RuleResult] = ()
) -> Forecast:
    """As `foresee`, with the causes worded. `more` is what the caller knows besides."""
    case, suite = CellOnHost.of(record, stack, Place.of(host, gpu), has_images), record.suite or "standard"
    rule_results = [*more, *(result for rule in (*libraries.RULES, *drivers.RULES) for result in rule(case))]
    obstacles = features.obstacles(case)
    rule_results = [
        result for result in rule_results if not (isinstance(result, Trouble) and result.check in obstacles)
    ]
    planned = {name: fatal for name, fatal in _selected(suite, case.required).items() if name not in obstacles}
    if not case.prefers_cudnn_attention and "attention" not in case.required:
        planned |= {name: False for name in planned if checks.CHECKS[name].feature == "attention"}
    if record.sweep >= _CASES_TO_MEET_A_DEFECT:
        # The sweep will meet these defects too, so it counts as their checks would.
        swept = [defect.check for defect in defects.DEFECTS if defect.in_sweep and defect.check]
        fatal = "sweep" in case.required
        planned |= {name: fatal or planned.get(name, False) for name in swept if name not in obstacles}
    if "compile" in planned and features.lacks_c_compiler(case):
        rule_results.append(
            Trouble("triton-no-c-compiler", "compile", fix="require the compile feature, which adds one")
        )
    elif "compile" in planned and features.lacks_python_headers(case):
        fix = "require the compile feature, which adds them"
        rule_results.append(Trouble("triton-no-python-headers", "compile", fix=fix))
    for feature in case.required:
        names = [name for name, check in checks.CHECKS.items() if check.feature == feature]
        if not names:
            rule_results.append(Gap(f"only a run can tell about {feature}"))
        elif all(name in obstacles for name in names):
            summary = f"{feature} is required, but {obstacles[names[0]]}"
            rule_results.append(Trouble("feature-unsupported", "torch-import", summary))
    return conclude(rule_results, planned, case.facts(), brief=suite == "quick")


@cache
def _selected(suite: str, required: tuple[str, ...]) -> dict[str, bool]:
    """The checks that will run, and whether each one's failure fails the cell."""
    return {check.name: not check.optional or check.feature in required for check in checks.select(suite, required)}


def conclude(
    rule_results: Sequence[RuleResult], planned: Mapping[str, bool], facts: Facts, brief: bool = False
) -> Forecast:
    """`planned` has the checks that will run, and whether each one's failure fails the cell.

    With `brief`, the causes that none of them shows are only named in a note.
    """

    def weight(trouble: Trouble) -> int:
        if not trouble.check or trouble.check not in planned:
            return _UNTESTED
        return _POSSIBLE if not trouble.certain else _FATAL if planned[trouble.check] else _LIMITING

    by_cause: dict[str, list[Trouble]] = {}
    for trouble in sorted((result for result in rule_results if isinstance(result, Trouble)), key=weight):
        by_cause.setdefault(trouble.cause, []).append(trouble)
    troubles = {
        cause: _together([trouble for trouble in same if weight(trouble) == weight(same[0])])
        for cause, same in by_cause.items()
    }
    weights = {cause: weight(trouble) for cause, trouble in troubles.items()}
    verdict = _verdict(set(weights.values()), any(isinstance(result, Gap) for result in rule_results))
    notes = [result.text for result in rule_results if not isinstance(result, Trouble)]
    untested = [cause for cause in troubles if weights[cause] == _UNTESTED]
    if untested and brief:
        notes.append(f"risks that this suite does not test, and that are not in the verdict: {', '.join(untested)}")
    # An untested defect must not hide behind a tested one of the same cause.
    notes += [
        f"a risk that this suite does not test: {trouble.defect.description}"
        for cause, same in by_cause.items()
        for trouble in same
        if trouble.defect and weight(trouble) == _UNTESTED and weights[cause] != _UNTESTED
    ]
    order: tuple[int, ...] = (_FATAL, _POSSIBLE, _LIMITING) if verdict == "fail" else (_LIMITING, _POSSIBLE)
    order += () if brief else (_UNTESTED,)
    listed = [troubles[cause] for wanted in order for cause in troubles if weights[cause] == wanted]
    return Forecast(
        verdict,
        [(_as_risk if weight(trouble) == _UNTESTED else worded)(trouble, facts) for trouble in listed],
        [cause for cause in troubles if weights[cause] in (_FATAL, _LIMITING)],
        list(dict.fromkeys(notes)),
        any(isinstance(result, Note) and result.hinges for result in rule_results),
    )


def _together(same_cause: list[Trouble]) -> Trouble:
    """The first speaks for the rest, except that each known defect is named."""
    known = [trouble.defect for trouble in same_cause if trouble.defect]
    if len(known) < 2:
        return same_cause[0]
    return replace(same_cause[0], summary="; ".join(defect.description for defect in known), fix=defects.advice(known))


def _as_risk(trouble: Trouble, facts: Facts) -> Finding:
    finding = worded(trouble, facts)
    if finding.blame == "nobody":
        return finding
    return finding.model_copy(update={"summary": f"{_UNTESTED_RISK}: {finding.summary}", "untested": True})


def worded(trouble: Trouble, facts: Facts) -> Finding:
    """Wording is the slowest part of a plan, so cells share a finding unless a fact that it may quote differs."""
    if trouble.summary and trouble.fix:
        return Finding(id=trouble.cause, blame=CAUSES[trouble.cause].blame, summary=trouble.summary, fix=trouble.fix)
    if not trouble.cause.startswith("cudnn"):
        facts = replace(facts, cudnn=None, cudnn_compiled=None)
    if "arch" not in trouble.cause and "triton" not in trouble.cause:
        facts = replace(facts, torch=None, torch_archs=())
    return _describe(trouble.cause, facts, trouble.summary, trouble.fix)


def _verdict(weights: set[int], facts_missing: bool) -> Verdict:
    if _FATAL in weights:
        return "fail"
    if facts_missing:
        return "unverified"
    return "limited" if _LIMITING in weights else "unverified" if _POSSIBLE in weights else "pass"
