"""Predicts a cell's verdict from the built-in facts."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from validator.catalog import defects
from validator.judging import hosts
from validator.judging.facts import Facts
from validator.judging.judge import Judgement, in_suite, judge
from validator.judging.problems import Problem, Problems, Weight, gap, predicted
from validator.model import CellResult, Gpu, Host, Prediction
from validator.plan import cell_on_host, rules
from validator.plan.cell_on_host import CellOnHost
from validator.probe import checks
from validator.resolving.stacks import Stack
from validator.util import versions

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
    of_files: Callable[[Facts], Sequence[Problem]] = lambda place: (),
) -> Judgement:
    """Predicts a cell's verdict as `foresee` does, but with the causes worded.

    `more` is what the look-ups found, and `of_files` gives what the files that were read show on a host.
    """
    case, suite = CellOnHost.of(record, stack, Facts.of(host, gpu), has_images), record.suite or "standard"
    return judge(problems(case, suite, record.sweep, more, of_files), case.facts(), brief=suite == "quick")


def problems(
    case: CellOnHost,
    suite: str,
    sweep: int,
    more: Sequence[Problem],
    of_files: Callable[[Facts], Sequence[Problem]],
    forward_compat: bool = True,
) -> list[Problem]:
    """Returns a cell's problems on a host, each weighed as the suite's checks would count it."""
    obstacles = cell_on_host.obstacles(case)
    planned = {name: fatal for name, fatal in _selected(suite, case.required).items() if name not in obstacles}
    if not case.prefers_cudnn_attention and "attention" not in case.required:
        planned |= {name: False for name in planned if checks.CHECKS[name].feature == "attention"}
    if sweep >= _CASES_TO_MEET_A_DEFECT:
        # The sweep will meet these defects too, so it counts as their checks would.
        swept = [defect.check for defect in defects.DEFECTS if defect.in_sweep and defect.check]
        fatal = "sweep" in case.required
        planned |= {name: fatal or planned.get(name, False) for name in swept if name not in obstacles}

    def weighed(found: Iterable[Problem]) -> list[Problem]:
        return in_suite((problem for problem in found if problem.check not in obstacles), planned)

    def on(place: Facts) -> list[Problem]:
        return [*weighed(rules.of_stack(replace(case, place=place))), *of_files(place)]

    # NVIDIA's images have their toolkit's libcuda.
    compat = versions.trim(case.stack.cuda, 2) if case.has_images and forward_compat else None
    of_stack = hosts.with_forward_compatibility(case.place, compat, on)
    others = [*rules.of_gate(case), *_of_features(case, planned, obstacles)]
    return [*weighed([*more, *hosts.host(case.place)]), *of_stack, *weighed(others)]


def _of_features(case: CellOnHost, planned: Collection[str], obstacles: Mapping[str, str]) -> Problems:
    """Yields what the planned checks would lack, and the required features that no check can show."""
    if "compile" in planned and cell_on_host.lacks_c_compiler(case):
        yield predicted("triton-no-c-compiler", "compile", fix="require the compile feature, which adds one")
    elif "compile" in planned and cell_on_host.lacks_python_headers(case):
        fix = "require the compile feature, which adds them"
        yield predicted("triton-no-python-headers", "compile", fix=fix)
    for feature in case.required:
        names = [name for name, check in checks.CHECKS.items() if check.feature == feature]
        if not names:
            yield gap(f"only a run can tell about {feature}")
        elif all(name in obstacles for name in names):
            summary = f"{feature} is required, but {obstacles[names[0]]}"
            yield Problem("feature-unsupported", Weight.BREAKS, summary, instance=feature)


@cache
def _selected(suite: str, required: tuple[str, ...]) -> dict[str, bool]:
    """Returns the checks that will run, and whether each one's failure fails the cell."""
    return {check.name: not check.optional or check.feature in required for check in checks.select(suite, required)}
