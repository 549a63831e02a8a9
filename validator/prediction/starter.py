"""Chooses the cells of a first matrix: a few that are predicted to work on the given hosts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from validator import versions
from validator.catalog import defects
from validator.diagnosis.judge import Judgement
from validator.errors import CellProblem, UsageError
from validator.matrix.expand import Published, built_in
from validator.matrix.model import Cell
from validator.prediction import offline
from validator.prediction.forecast import forecast
from validator.prediction.hosts import models
from validator.resolving.stacks import Resolver
from validator.results import CellResult, Host

_TORCHES_PER_CUDA = 2
_SOUND, _LIMITED, USELESS = range(3)
_DEFECTS = {defect.cause for defect in defects.DEFECTS}


class Grade(NamedTuple):
    """How well a combination suits the hosts, and why not better."""

    level: int
    reason: str = ""
    exists: bool = True


@dataclass(frozen=True)
class Choice:
    cudas: list[str]
    torches: list[str]
    excluded: dict[tuple[str, str], str]
    """Why, by CUDA and torch."""

    @property
    def size(self) -> int:
        return len(self.cudas) * len(self.torches) - len(self.excluded)


def choose(hosts: Sequence[Host], published: Published = built_in, resolver: Resolver | None = None) -> Choice:
    """The newest CUDA that suits every host and one to fall back on, each with its newest torch releases.

    With `resolver`, only among the builds that its indexes have.
    """
    cudas, torches = (_minors(published(axis)) for axis in ("cuda", "torch"))
    grades = {
        (cuda, torch): grade(Cell(cuda=cuda, torch=torch), hosts, resolver) for cuda in cudas for torch in torches
    }
    best = min(grade.level for grade in grades.values())
    if best == USELESS:
        raise UsageError(f"no known combination suits {'every' if hosts[1:] else 'this'} host: {_commonest(grades)}")
    suiting = {cuda: [torch for torch in torches if grades[cuda, torch].level == best] for cuda in cudas}
    first, *older = (cuda for cuda in cudas if suiting[cuda])
    other_major = [cuda for cuda in older if versions.parts(cuda)[0] == versions.parts(first)[0] - 1]
    current = [cuda for cuda in other_major if versions.parts(cuda)[0] >= 12]  # CUDA 11's images are retired.
    chosen = [*(current or older)[:1], first]
    picked = sorted({torch for cuda in chosen for torch in suiting[cuda][:_TORCHES_PER_CUDA]}, key=versions.parts)
    pairs = [(cuda, torch) for cuda in chosen for torch in picked]
    return Choice(chosen, picked, {pair: grades[pair].reason for pair in pairs if grades[pair].level > best})


def _minors(released: Sequence[str]) -> list[str]:
    return sorted({versions.trim(version, 2) for version in released}, key=versions.parts, reverse=True)


def _commonest(grades: Mapping[tuple[str, str], Grade]) -> str:
    """That a combination does not exist says nothing about the hosts, so other reasons come first."""
    existing = [grade for grade in grades.values() if grade.exists]
    reasons = [grade.reason for grade in existing or grades.values()]
    return max(dict.fromkeys(reasons), key=reasons.count)


def grade(cell: Cell, hosts: Sequence[Host], resolver: Resolver | None) -> Grade:
    """The worst that it does on any of the hosts."""
    found = []
    for host in hosts:
        try:
            stack, problems = offline.stack(cell, host.arch)
        except CellProblem as problem:
            return Grade(USELESS, problem.summary, exists=False)
        for gpu in models(host):
            outlook = forecast(CellResult(id=cell.id), stack, host, gpu, has_images=True, more=problems)
            found.append(_showing(outlook, described=bool(gpu and host.driver)))
    worst = max(found, key=lambda grade: grade.level)
    if resolver and worst.level != USELESS:
        try:
            resolver.stack(cell)
        except CellProblem as problem:
            return Grade(USELESS, problem.summary)
    return worst


def _showing(outlook: Judgement, described: bool) -> Grade:
    """A known defect counts for nothing here: on some GPUs every current cuDNN has one."""
    limits = [finding.summary for finding in outlook.findings if finding.id in set(outlook.shown) - _DEFECTS]
    if outlook.verdict == "fail":
        return Grade(USELESS, outlook.findings[0].summary)
    if outlook.verdict == "unverified" and described:
        return Grade(USELESS, outlook.notes[0])
    return Grade(_LIMITED, limits[0]) if limits else Grade(_SOUND)
