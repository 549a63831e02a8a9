"""`validator init`: writes a first matrix file."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from validator.catalog import images, wheels
from validator.commands import solve
from validator.commands.hosts import HostChoice
from validator.matrix import dockerfile, expand, reader, spellings
from validator.matrix.model import Cell, Package, Site
from validator.model import Host
from validator.plan import starter
from validator.projects import discovery, files, matrices, needs
from validator.projects.discovery import Project
from validator.projects.matrices import Step
from validator.projects.readings import Choices
from validator.reports.formats.layout import wrap
from validator.reports.wording import describe_host
from validator.resolving import pin_overrides
from validator.resolving.resolver import Resolver
from validator.solving.answers import Solution
from validator.sources import private_urls, published, site_settings
from validator.util import versions
from validator.util.errors import CellProblem, UsageError, ValidatorError
from validator.util.tasks import Progress
from validator.util.wording import counted, listed

_BY_TABLES = "the candidates come from the built-in tables, so the project's packages may not install with them"
_MOST_MOVED = 5
"""Each package that a candidate moves is a part of the cell's name."""


@dataclass(frozen=True)
class Draft:
    """A matrix that is yet to be written."""

    text: str
    data: dict[str, Any]
    """What `--format json` says about it."""
    summary: str
    """What follows the file's name, once it is written."""
    details: Sequence[str] = ()
    notes: Sequence[str] = ()


def draft(site: Site, hosts_wanted: HostChoice, progress: Progress, offline: bool = False) -> Draft:
    settings, hosts = _written_settings(site), hosts_wanted.hosts(progress)
    choice = starter.choose(hosts) if offline else starter.choose(hosts, *_offered(site, hosts[0].arch))
    suits = _in_words(hosts)
    lines = matrices.of_axes(choice.cudas, choice.torches, choice.excluded, suits)
    data = {"cells": choice.size, "cuda": choice.cudas, "torch": choice.torches}
    return Draft(
        matrices.whole(lines, hosts_wanted.targets(), settings), data, f"{counted(choice.size, 'cell')} for {suits}"
    )


def draft_from(
    source: Path,
    choices: Choices,
    folder: Path,
    site: Site,
    hosts_wanted: HostChoice,
    progress: Progress,
    offline: bool = False,
) -> Draft:
    """Drafts a matrix from a project's files. `folder` is where the matrix will lie.

    In its data, what the files do not state is None, even where the first cell had to assume it.
    """
    settings, hosts = _written_settings(site), hosts_wanted.hosts(progress)
    arch = hosts[0].arch
    project = discovery.read(source, replace(choices, arch=arch))
    today = matrices.today(project, arch)
    if not (today.cell.cuda or today.cell.torch or today.cell.image or project.packages):
        notes = "".join(f"; {note}" for note in project.notes)
        raise UsageError(f"{source} names no CUDA and no package; name one of its files after --from{notes}")
    rows = [Step(cell, ["The other rows of the workflow's matrix"]) for cell in matrices.other_rows(project)]
    if bound := project.says("bound"):
        offers = []
        project.notes.append(
            f"{bound.where} takes wheels that were built for one torch, so no other stack is offered; "
            "to try one, add its row, and give it those wheels' build for it under `overrides`"
        )
    elif offline or not project.packages or not all(host.gpus for host in hosts):
        offers = starter.candidates(today.cell, project, hosts)
        project.notes += [_BY_TABLES] if offers and project.packages else []
    else:
        offers = _solved(today.cell, project, hosts, site, progress)
    steps = [today, *rows, *offers]
    text = matrices.whole(
        matrices.of_project(project, steps, _in_words(hosts), folder), hosts_wanted.targets(), settings
    )
    found = {axis: project.stated(axis) for axis in ("cuda", "torch", "python")}
    data = {"found": {**found, "packages": sorted(project.names - {"torch"})}, "matrix": text}
    details = ["", f"Today: {today.cell.id}", *(line for reason in today.reasons for line in wrap(reason, "  "))]
    details += [line for step in offers for line in wrap(f"{step.reasons[0]}, {step.cell.id}")]
    return Draft(text, data, counted(len(steps), "cell"), [*details, ""], project.notes)


