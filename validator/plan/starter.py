"""Chooses the cells that `init` offers for some hosts, by what is predicted for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from validator.catalog import defects, images, wheels
from validator.judging.hosts import models
from validator.judging.judge import Judgement
from validator.matrix.expand import Published, built_in
from validator.matrix.model import Cell
from validator.model import CellResult, Host
from validator.plan.forecast import forecast
from validator.projects import matrices
from validator.projects.discovery import Project
from validator.projects.matrices import Step
from validator.resolving import tables
from validator.resolving.resolver import Resolver
from validator.util import versions
from validator.util.errors import CellProblem, UsageError

_TORCHES_PER_CUDA = 2
_SOUND, _LIMITED, _USELESS = range(3)
_DEFECTS = {defect.cause for defect in defects.DEFECTS}


class Grade(NamedTuple):
    """How well a combination suits the hosts, and why not better."""

    level: int
    reason: str = ""
    exists: bool = True


@dataclass(frozen=True)
class Choice:
    """The CUDA and torch versions of a first matrix, and the pairs of them that it leaves out."""

    cudas: list[str]
    torches: list[str]
    excluded: dict[tuple[str, str], str]
    """Why, by CUDA and torch."""

    @property
    def size(self) -> int:
        return len(self.cudas) * len(self.torches) - len(self.excluded)


def choose(hosts: Sequence[Host], published: Published = built_in, resolver: Resolver | None = None) -> Choice:
    """Chooses the newest CUDA that suits every host and one to fall back on, each with its newest torch releases.

    With `resolver`, it chooses only among the builds that its indexes have.
    """
    cudas, torches = (_minors(published(axis)) for axis in ("cuda", "torch"))
    grades = {
        (cuda, torch): _grade(Cell(cuda=cuda, torch=torch), hosts, resolver) for cuda in cudas for torch in torches
    }
    best = min(grade.level for grade in grades.values())
    if best == _USELESS:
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
    """Returns the reason that most of the grades give.

    That a combination does not exist says nothing about the hosts, so other reasons come first.
    """
    existing = [grade for grade in grades.values() if grade.exists]
    reasons = [grade.reason for grade in existing or grades.values()]
    return max(dict.fromkeys(reasons), key=reasons.count)


def _grade(cell: Cell, hosts: Sequence[Host], resolver: Resolver | None) -> Grade:
    """Returns the worst grade that a cell gets on any of the hosts."""
    found = []
    for host in hosts:
        try:
            stack = tables.stack(cell, host.arch)
        except CellProblem as problem:
            return Grade(_USELESS, problem.summary, exists=False)
        for gpu in models(host):
            outlook = forecast(CellResult(id=cell.id), stack, host, gpu, has_images=True, more=stack.doubts)
            found.append(_grade_of_outlook(outlook, described=bool(gpu and host.driver)))
    worst = max(found, key=lambda grade: grade.level)
    if resolver and worst.level != _USELESS:
        try:
            resolver.stack(cell)
        except CellProblem as problem:
            return Grade(_USELESS, problem.summary)
    return worst


def _grade_of_outlook(outlook: Judgement, described: bool) -> Grade:
    """Grades the prediction for one GPU.

    A known defect counts for nothing here: on some GPUs every current cuDNN has one.
    """
    limits = [finding.summary for finding in outlook.findings if finding.id in set(outlook.shown) - _DEFECTS]
    if outlook.verdict == "fail":
        return Grade(_USELESS, outlook.findings[0].summary)
    if outlook.verdict == "unverified" and described:
        return Grade(_USELESS, outlook.notes[0] if outlook.notes else outlook.findings[0].summary)
    return Grade(_LIMITED, limits[0]) if limits else Grade(_SOUND)


def candidates(start: Cell, project: Project, hosts: Sequence[Host]) -> list[Step]:
    """Returns the stacks that a project could move to, by the built-in tables alone.

    They are the next torch, the newest that PyPI has for today's CUDA major, and the newest of all. A project that
    names no torch gets only other CUDA versions.
    """
    arch, grades = hosts[0].arch, {}
    with_base = {versions.build_of(cuda) for cuda in built_in("cuda")}
    for minor, release in {versions.trim(release, 2): release for release in wheels.torch_releases()}.items():
        for cuda in map(versions.cuda_of, sorted(with_base.intersection(wheels.torch_builds(release, arch)))):
            system = start.os if images.patches(cuda, start.os) else None
            cell = matrices.with_python(Cell(cuda, None, minor, start.python, system, start.flavor), project, arch)
            grades[cell] = _grade(cell, hosts, None).level
    pool = [cell for cell in grades if grades[cell] != _USELESS and age(cell) != age(start)]
    inside = [cell for cell in pool if project.allows("torches", wheels.newest_release(str(cell.torch)) or "")]
    pool = inside if len({cell.torch for cell in inside}) > 1 else pool  # A narrower range is a pin, and gives way.
    pool = [cell for cell in pool if age(cell) > age(start)] or pool
    pool = [cell for cell in pool if grades[cell] == min(map(grades.__getitem__, pool))]
    if not (project.uses_torch or start.image):
        return _other_cudas(start, pool)
    pool.sort(key=lambda cell: (age(cell)[0], _is_on_pypi(cell), age(cell)))
    newer = [cell for cell in pool if () < age(start)[0] < age(cell)[0]]
    majors = [versions.trim(cell.cuda, 1) for cell in (start, *sorted(pool, key=lambda c: age(c)[1])) if cell.cuda]
    major = majors[0] if start.cuda else next((major for major in majors if major >= "12"), "")
    of_major = [cell for cell in pool if versions.matches(major, str(cell.cuda)) and _is_on_pypi(cell)]
    offers = (
        ([cell for cell in newer if cell.torch == newer[0].torch], "the next torch that suits the hosts"),
        (of_major, f"the newest torch that PyPI has for CUDA {major}"),
        (pool, "the newest other stack that suits the hosts"),
    )
    chosen = {cells[-1]: why for cells, why in offers if cells}
    return [Step(cell, [f"Candidate: {chosen[cell]}"]) for cell in pool if cell in chosen]


def age(cell: Cell) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the minor versions of a cell's torch and CUDA, as a sort key."""
    return versions.parts(cell.torch or "")[:2], versions.parts(cell.cuda or "")[:2]


def _is_on_pypi(cell: Cell) -> bool:
    return wheels.usual_cuda(str(cell.torch)) == cell.cuda


def _other_cudas(start: Cell, suiting: Sequence[Cell]) -> list[Step]:
    """Returns a cell without torch for the newest CUDA of each major that is newer than today's."""
    newer = sorted((cell for cell in suiting if () < age(start)[1] < age(cell)[1]), key=lambda cell: age(cell)[1])
    newest = {versions.trim(str(cell.cuda), 1): replace(start, cuda=cell.cuda, os=cell.os) for cell in newer}
    return [Step(cell, [f"Candidate: the newest CUDA {major} that suits the hosts"]) for major, cell in newest.items()]
