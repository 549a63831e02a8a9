"""One family's sweep, from its cases to its findings."""

from __future__ import annotations

import importlib
import time
from dataclasses import dataclass
from typing import Any

from .. import resources
from ..context import numbers
from ..needs import Setup
from . import grouping, judging
from .families import FAMILIES
from .family import Case, Family, Outcome, Target, precision, script
from .pool import Job, Pool

MOST_PROCESSES = 16
MEMORY_PER_PROCESS = 2 << 30
"""Of the host's, and of the GPU's."""
MOST_CASE_NUMBERS = 100


@dataclass(frozen=True)
class Machine:
    setup: Setup
    free_bytes: int


def look_at_the_machine(target: Target) -> Machine:
    """Returns the GPU's capability and free memory, and torch's release. It runs in one of the pool's processes."""
    torch = importlib.import_module("torch")
    if target.device != "cuda":
        return Machine(Setup((), numbers(torch.__version__), ()), MOST_PROCESSES * MEMORY_PER_PROCESS)
    setup = Setup(tuple(torch.cuda.get_device_capability()), numbers(torch.__version__), ())
    return Machine(setup, torch.cuda.mem_get_info()[0])


def processes(machine: Machine) -> int:
    room = min([machine.free_bytes, *resources.memory_limits()]) // MEMORY_PER_PROCESS
    return max(1, min(MOST_PROCESSES, resources.cores(), room))


def _judge(family: str, case: Case, target: Target) -> Outcome:
    return judging.judge(FAMILIES[family], case, target)


def _is_default(family: str, case: Case, target: Target) -> bool:
    return judging.is_default(FAMILIES[family], case, target)


class Search:
    def __init__(self, family: Family, target: Target, setup: Setup, pool: Pool, seconds: float) -> None:
        """Starts the clock. The cases get half of the `seconds` at most, and the rest is for shrinking."""
        self._family, self._target, self._setup, self._pool = family, target, setup, pool
        self._deadline = time.monotonic() + seconds / 2
        self._end = self._deadline + seconds / 2
        self._known: dict[str, Outcome] = {}
        self.outcomes: list[Outcome] = []

    def findings(self, seed: int, count: int) -> list[dict[str, Any]]:
        """Runs `count` cases, and returns the problems among them, each as the report's `SweepFinding` has it."""
        cases = [self._family.case(seed, number) for number in range(count)]
        self.outcomes = self._run(cases, again=True)
        self._deadline, patience = self._end, self._pool.patience
        failures = [grouping.FailedCase(n, cases[n], end) for n, end in enumerate(self.outcomes) if end.is_fault]
        # Shrinking a hang waits for many more, and by now it is known how long a healthy case takes.
        slowest = max((outcome.seconds for outcome in self.outcomes), default=0)
        self._pool.patience = min(patience, max(patience / 6, 3 * slowest))
        try:
            return self._described(grouping.problems(self._family, failures, self._run))
        finally:
            self._pool.patience = patience

    def _run(self, cases: list[Case], again: bool) -> list[Outcome]:
        """Returns the outcome of each case. One that has run before runs a second time only with `again`."""
        family, by_key = self._family, {repr(sorted(case.items())): case for case in cases}
        new = {key: case for key, case in by_key.items() if again or key not in self._known}
        if self._setup.gpu_is_before(8, 0):
            lacking = [key for key, case in new.items() if precision(case) in ("tf32", "bfloat16")]
            for key in lacking:
                self._known[key] = Outcome("declined")
                del new[key]
        jobs = [
            Job(
                _judge,
                (family.name, case, self._target),
                sizes=(family.name, case["dtype"], family.sizes(case)),
                history=tuple(case.get(name) for name in family.history),
            )
            for case in new.values()
        ]
        self._known.update(zip(new, self._pool.run(jobs, self._deadline)))
        return [self._known[repr(sorted(case.items()))] for case in cases]

    def _described(self, problems: list[grouping.Problem]) -> list[dict[str, Any]]:
        family, target = self._family, self._target
        scripts = [script(family, problem.case, target, problem.outcome) for problem in problems]
        jobs = [Job(judging.run_script, (text,), fresh=True) for text in scripts]
        # The smallest case may be one that torch keeps off cuDNN for its size, so others are asked about too.
        asked = [[problem.case, *(failure.case for failure in problem.failures[-8:])] for problem in problems]
        jobs += [Job(_is_default, (family.name, case, target)) for cases in asked for case in cases]
        answers = self._pool.run(jobs, float("inf"))
        defaults = iter(answers[len(scripts) :])
        by_default = [[next(defaults) is not False for _ in cases] for cases in asked]
        return [
            {
                "id": problem.name(family),
                "kind": problem.outcome.kind,
                "results": list(problem.outcome.results),
                "error": problem.outcome.error,
                "own_error": problem.outcome.own_error,
                "message": problem.outcome.message,
                "count": len(problem.failures),
                "cases": sorted(failure.number for failure in problem.failures)[:MOST_CASE_NUMBERS],
                "shrunk": problem.needs is not None,
                "needs": problem.conditions(),
                "example": {trait.name: problem.case[trait.name] for trait in family.traits_of(problem.case)},
                "by_default": any(default) or target != Target(),
                "workarounds": problem.workarounds,
                "script": text,
                "reproduced": rerun.is_fault,
            }
            for problem, text, rerun, default in zip(problems, scripts, answers, by_default)
        ]