def _solved(today: Cell, project: Project, hosts: Sequence[Host], site: Site, progress: Progress) -> list[Step]:
    """Returns the newest stacks that the project's packages allow, or the tables' offers if the solver finds none.

    Where the newest is of a later CUDA major, the newest that stays on today's comes before it.
    """

    def newest(title: str, *limits: Package) -> list[Step]:
        python = versions.trim(today.python or "", 2) or None
        found = solve.newest_for(project, python, limits, hosts, site, progress).solutions
        return [Step(_as_cell(one, today, project), [f"Candidate: {title} on {listed(one.hosts)}"]) for one in found]

    try:
        steps = newest("the newest stack that the packages allow")
    except (CellProblem, ValidatorError) as error:
        return _by_tables(today, project, hosts, str(error).partition("\n")[0])
    if not steps:
        return _by_tables(today, project, hosts, "no stack runs on the hosts")
    major = versions.trim(today.cuda or "", 1)
    of_major = [release for release in wheels.torch_releases() if versions.matches(major, wheels.usual_cuda(release))]
    if major and of_major and project.uses_torch and not versions.matches(major, str(steps[0].cell.cuda)):
        limit = Package("constraint", f"torch<={versions.newest(of_major)}", f"CUDA {major}")
        with suppress(CellProblem, ValidatorError):  # The packages may allow no such stack.
            steps[:0] = newest(f"the newest stack for CUDA {major} that the packages allow", limit)
    steps = [step for step in steps if len(step.cell.versions) <= _MOST_MOVED]
    if not steps:
        return _by_tables(today, project, hosts, "the newest stack moves too many of the project's pins")
    return [step for step in steps if step.cell.versions or starter.age(step.cell) != starter.age(today)]


def _by_tables(today: Cell, project: Project, hosts: Sequence[Host], why: str) -> list[Step]:
    project.notes.append(f"{_BY_TABLES}. The reason: {why.removesuffix('.')}")
    return starter.candidates(today, project, hosts)


def _as_cell(solution: Solution, today: Cell, project: Project) -> Cell:
    """Returns a solution's cell. Its axes include the packages that the solver adds, or moves from the project's."""
    moved = {held.package for held in solution.held_back}
    for package in project.packages:
        name = needs.name_of(package) or ""
        if name in solution.pins and package.kind != "wheel":
            allowed = Requirement(package.text).specifier
            moved |= set() if allowed.contains(solution.pins[name], prereleases=True) else {name}
    names = {name for name in moved if not pin_overrides.follows_torch(name)}.union(solution.added)
    axes = [(name, solution.pins[name]) for name in sorted(names)]
    system = today.os if images.patches(solution.cuda, today.os) else None
    return Cell(solution.cuda, None, solution.torch, solution.python, system, today.flavor, versions=tuple(axes))


def build_arguments(texts: Sequence[str]) -> dict[str, str]:
    """Reads the values of `--build-arg`. They are written into the matrix, so a secret is refused."""
    for text in (text for text in texts if "=" not in text):
        raise UsageError(f"--build-arg {text}: write NAME=VALUE")
    with spellings.given_as("--build-arg"):
        return {name: dockerfile.argument(name, value) for name, value in (text.split("=", 1) for text in texts)}


def _offered(site: Site, arch: str) -> tuple[expand.Published, Resolver | None]:
    """Returns the versions to choose among: those of a site with settings of its own, or else the built-in ones."""
    if site == Site():
        return expand.built_in, None
    sources = site_settings.prepare(site)
    return published.online(sources, arch), Resolver(sources, arch)


def _written_settings(site: Site) -> dict[str, str]:
    settings = {key: value for key, value in asdict(site).items() if value}
    for key, value in settings.items():
        if private_urls.with_references(value) != value:
            raise UsageError(f"--set {key} would write a secret into the file; put ${{VARIABLE}} in its place")
    return settings


def _in_words(hosts: Sequence[Host]) -> str:
    described = [describe_host(host, model.name) for host in hosts for model in host.gpus]
    return "; ".join(described) or "no GPU in particular"


def check_destination(path: Path, force: bool) -> None:
    """Raises UsageError if the matrix may not be written to this path.

    `--force` replaces a matrix, even a faulty one, but never another of the project's files.
    """
    if not path.exists():
        return
    if not _may_be_a_matrix(path):
        raise UsageError(
            f"{path} is not a matrix, so it will not be replaced; FILE is where the matrix is written. "
            f"To start from it: validator init --from {shlex.quote(str(path))}"
        )
    if not force:
        raise UsageError(f"{path} exists; pass --force to replace it, or name another file")


def _may_be_a_matrix(path: Path) -> bool:
    if not path.is_file():
        return not path.is_dir()
    text = re.sub(r"(?m)^\s*#.*|^---", "", files.text_of(path))
    keys = {spellings.key(key) for key in re.findall(r"""(?m)^[{"']*([\w-]+)["']?\s*:""", text)}
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and not files.kind_of(path)
    ours = keys & set(reader.KEYS)
    if not keys:
        return not text.strip() or (is_yaml and "matrix" in path.stem.lower())
    others = keys - ours
    has_an_axis = is_yaml and bool(ours & {"cuda", "torch", "matrix"})
    return "jobs" not in keys and (len(ours) > len(others) or (has_an_axis and len(ours) == len(others)))


def write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path}: cannot write the matrix: {error.strerror}") from None
