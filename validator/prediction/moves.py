"""The cells for a project: the stack that it has today, and a few that it could move to on the given hosts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from validator import versions
from validator.catalog import images, wheels
from validator.errors import CellProblem
from validator.matrix.expand import Published
from validator.matrix.model import Cell
from validator.prediction import offline, starter
from validator.projects import stack_wheels
from validator.projects.stack_today import Project
from validator.resolving.stacks import Resolver
from validator.results import Host


@dataclass(frozen=True)
class Step:
    cell: Cell
    reasons: list[str]
    """Where its values come from, or why it is offered."""


def today(project: Project, arch: str) -> Step:
    torch, build, cuda = project.says("torch"), project.says("build"), project.cuda
    if (image := project.says("image")) and not (torch and cuda):
        return Step(Cell(image=image.value), [f"image: {image.where}. Its name does not tell the versions inside."])
    said = {"cuda": cuda, "torch": torch, **{axis: project.says(axis) for axis in ("python", "os", "flavor")}}
    values = {axis: statement.value for axis, statement in said.items() if statement}
    reasons = {axis: statement.where for axis, statement in said.items() if statement}
    if not torch:
        values["torch"] = _unpinned_torch(
            project, values.get("cuda"), build.value if build else None, values.get("python"), arch
        )
        reasons["torch"] = "not pinned, so this is the newest that fits" if project.uses_torch else _WITHOUT_TORCH
    if not cuda:
        values["cuda"] = stack_wheels.usual_cuda(values["torch"])
        reasons["cuda"] = "not stated, so this is what that torch on PyPI is built for"
    cell = Cell.of(values)
    on_pypi = wheels.pypi_torch(stack_wheels.newest_release(values["torch"]) or "", arch)
    installed = build.value if build else on_pypi.build if on_pypi and cell.torch != "nightly" else None
    if installed and installed != _build_of(cell, arch):
        cell = replace(cell, torch=f"{cell.torch}+{installed}")
        reasons["torch"] += f"; its build: {build.where if build else 'the one on PyPI'}"
    if cell.os and not (said["os"] and cuda and said["os"].where == cuda.where) and not _has_base(cell):
        cell = replace(cell, os=None)
        del reasons["os"]
    if not cell.python and (cell := _with_python(cell, project, arch)).python:
        reasons["python"] = "not stated, so this is one that both the project and its torch accept"
    return Step(cell, [f"{axis}: {reasons[axis]}" for axis in said if axis in reasons])


_WITHOUT_TORCH = "the files name none, and a cell needs one, so this is the newest that fits"


def _unpinned_torch(project: Project, cuda: str | None, build: str | None, python: str | None, arch: str) -> str:
    def merit(release: str) -> tuple[object, ...]:
        on_pypi = wheels.pypi_torch(release, arch)
        same_major = on_pypi and cuda and versions.parts(versions.cuda_of(on_pypi.build))[0] == versions.parts(cuda)[0]
        return (
            _allows(project, "torches", release),
            not python or not on_pypi or python in on_pypi.pythons,
            bool(wheels.known_build(release, build, arch) if build else same_major or not cuda),
            versions.parts(release),
        )

    return max(wheels.torch_releases(), key=merit)


def _allows(project: Project, about: str, version: str) -> bool:
    with suppress(InvalidSpecifier):
        return not (limit := project.says(about)) or SpecifierSet(limit.value).contains(version)
    return True


def _build_of(cell: Cell, arch: str) -> str | None:
    with suppress(CellProblem):
        return offline.stack(replace(cell, python=None), arch)[0].torch.build
    return None


def _has_base(cell: Cell) -> bool:
    return bool(images.patches(str(cell.cuda), cell.os))


def _with_python(cell: Cell, project: Project, arch: str) -> Cell:
    """Leaves the cell's Python, or its system's, where both torch and the project accept it. Else takes the nearest."""
    try:
        stack = offline.stack(replace(cell, python=None), arch)[0]
    except CellProblem:
        return cell
    fitting = [p for p in stack.torch.pythons if any(_allows(project, "pythons", f"{p}.{patch}") for patch in (0, 99))]
    current = cell.python or (images.SYSTEMS[stack.os].python if stack.os in images.SYSTEMS else stack.best_python)
    if current in fitting or not fitting or (cell.python in stack.torch.pythons):
        return cell
    return replace(cell, python=min(fitting, key=lambda p: abs(versions.parts(p)[1] - versions.parts(current)[1])))


def candidates(
    start: Cell, project: Project, hosts: Sequence[Host], resolver: Resolver | None, published: Published
) -> list[Step]:
    """The next torch, the newest that PyPI has for today's CUDA major, and the newest of all.

    With `resolver` and a site's `published` versions, only among what that site has.
    """
    arch, grades = hosts[0].arch, {}
    with_base = {versions.build_of(cuda) for cuda in published("cuda")}
    for release in {versions.trim(release, 2): release for release in wheels.torch_releases()}.values():
        for build in sorted(with_base.intersection(wheels.torch_builds(release, arch))):
            cell = Cell(versions.cuda_of(build), None, versions.trim(release, 2), start.python, start.os, start.flavor)
            cell = _with_python(cell if _has_base(cell) else replace(cell, os=None), project, arch)
            grades[cell] = starter.grade(cell, hosts, resolver)[0]

    def torch(cell: Cell) -> tuple[int, ...]:
        return versions.parts(cell.torch or "")[:2]

    def cuda(cell: Cell) -> tuple[int, ...]:
        return versions.parts(cell.cuda or "")[:2]

    def is_on_pypi(cell: Cell) -> bool:
        return stack_wheels.usual_cuda(str(cell.torch)) == cell.cuda

    others = [c for c in grades if grades[c] != starter.USELESS and (torch(c), cuda(c)) != (torch(start), cuda(start))]
    pool = [cell for cell in others if (torch(cell), cuda(cell)) > (torch(start), cuda(start))] or others
    pool = [cell for cell in pool if grades[cell] == min(map(grades.__getitem__, pool))]
    pool.sort(key=lambda cell: (torch(cell), is_on_pypi(cell), cuda(cell)))
    newer = [cell for cell in pool if torch(cell) > torch(start)] if torch(start) else []
    major = cuda(start)[:1] or min((cuda(cell)[:1] for cell in pool if cuda(cell) >= (12,)), default=())
    offers = (
        ([cell for cell in newer if torch(cell) == torch(newer[0])], "the next torch that suits the hosts"),
        (
            [c for c in pool if cuda(c)[:1] == major and is_on_pypi(c)],
            "the newest torch that PyPI has for CUDA {major}",
        ),
        (pool, "the newest other stack that suits the hosts"),
    )
    chosen = {cells[-1]: why.format(major=major[0] if major else "") for cells, why in offers if cells}
    return [Step(cell, [chosen[cell]]) for cell in pool if cell in chosen]
