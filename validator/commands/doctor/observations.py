"""One line of the doctor's answer."""

from dataclasses import dataclass
from typing import Literal

from validator.cause_ids import CauseId
from validator.diagnosis.causes import describe
from validator.diagnosis.facts import Facts
from validator.errors import CellProblem


@dataclass(frozen=True)
class Observation:
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    cause: str | None = None
    fix: str | None = None


def trouble(name: str, cause: CauseId, facts: Facts, detail: str | None = None, fix: str | None = None) -> Observation:
    finding = describe(cause, facts, detail, fix)
    return Observation(name, "problem", finding.summary, cause, finding.fix)


def of_problem(name: str, problem: CellProblem) -> Observation:
    return trouble(name, problem.cause, Facts(), problem.summary, problem.fix)
