"""Predicts a cell's verdict from the built-in facts."""

from collections.abc import Sequence
from functools import cache

from validator.catalog import defects
from validator.judging.facts import Facts
from validator.judging.judge import Judgement, in_suite, judge
from validator.judging.problems import Problem, gap, predicted
from validator.model import CellResult, Gpu, Host, Prediction
from validator.plan import cell_on_host, rules
from validator.plan.cell_on_host import CellOnHost
from validator.probe import checks
from validator.resolving.stacks import Stack

_CASES_TO_MEET_A_DEFECT = 1000


def foresee(record: CellResult, stack: Stack, host: Host, gpu: Gpu | None, has_images: bool) -> Prediction:
    """Predicts a cell's verdict and the ids of its causes, offline, for the record's suite and required features."""
    outlook = forecast(record, stack, host, gpu, has_images)
    return Prediction(verdict=outlook.verdict, causes=outlook.shown)


def forecast(
    record: CellResult,
    stack: Stack,
    host: Host,
    gpu: Gpu | None,
    has_images: bool,
    more: Sequence[Problem] = (),
    of_files: Sequence[Problem] = (),
) -> Judgement:
    """Predicts a cell's verdict as `foresee` does, but with the causes worded.

    `more` is what the look-ups found, and `of_files` is what reading the files found.
    """
    case, suite = CellOnHost.of(record, stack, Facts.of(host, gpu), has_images), record.suite or "standard"
    problems = [*more, *(result for rule in (*rules.LIBRARY_RULES, *rules.DRIVER_RULES) for result in rule(case))]
    obstacles = cell_on_host.obstacles(case)
    problems = [problem for problem in problems if problem.check not in obstacles]
    planned = {name: fatal for name, fatal in _selected(suite, case.required).items() if name not in obstacles}
    if not case.prefers_cudnn_attention and "attention" not in case.required:
        planned |= {name: False for name in planned if checks.CHECKS[name].feature == "attention"}
    if record.sweep >= _CASES_TO_MEET_A_DEFECT:
        # The sweep will meet these defects too, so it counts as their checks would.
        swept = [defect.check for defect in defects.DEFECTS if defect.in_sweep and defect.check]
        fatal = "sweep" in case.required
        planned |= {name: fatal or planned.get(name, False) for name in swept if name not in obstacles}
    if "compile" in planned and cell_on_host.lacks_c_compiler(case):
        problems.append(predicted("triton-no-c-compiler", "compile", fix="require the compile feature, which adds one"))
    elif "compile" in planned and cell_on_host.lacks_python_headers(case):
        fix = "require the compile feature, which adds them"
        problems.append(predicted("triton-no-python-headers", "compile", fix=fix))
    for feature in case.required:
        names = [name for name, check in checks.CHECKS.items() if check.feature == feature]
        if not names:
            problems.append(gap(f"only a run can tell about {feature}"))
        elif all(name in obstacles for name in names):
            summary = f"{feature} is required, but {obstacles[names[0]]}"
            problems.append(predicted("feature-unsupported", "torch-import", summary))
    return judge([*in_suite(problems, planned), *of_files], case.facts(), brief=suite == "quick")


@cache
def _selected(suite: str, required: tuple[str, ...]) -> dict[str, bool]:
    """Returns the checks that will run, and whether each one's failure fails the cell."""
    return {check.name: not check.optional or check.feature in required for check in checks.select(suite, required)}
