"""What the user has today, as a question for `solve`, and the lines to change in a project's files."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from validator.audit.subject import Subject
from validator.binaries import names
from validator.catalog import wheels
from validator.matrix.model import Package
from validator.model import CellResult
from validator.projects import files
from validator.projects.discovery import Project
from validator.projects.files import Edits
from validator.resolving import pin_overrides
from validator.resolving.locks import Platform
from validator.solving.answers import Solution
from validator.util import versions


@dataclass(frozen=True)
class Today:
    """The packages that the user asks for, and the versions that they have."""

    packages: Sequence[Package]
    versions: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    cuda: str | None = None
    written: Sequence[Package] = ()
    """The packages as a project's files have them."""
    is_installed: bool = False
    """It was read from what is installed, which may hold packages that no index has."""
    pythons: str = ""


def of_project(project: Project) -> Today:
    """Returns a project's packages. An exact pin is kept only as long as it can be, and a range always."""
    packages, pinned = [], {}
    for package in project.packages:
        if version := _pin_of(package):
            pinned[pin_overrides.name_of(package)] = version
            package = replace(pin_overrides.loosened(package), hashes=())
        packages.append(package)
    if (torch := project.stated("torch")) and project.uses_torch and "torch" not in pinned:
        packages.append(Package("requirement", "torch", "the project"))
        pinned["torch"] = wheels.newest_release(torch) or torch
    pythons = said.value if (said := project.says("pythons")) else ""
    return Today(packages, pinned, project.stated("python"), project.stated("cuda"), project.packages, pythons=pythons)


def _pin_of(package: Package) -> str | None:
    if package.kind not in ("requirement", "indirect", "locked", "constraint"):
        return None
    wanted = Requirement(package.text)
    exact = [spec.version for spec in wanted.specifier if spec.operator == "==" and "*" not in spec.version]
    return exact[0] if exact and Platform("3.12", "x86_64", "2.39").meets(wanted.marker) else None


def of_environment(subject: Subject) -> Today | None:
    """Returns the packages of a folder that Python packages are installed in, or None if it has none."""
    installed = [found for found in subject.inventory.distributions if "-packages" in found.site]
    if not installed:
        return None
    asked = [found.name for found in installed if found.name in subject.installation.top_level]
    python = re.search(r"/python(3\.\d+)", installed[0].site)
    packages = [Package("requirement", name, subject.name) for name in asked]
    return Today(packages, {d.name: d.version for d in installed}, python and python[1], is_installed=True)


def of_cell(cell: CellResult, top_level: Sequence[str]) -> Today:
    """Returns the packages of a cell that was run. `top_level` are those of its lock that no other requires."""
    got = {names.normalise(package.name): package.version for package in cell.packages if not package.for_torch_only}
    if torch := cell.resolved.torch or cell.loaded.torch or cell.axes.get("torch"):
        got["torch"] = wheels.newest_release(torch.partition("+")[0]) or torch.partition("+")[0]
    axes = list(cell.requested.get("versions", ()))
    asked = dict.fromkeys([*axes, *(top_level if cell.resolved.lock else got), *["torch"] * bool(torch)])
    got |= {pin.name: pin.version for pin in cell.resolved.lock}
    python = versions.trim(cell.resolved.python or cell.loaded.python or "", 2) or None
    packages = [Package("requirement", name, cell.id) for name in asked]
    return Today(packages, got, python, cell.axes.get("cuda") or cell.resolved.cuda, is_installed=True)


def with_diff(solution: Solution, today: Today) -> Solution:
    """Returns the solution with a patch for the project's files, and notes on what a patch cannot do."""
    edits: dict[str, Edits] = {}
    changed, notes = {change.package: change for change in solution.changes or ()}, []
    decisive = {names.normalise(Requirement(text).name): text for text in solution.install}
    lists = []
    for package in (package for package in today.written if package.is_requirement or _pin_of(package)):
        name, (file, _, line) = pin_overrides.name_of(package), package.where.rpartition(":")
        kind, change = files.kind_of(Path(file)) if line.isdigit() else "lock file", changed.get(name)
        lists += [file] if kind == "requirements file" else []
        if kind == "lock file" or not change:
            continue
        decisive.pop(name, None)
        edit = edits.setdefault(file, Edits(file, files.text_of(Path(file)).split("\n")))
        if not _edit(edit, int(line), package, change.new, kind == "requirements file"):
            notes.append(
                f"also {f'move to {change.new}' if change.new else 'drop'}: {pin_overrides.described(package)}"
            )
        elif package.hashes:
            notes.append(f"the hashes in {file} are those of the old releases, so compile that file again")
    if more := [text for name, text in decisive.items() if name in changed]:
        if lists:
            edit = edits.setdefault(lists[0], Edits(lists[0], files.text_of(Path(lists[0])).split("\n")))
            last = max(number for number, line in enumerate(edit.lines) if line.strip())
            edit.lines[last] = "\n".join([edit.lines[last], *more])
        elif today.written:
            notes.append(
                f"add these to the project's requirements, and lock it again if it has a lock: {' '.join(more)}"
            )
    if today.cuda and not versions.matches(solution.cuda, today.cuda):
        notes.append(f"also move from CUDA {today.cuda} to the image above")
    diff = [line for edit in edits.values() for line in _diff(edit)]
    return solution.model_copy(update={"diff": diff, "notes": [*dict.fromkeys(notes), *solution.notes]})


def _edit(edit: Edits, number: int, package: Package, version: str | None, is_whole_line: bool) -> bool:
    """Pins or drops the requirement on a line, and tells whether that could be done."""
    wanted, line = Requirement(package.text), edit.lines[number - 1]
    name = re.sub(r"[-_.]+", "[-_.]+", wanted.name)
    pattern = re.compile(rf"(?i)(?<![\w./-])({name}(?![\w.-])(?:\[[^\]]*\])?)((?: *,? *[<>=!~]=* *[\w.*+]+)*)")
    if not (found := pattern.search(line)) or re.match(
        r"\s*=\s*[\"'{]", line[found.end(1) :]
    ):  # That is Poetry's form.
        return False
    if version:
        edit.lines[number - 1] = f"{line[: found.end(1)]}=={version}{line[found.end() :]}"
    elif is_whole_line and not package.hashes:
        edit.lines[number - 1] = _GONE
    return bool(version) or edit.lines[number - 1] == _GONE


_GONE = "\0"


def _diff(edit: Edits) -> list[str]:
    """Returns a unified diff of one file."""
    if not (changes := edit.changes):
        return []
    name = changes[0].file
    before, after = files.text_of(Path(name)), "\n".join(line for line in edit.lines if line != _GONE)
    lines = difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{name}", f"b/{name}", n=1)
    return [line[:-1] if line.endswith("\n") else f"{line}\n\\ No newline at end of file" for line in lines]
