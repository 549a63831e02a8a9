"""Chooses the stacks that a project could move to, and writes its matrix."""

import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from validator.catalog import images, wheels
from validator.matrix.expand import Published
from validator.matrix.model import Cell, Package, in_brackets
from validator.model import Host
from validator.plan import starter, tables
from validator.plan.starter import NEXT_STEPS
from validator.projects import needs
from validator.projects.discovery import Project
from validator.projects.shell import UNKNOWN
from validator.resolving import pin_overrides
from validator.resolving.stacks import Resolver
from validator.sources import private_urls
from validator.util import redact, versions
from validator.util.caching import fingerprint
from validator.util.errors import CellProblem


@dataclass(frozen=True)
class Step:
    """One stack in a project's matrix: today's, or one that it could move to."""

    cell: Cell
    reasons: list[str]
    """Where its values come from, or why it is offered."""


def today(project: Project, arch: str) -> Step:
    """Returns the stack that the project has today, with the source of each value."""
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
        values["cuda"] = wheels.usual_cuda(values["torch"])
        reasons["cuda"] = "not stated, so this is what that torch on PyPI is built for"
    cell = Cell.of(values)
    on_pypi = wheels.pypi_torch(wheels.newest_release(values["torch"]) or "", arch)
    installed = None
    if build:
        installed = build.value
    elif on_pypi and cell.torch != "nightly":
        installed = on_pypi.build
    if installed and installed != _build_of(cell, arch):
        cell = replace(cell, torch=f"{cell.torch}+{installed}")
        reasons["torch"] += f"; its build: {build.where if build else 'the one on PyPI'}"
    if cell.os and not (said["os"] and cuda and said["os"].where == cuda.where) and not _has_base(cell):
        cell = replace(cell, os=None)
        del reasons["os"]
    if not cell.python:
        cell = _with_python(cell, project, arch)
        if cell.python:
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
        limit = project.says(about)
        return not limit or SpecifierSet(limit.value).contains(version)
    return True


def _build_of(cell: Cell, arch: str) -> str | None:
    with suppress(CellProblem):
        return tables.stack(replace(cell, python=None), arch)[0].torch.build
    return None


def _has_base(cell: Cell) -> bool:
    return bool(images.patches(str(cell.cuda), cell.os))


def _with_python(cell: Cell, project: Project, arch: str) -> Cell:
    """Returns the cell with a Python that suits its torch and the project.

    The cell's own Python stays if torch accepts it, and its system's if both do. Otherwise the nearest is taken.
    """
    try:
        stack = tables.stack(replace(cell, python=None), arch)[0]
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
    """Returns the stacks that the project could move to.

    They are the next torch, the newest that PyPI has for today's CUDA major, and the newest of all.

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
        return wheels.usual_cuda(str(cell.torch)) == cell.cuda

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


_OPTIONS = {"index": "--extra-index-url ", "links": "--find-links ", "constraints": "-c "}


def render(project: Project, steps: Sequence[Step], suits: str, folder: Path) -> list[str]:
    """Returns the lines of a project's matrix, in which paths start at `folder`."""
    first, *others = steps
    lines = [
        *_comment(f"The project's stack today, and what it could move to on {suits}."),
        NEXT_STEPS,
        *(line for note in project.notes for line in _comment(f"Note: {note}.")),
        "include:",
        "  # Today",
        *(line for reason in first.reasons for line in _comment(reason, "  #   ")),
        _row(first),
    ]
    for step in others:
        lines += [*_comment(f"Candidate: {step.reasons[0]}", "  # "), _row(step)]
    if packages := list(dict.fromkeys(_packages(project, folder))):
        lines += ["", "# Pins of torch, its companions and NVIDIA's libraries give way to each cell's own versions."]
        lines += ["packages:", *packages]
    if system := {name: where for source in project.installed for name, where in source.system_packages.items()}:
        lines += ["", "system_packages:", *(_entry(name, where) for name, where in system.items())]
    if project.dockerfile:
        lines += ["", "# To build the Dockerfile itself for each cell, put this in place of the packages above:"]
        lines += [f"# dockerfile: {json.dumps(_relative(project.dockerfile.path, folder))}"]
    return lines


def _comment(text: str, start: str = "# ") -> list[str]:
    plain = redact.redact(text)
    return textwrap.wrap(plain, 118, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def _row(step: Step) -> str:
    values = (f"{axis}: {json.dumps(value)}" for axis, value in step.cell.requested.items() if axis != "cudnn")
    return f"  - {{{', '.join(values)}}}"


def _entry(text: str, where: str) -> str:
    return f"  - {json.dumps(text)}  # {' '.join(where.split())}"


def _relative(path: str | Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def _packages(project: Project, folder: Path) -> Iterator[str]:
    listed = {(package.kind, package.text): package for source in project.installed for package in source.listed}
    packages = [package for package in listed.values() if not _is_left_to_the_axes(package)]
    defaults = {_default_index(package) for package in packages if package.kind not in ("index", "links")}
    for package in packages:
        if pin_overrides.follows_torch(needs.name_of(package) or ""):
            package = pin_overrides.loosened(package)
        if package.text and (not package.is_index_url or defaults == {package.text}):
            text = _text(package, folder)
            # Where commands install from different indexes, each entry names its own.
            own_index = _default_index(package)
            if len(defaults) > 1 and own_index:
                text += f" --index-url {own_index}"
            yield from _without_secrets(text, package.where)


def _is_left_to_the_axes(package: Package) -> bool:
    name = needs.name_of(package) or ""
    if package.kind in ("index", "links"):
        return pin_overrides.is_torch_index(package.text)
    return name == "torch" or (pin_overrides.is_of_the_stack(name) and not re.fullmatch(r"[\w.-]+", package.text))


def _default_index(package: Package) -> str | None:
    url = package.default_index
    return url if url and not pin_overrides.is_torch_index(url) else None


def _without_secrets(text: str, where: str) -> Iterator[str]:
    """Yields a package's entry without its secrets, after comments that say what was left out."""
    public = re.sub(r"\S+://\S+", lambda url: private_urls.with_references(url[0]), text)
    if redact.holds_a_login(text):
        yield "  # The login in this address was left out. Put it in ~/.netrc, or write ${VARIABLE} here."
    for name in redact.VARIABLE.findall(public):
        if name not in text:
            yield f"  # The token in this address was left out. Set {name} to it in the environment."
    if unknown := re.search(rf"\S*{UNKNOWN}\S*", public):
        # Leaving the address out would take its packages from the main index, under whoever has their names there.
        name, pattern = f"INDEX_{fingerprint(where, unknown[0])[:6].upper()}", unknown[0].replace(UNKNOWN, "...")
        yield from _comment(
            f"The address {pattern} is known only during the build. Write it here, or set {name}.", "  # "
        )
        public = public.replace(unknown[0], f"${{{name}}}")
    yield _entry(public, where)


def _text(package: Package, folder: Path) -> str:
    text = package.text
    is_a_folder = package.kind == "links" and "://" not in text and UNKNOWN not in text
    if package.kind in ("requirements", "constraints", "wheel", "project") or is_a_folder:
        text = _relative(text, folder) + in_brackets(package.extras)
        if package.kind == "requirements":
            text = f"-r {text}"
        elif package.kind == "project":
            text = f"./{text}"
    option = "--index-url " if package.is_index_url else _OPTIONS.get(package.kind, "")
    return option + text + "".join(f" --hash={digest}" for digest in package.hashes)
